"""The papers' experiments, beside the published figures."""

import functools
from collections.abc import Mapping, Sequence

from dynfew.base.storage import Json
from experiments.tables.cells import Maker, Table, percent

# At 2, 3, 4 and 5 shots.
_HILLIARD_1 = {
    "2-shot": (62.3, 62.5, 62.7, 62.7),
    "3-shot": (66.9, 67.1, 67.1, 67.2),
    "4-shot": (71.9, 72.2, 72.3, 72.3),
    "5-shot": (74.3, 74.4, 74.5, 74.7),
    "Dynamic": (89.7, 90.0, 90.1, 90.3),
}
_HILLIARD_2 = {
    "2-shot": (52.2, 52.4, 52.5, 52.5),
    "3-shot": (80.5, 81.4, 81.6, 81.8),
    "4-shot": (82.3, 84.0, 84.5, 84.8),
    "5-shot": (82.8, 84.4, 85.2, 85.7),
    "Dynamic": (83.1, 84.9, 85.8, 86.2),
}
_PROTONET = {
    "5-way 1-shot": 98.8,
    "5-way 5-shot": 99.7,
    "20-way 1-shot": 96.0,
    "20-way 5-shot": 98.9,
}


def _omniglot_one_way(result: Json) -> Table:
    yield "Model", "1 shot", "2", "3", "4", "5"
    for name, row in result["rows"].items():
        cells = [percent(each["accuracy"], each["ci95"]) for each in row["results"]]
        yield name, *cells


def _omniglot_n_way(result: Json) -> Table:
    yield "", *result["accuracy"]
    yield "dynfew", *(percent(*each) for each in result["accuracy"].values())
    yield "ProtoNet, as published", *(_PROTONET.get(name, "") for name in result["accuracy"])


def _omniglot_lake(result: Json) -> Table:
    yield "", "20-way 1-shot"
    for name, each in result["accuracy"].items():
        yield name, percent(*each)


def _hilliard(published: Mapping[str, Sequence[float]], result: Json) -> Table:
    counts = next(iter(result["rows"].values()))["accuracy"]
    yield "Network", *(f"n = {n}" for n in counts), "Seeds", "Seen", "Paper, n = 2 / 3 / 4 / 5"
    for name, row in result["rows"].items():
        yield (
            name,
            *(percent(*each) for each in row["accuracy"].values()),
            ", ".join(f"{100 * each:.1f}" for each in row["seeds"]),
            f"{100 * row['seen']:.1f}",
            " / ".join(map(str, published.get(name, published["Dynamic"]))),
        )


def _birds(result: Json) -> Table:
    yield "Trained without CUB", *(f"n = {n}" for n in next(iter(result["methods"].values())))
    for name, counts in result["methods"].items():
        yield name, *(percent(*each["accuracy"]) for each in counts.values())
    yield "The paper's dynamic network", "", *_HILLIARD_1["Dynamic"]


def _why(result: Json) -> Table:
    accepted = result["accepted"]
    yield "At 5 shots", "%"
    for name, share in accepted.items():
        yield f'The dynamic network says "yes" to {name}', f"{100 * share:.1f}"
    easy = (accepted["the same bird"] + 1 - accepted["other things"]) / 2
    yield "Its accuracy when the negatives are other things", f"{100 * easy:.1f}"
    yield (
        "Cosine against other birds, at the best threshold in hindsight",
        f"{100 * result['cosine_in_hindsight']:.1f}",
    )


TABLES: dict[str, Maker] = {
    "omniglot_one_way": _omniglot_one_way,
    "omniglot_n_way": _omniglot_n_way,
    "omniglot_lake": _omniglot_lake,
    "hilliard_table1": functools.partial(_hilliard, _HILLIARD_1),
    "hilliard_table1:why": _why,
    "birds": _birds,
    "hilliard_default": functools.partial(_hilliard, _HILLIARD_1),
    "hilliard_table2": functools.partial(_hilliard, _HILLIARD_2),
}
