"""Yes/no questions on sets that the network was trained without."""

import numpy as np

from dynfew.base.storage import Json
from experiments.tables.cells import HARD, Maker, Table, pair, share

_BESIDE = "The rule of 0.2", "The network", "Without pairs"


def _mean(sets: list[Json], method: str, counts: str = "2345", key: str = "accuracy") -> str:
    return share(np.mean([each[method][key][count][0] for each in sets for count in counts]))


def _methods(result: Json) -> Table:
    sets = [*result["sets"].values()]
    hard, classic = sets[:HARD], sets[HARD:]
    yield "Hard sets (%)", "n = 1", *"2345", "2 to 5", "Unseen classes", "Classic sets"
    for method in sets[0]:
        by_count = (_mean(hard, method, counts) for counts in (*"12345", "2345"))
        yield method, *by_count, _mean(hard, method, key="unseen"), _mean(classic, method)


def _sets(result: Json) -> Table:
    yield "2 to 5 examples (%)", *_BESIDE
    for name, methods in result["sets"].items():
        yield name, *(_mean([methods], method) for method in _BESIDE)


def _copies(result: Json) -> Table:
    sets = [*result["sets"].values()]
    yield (
        "Members / strangers accepted (%)",
        "Hard, alone",
        "with its crop",
        "Classic, alone",
        "with its crop",
    )
    for method in (name for name in sets[0] if name.endswith(("of 0.2", "network"))):
        cells = (
            np.mean([each[method]["accepted"][key] for each in part], 0)
            for part in (sets[:HARD], sets[HARD:])
            for key in ("alone", "with_crop")
        )
        yield method, *(pair(*each) for each in cells)


TABLES: dict[str, Maker] = {
    "membership": _methods,
    "membership:sets": _sets,
    "membership:copies": _copies,
}
