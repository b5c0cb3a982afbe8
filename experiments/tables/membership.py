"""Yes/no questions on sets that the network was trained without."""

import numpy as np

from dynfew.base.storage import Json
from experiments.tables.cells import HARD, Maker, Table, pair, share

_COUNTS = "12345"


def _accuracy(sets: list[Json], method: str, counts: str) -> str:
    return share(np.mean([each[method][n]["accuracy"][0] for each in sets for n in counts]))


def _methods(result: Json) -> Table:
    sets = [*result["sets"].values()]
    yield "Hard sets (%)", "n = 1", *_COUNTS[1:], "Classic, 1", "Classic, 2 to 5"
    for method in sets[0]:
        hard = (_accuracy(sets[:HARD], method, count) for count in _COUNTS)
        yield method, *hard, *(_accuracy(sets[HARD:], method, n) for n in ("1", _COUNTS[1:]))


def _sets(result: Json) -> Table:
    methods = [*next(iter(result["sets"].values()))][:3]
    yield "1 to 5 examples (%)", *methods, "Its ECE"
    for name, each in result["sets"].items():
        error = np.mean([np.abs(each[methods[-1]][n]["gaps"]).sum() for n in _COUNTS])
        yield name, *(_accuracy([each], method, _COUNTS) for method in methods), share(error)


def _calibration(result: Json) -> Table:
    sets = [*result["sets"].values()][:HARD]
    yield "ECE, hard sets together / mean of each (%)", "n = 1", *_COUNTS[1:]
    for method in (name for name in sets[0] if "rule" not in name):
        gaps = (np.array([each[method][n]["gaps"] for each in sets]) for n in _COUNTS)
        yield (
            method,
            *(f"{share(abs(x.mean(0)).sum())} / {share(abs(x).sum(1).mean())}" for x in gaps),
        )


def _copies(result: Json) -> Table:
    sets, crop = [*result["sets"].values()], "with its crop"
    yield "Members / strangers accepted (%)", "Hard, alone", crop, "Classic, alone", crop
    for method in sets[0]:
        cells = (
            np.mean([each[method][key]["accepted"] for each in part], 0)
            for part in (sets[:HARD], sets[HARD:])
            for key in ("alone", "with_crop")
        )
        yield method, *(pair(*each) for each in cells)


TABLES: dict[str, Maker] = {
    "membership": _methods,
    "membership:sets": _sets,
    "membership:calibration": _calibration,
    "membership:copies": _copies,
}
