"""The accuracy of galleries."""

from collections.abc import Iterable, Sequence

import numpy as np

from dynfew.base.storage import Json
from experiments.tables.cells import (
    BACKBONES,
    HARD,
    Maker,
    Table,
    change,
    pair,
    percent,
    recorded,
    share,
    with_mean,
)

_MEASURES = {"1 to 10": "accuracy", "1": "accuracy", "strangers": "auroc"}


def mean_of(cells: Iterable[Sequence[float]]) -> tuple[float, float]:
    """Of independent (mean, interval) pairs."""
    means, intervals = np.transpose([*cells])
    return means.mean(), float(np.linalg.norm(intervals)) / len(means)


def _accuracy(result: Json) -> Table:
    yield (
        "(%)",
        "1 to 10 examples",
        "Best peer",
        "1 example",
        "Best peer",
        "Strangers' AUROC",
        "Best peer",
        "ECE",
    )
    peers, rows = recorded("peers")["sets"], {}
    for name, methods in result["sets"].items():
        rows[name] = [
            cell
            for protocol, measure in _MEASURES.items()
            for cell in (
                methods["patches"][protocol][measure],
                max(each[protocol][measure] for each in peers[name]["methods"].values()),
            )
        ] + [(methods["patches"]["1 to 10"]["ece"], 0)]
    for title, names in (("**Hard sets**", [*rows][:HARD]), ("**Classic sets**", [*rows][HARD:])):
        means = [*map(mean_of, zip(*map(rows.__getitem__, names), strict=True))]
        for name, (*cells, (error, _)) in [*((n, rows[n]) for n in names), (title, means)]:
            yield (
                name,
                *(share(c[0]) if i % 2 else percent(*c) for i, c in enumerate(cells)),
                share(error),
            )


def _row(sets: list[Json]) -> list[str]:
    return [
        share(np.mean([each[protocol]["accuracy"][0] for each in part]))
        for part in (sets[:HARD], sets[HARD:])
        for protocol in ("1 to 10", "1")
    ]


def _backbones(result: Json) -> Table:
    yield "Accuracy (%)", "Hard, 1 to 10", "Hard, 1", "Classic, 1 to 10", "Classic, 1"
    for backbone, sets in result["backbones"].items():
        for method, title in (("patches", ""), ("vectors", ", without patches")):
            yield BACKBONES[backbone] + title, *_row([each[method] for each in sets.values()])


def _peers(result: Json) -> Table:
    yield "Accuracy (%)", "Hard, 1 to 10", "Hard, 1", "Classic, 1 to 10", "Classic, 1"
    sets = [each["methods"] for each in result["sets"].values()]
    for method in sets[0]:
        yield method, *_row([each[method] for each in sets])


def _trust(result: Json) -> Table:
    counts = ("1", "2 to 3", "4 or more")
    others = "at_85", "strangers", "unrelated", "unrelated_sure", "blanks"
    yield (
        "Accepted (%)",
        "Members",
        *(f"of classes of {n}" for n in counts),
        "Galleries at 85% or more",
        "Strangers",
        "Unrelated",
        "Unrelated, and sure",
        "Blanks",
    )
    for kind, row in result["by_kind"].items():
        by_count = (share(row["by_count"][n]) if n in row["by_count"] else "" for n in counts)
        yield (
            kind,
            share(row["members"]),
            *by_count,
            *(share(row[key]) for key in others),
        )


def _trust_by_set(result: Json) -> Table:
    kinds = [*next(iter(result["by_set"].values()))]
    yield "Members / strangers accepted (%)", *kinds, *(f"Unrelated: {x.lower()}" for x in kinds)
    for name, rows in result["by_set"].items():
        accepted = (pair(row["members"], row["strangers"]) for row in rows.values())
        yield name, *accepted, *(share(row["unrelated"]) for row in rows.values())


def _adaptation(result: Json) -> Table:
    [task] = result["tasks"].values()
    yield "Accuracy (%)", "A gallery", "Yes or no", "Step kept"
    yield "Untrained", *(percent(*each) for each in task.pop("Untrained").values()), ""
    for variant, row in task.items():
        yield variant, change(*row["gallery"]), change(*row["one_way"]), row["kept_step"]


def _suggestions(result: Json) -> Table:
    yield "(%)", "Accuracy, suggested", "Accuracy, random", "New class found"
    yield from with_mean(result["sets"], ("suggested", "random", "new_class"))


def _piles(result: Json) -> Table:
    yield (
        "Examples, pile",
        "Without (%)",
        "Gain",
        "Least gain of a set",
        "Members accepted (%)",
        "Best transductive peer (%)",
    )
    for kind, by_set in result["piles"].items():
        sets, (most, pile) = [*by_set.values()], kind.split()
        yield (
            f"{'1' if most == '1' else f'1 to {most}'}, {pile}",
            share(np.mean([each["alone"] for each in sets])),
            change(*mean_of(each["gain"] for each in sets)),
            change(*min(each["gain"] for each in sets)),
            share(np.mean([each["accepted"] for each in sets])),
            share(np.mean([max(each["peers"].values()) for each in sets])),
        )


def _actions(result: Json) -> Table:
    yield (
        "",
        "Photos",
        "Classes",
        "Final accuracy (%)",
        "Actions",
        "For each photo",
    )
    for name, row in result["sets"].items():
        counts = row["photos"], row["classes"], share(row["accuracy"]), row["actions"]
        yield name, *counts, f"{row['actions'] / row['photos']:.2f}"


TABLES: dict[str, Maker] = {
    "accuracy": _accuracy,
    "backbones": _backbones,
    "peers": _peers,
    "trust": _trust,
    "trust:sets": _trust_by_set,
    "adaptation": _adaptation,
    "unfrozen": _adaptation,
    "suggestions": _suggestions,
    "piles": _piles,
    "actions": _actions,
}
