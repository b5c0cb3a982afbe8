"""The error budget, and what counter-examples, unequal counts and names do to a gallery."""

import numpy as np

from dynfew.base.storage import Json
from experiments.tables.cells import HARD, Maker, Table, pair, recorded, share

_COUNTS = {"1": "1 example", "3": "1 to 3", "10": "1 to 10"}


def _sure_and_wrong(sets: list[Json], count: str, budget: str) -> str:
    sure, wrong = np.mean([each[count][budget] for each in sets], 0)
    return f"{share(sure)} / {share(wrong / sure) if sure else '-'}"


def _verdicts(result: Json) -> Table:
    yield "Sure / wrong among those (%)", *_COUNTS.values(), "Best peer's sure, 1 to 10"
    sets, names = result["sets"], [*result["sets"]]
    peers = {
        name: max(x["strangers"]["in_hindsight"] for x in each["methods"].values())
        for name, each in recorded("peers")["sets"].items()
    }
    rows = {name: [name] for name in names[:HARD]}
    rows |= {"**Hard sets**": names[:HARD], "**Classic sets**": names[HARD:]}
    for title, some in rows.items():
        cells = (_sure_and_wrong([sets[name] for name in some], n, "0.05") for n in _COUNTS)
        yield title, *cells, share(np.mean([peers[name] for name in some]))
    strict = (_sure_and_wrong([sets[name] for name in names[:HARD]], n, "0.02") for n in _COUNTS)
    yield "**Hard sets**, at `--max_error=0.02`", *strict, ""


def _counter_examples(result: Json) -> Table:
    yield "Hard sets (%)", "Accuracy", "Members accepted", "AUROC, those kinds", "AUROC, others"
    for count, sets in result["examples"].items():
        without, given = np.mean([*sets.values()], 0)
        yield _COUNTS[count], *map(share, without)
        yield "with counter-examples", *map(share, given)


def _lopsided(result: Json) -> Table:
    yield "Examples of the two classes", "Named rightly (%)", "Accepted (%)"
    for count, sets in result["counts"].items():
        figures = np.mean([*sets.values()], 0)
        yield f"{count} / 1", pair(*figures[:2]), pair(*figures[2:])


def _names(result: Json) -> Table:
    sets = result["sets"]
    methods = [*next(iter(sets.values()))["1"]]
    yield "Accuracy (%) at 1 / at 1 to 10 examples", *methods
    for title, some in ({x: [sets[x]] for x in sets} | {"**Mean**": [*sets.values()]}).items():
        means = ([np.mean([each[n][x] for each in some]) for n in ("1", "10")] for x in methods)
        yield title, *(" / ".join(map(share, each)) for each in means)


TABLES: dict[str, Maker] = {
    "verdicts": _verdicts,
    "counter_examples": _counter_examples,
    "lopsided": _lopsided,
    "names": _names,
}
