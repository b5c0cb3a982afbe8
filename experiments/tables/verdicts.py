"""The error budget, and what counter-examples, unequal counts and names do to a gallery."""

import numpy as np

from dynfew.base.storage import Json
from experiments.tables.cells import HARD, Maker, Table, pair, recorded, share

_COUNTS = {"1": "1 example", "3": "1 to 3", "10": "1 to 10", "24": "24"}


def _sure_and_wrong(sets: list[Json], count: str, budget: str) -> str:
    sure, wrong, _ = np.mean([each[count][budget] for each in sets], 0)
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
    hard = [sets[name] for name in names[:HARD]]
    strict = (_sure_and_wrong(hard, n, "0.02") for n in _COUNTS)
    yield "**Hard sets**, at `--max_error=0.02`", *strict, ""
    broken = (share(np.mean([each[n]["0.05"][2] for each in hard])) for n in _COUNTS)
    yield "Hard sets' galleries with over 10% wrong", *broken, ""


def _counter_examples(result: Json) -> Table:
    groups = {"All": result["all"], "Look-alikes": result["look_alikes"]}
    yield (
        "That kind / members (%)",
        *(
            f"{title} ({x['galleries']}): {what}"
            for title, x in groups.items()
            for what in ("sure", "known")
        ),
    )
    for way in result["all"]["ways"]:
        yield way, *(pair(*x["ways"][way][n::2]) for x in groups.values() for n in (0, 1))


def _known(result: Json) -> Table:
    yield (
        "Left out",
        "Strangers' AUROC, hard sets",
        "and classic",
        "Unrelated accepted (%)",
        "Blanks accepted (%)",
    )
    for part, sets in result["parts"].items():
        rows = np.array([*sets.values()])
        yield (
            part,
            *map(share, (rows[:HARD, 0].mean(), rows[HARD:, 0].mean(), *rows[:, 1:].mean(0))),
        )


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
    "known": _known,
    "lopsided": _lopsided,
    "names": _names,
}
