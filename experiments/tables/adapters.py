"""A gallery before and after `train --gallery`."""

import numpy as np

from dynfew.base.storage import Json
from experiments.tables.cells import Maker, Table, share


def _cells(trials: list[Json]) -> list[str]:
    """Of the mean over some sets."""

    def figures(side: str) -> list[float]:
        keys = "accuracy", "auroc", "sure", "sure_and_wrong"
        *others, sure, wrong = (np.mean([x[side][key] for x in trials]) for key in keys)
        return [*others, sure, wrong / sure]

    pairs = zip(figures("before"), figures("after"), strict=True)
    return [f"{share(before)} → {share(after)}" for before, after in pairs]


def _gains(result: Json) -> Table:
    sets = result["sets"]
    figures = "Accuracy", "Strangers' AUROC", "Sure", "Wrong among those"
    yield "Before → after (%)", "Test photos", "Adapters kept", *figures
    for name, trial in sets.items():
        yield name, trial["before"]["photos"], "yes" if trial["kept"] else "no", *_cells([trial])
    yield "**Mean**", "", "", *_cells([*sets.values()])
    for name, peer in result["peft"].items():
        yield f"{name}, by PEFT", "", "", share(peer["accuracy"]), "", "", ""


def _speed(result: Json) -> Table:
    ours, peer = result["dynfew"], result["peft"]
    yield "", "dynfew", "PEFT", "Ratio"
    yield "Seconds a step", f"{ours:.1f}", f"{peer:.1f}", f"{peer / ours:.1f}×"


TABLES: dict[str, Maker] = {"adapters": _gains, "adapters_speed": _speed}
