"""The accuracy of galleries."""

from collections.abc import Iterable, Sequence

import numpy as np

from dynfew.storage import Json
from experiments.tables.cells import BACKBONES, Maker, Table, change, percent

_SETS = {
    "cub200": "CUB",
    "caltech101": "Caltech-101",
    "fc100": "CIFAR-100",
    "miniimagenet": "miniImageNet",
    "omniglot": "Omniglot",
}
_COSINE, _UNTRAINED, _TRAINED = "Cosine to the mean", "dynfew", "dynfew, trained"


def _name(task: Json) -> str:
    return f"{BACKBONES[task['backbone']]}, {_SETS[task['set']]}"


def _mean(cells: Iterable[Sequence[float]]) -> tuple[float, float]:
    """Of independent (mean, interval) pairs."""
    means, intervals = np.transpose([*cells])
    return means.mean(), float(np.linalg.norm(intervals)) / len(means)


def _gallery_trust(result: Json) -> Table:
    yield "", "Mean (%)", "Lowest", "Highest"
    for name, (mean, interval, *extremes) in result["results"].items():
        yield name, percent(mean, interval), *(f"{100 * each:.1f}" for each in extremes)


def _accuracy(result: Json) -> Table:
    yield "Accuracy (%)", "Best peer", "Its accuracy", "dynfew", "Ahead by", "Training adds"
    rows = []
    for task in result["results"]:
        methods = task["methods"]
        peer = max(task["settings"], key=lambda name: methods[name]["accuracy"][0])
        behind, interval = methods[peer]["accuracy_change"]
        cells = [methods[peer]["accuracy"], methods[_UNTRAINED]["accuracy"]]
        rows.append([*cells, (-behind, interval), methods[_TRAINED]["accuracy_change"]])
        yield _name(task), peer, *_accuracy_cells(rows[-1])
    yield "**Mean**", "", *_accuracy_cells([*map(_mean, zip(*rows, strict=True))])
    hard = [row for row in rows if row[1][0] < 0.9]
    yield "Mean where below 90%", "", *_accuracy_cells([*map(_mean, zip(*hard, strict=True))])


def _accuracy_cells(row: Sequence[Sequence[float]]) -> list[str]:
    return [percent(*row[0]), percent(*row[1]), change(*row[2]), change(*row[3])]


def _by_count(result: Json) -> Table:
    tasks = [task["methods"] for task in result["results"]]
    counts = tasks[0][_UNTRAINED]["by_count"]
    yield "Mean of all sets (%)", "Overall", *(f"n = {name}" for name in counts), "AUROC", "ECE"
    for method in tasks[0]:
        rows = [task[method] for task in tasks]
        yield (
            method,
            percent(*_mean(row["accuracy"] for row in rows)),
            *(f"{100 * np.mean([row['by_count'][name] for row in rows]):.1f}" for name in counts),
            percent(*_mean(row["auroc"] for row in rows)),
            f"{100 * np.mean([row['ece'] for row in rows]):.1f}",
        )


def _unknowns(result: Json) -> Table:
    yield "(%)", "AUROC of cosine", "dynfew's is higher by", "ECE", "ECE, trained"
    gains = []
    for task in result["results"]:
        methods = task["methods"]
        behind, interval = methods[_COSINE]["auroc_change"]
        gains.append((-behind, interval))
        errors = (f"{100 * methods[name]['ece']:.1f}" for name in (_UNTRAINED, _TRAINED))
        yield _name(task), percent(*methods[_COSINE]["auroc"]), change(*gains[-1]), *errors
    yield "**Mean**", "", change(*_mean(gains)), "", ""


def _ablation(result: Json) -> Table:
    tasks = result["results"]
    yield "Change in accuracy (points)", *map(_name, tasks)
    for variant in tasks[0]["methods"]:
        rows = [task["methods"][variant] for task in tasks]
        base = not any(row["accuracy_change"][1] for row in rows)
        yield (
            variant,
            *(
                f"{percent(*r['accuracy'])}%" if base else change(*r["accuracy_change"])
                for r in rows
            ),
        )


TABLES: dict[str, Maker] = {
    "gallery_trust": _gallery_trust,
    "unequal_shots": _accuracy,
    "unequal_shots:counts": _by_count,
    "unequal_shots:unknowns": _unknowns,
    "ablation": _ablation,
}
