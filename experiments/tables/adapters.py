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
    sets, peft = result["sets"], result["peft"]
    figures = "Accuracy", "Strangers' AUROC", "Sure", "Wrong among those"
    yield "Before → after (%)", "Test photos", "Adapters kept", *figures, "PEFT's accuracy"
    for name, trial in sets.items():
        kept = "yes" if trial["kept"] else "no"
        yield name, trial["before"]["photos"], kept, *_cells([trial]), share(peft[name])
    yield "**Mean**", "", "", *_cells([*sets.values()]), share(np.mean([*peft.values()]))


def _speed(result: Json) -> Table:
    ours, peer = result["dynfew"], result["peft"]
    yield "", "dynfew", "PEFT", "Ratio"
    yield "Seconds a step", f"{ours:.1f}", f"{peer:.1f}", f"{peer / ours:.1f}×"


TABLES: dict[str, Maker] = {"adapters": _gains, "adapters_speed": _speed}
