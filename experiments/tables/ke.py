"""Ke et al.'s two tables and their Figure 2, beside the published figures."""

import functools
import itertools
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from dynfew.base.storage import Json
from experiments.tables.cells import Maker, Table, percent

SETS = {"miniimagenet": "miniImageNet", "fc100": "FC100"}
_SHOTS = (1, 5)
_METHODS = {
    "ProtoNet": "protonet",
    "Nearest mean by cosine": "cosine",
    "RelationNet": "relation_net",
    "Bi-attention": "bi_attention",
    "Bi-pooled": "bi_pooled",
    "Bi-product": "bi_product",
    "dynfew, one model": "default",
}
_PUBLISHED = {
    "miniimagenet": {
        "MAML": ("48.70 ± 1.84", "63.11 ± 0.92"),
        "MetaGAN": ("52.71 ± 0.64", "68.63 ± 0.67"),
        "ProtoNet": ("49.42 ± 0.78", "68.20 ± 0.66"),
        "RelationNet": ("50.44 ± 0.82", "65.32 ± 0.70"),
        "Bi-attention": ("53.74 ± 0.89", "71.90 ± 0.76"),
    },
    "fc100": {
        "MAML": ("38.10 ± 1.70", "50.40 ± 0.99"),
        "ProtoNet": ("36.70 ± 0.68", "56.50 ± 0.71"),
        "RelationNet": ("36.56 ± 0.70", "48.86 ± 0.65"),
        "Bi-attention": ("39.08 ± 0.81", "56.89 ± 0.79"),
    },
}
_CURVES = ("Bi-attention", "RelationNet", "Bi-pooled", "Bi-product")
_TASKS_PER_EPOCH = 100
_DRAWN_STEPS = 2000  # The one longer run would squeeze the others into a corner.


def _accuracies(result: Json, label: str) -> list[str]:
    """For each count, or none if the method was not tested."""
    runs, method = result["runs"], _METHODS.get(label)
    found = {n: runs.get(f"{method}-{n}") or runs.get(method, {}) for n in _SHOTS}
    return [percent(*run["test"][str(n)]) for n, run in found.items() if "test" in run]


def _table(name: str, result: Json) -> Table:
    published = _PUBLISHED[name]
    yield SETS[name], *(f"{n}-shot" for n in _SHOTS), *(f"Paper, {n}-shot" for n in _SHOTS)
    for label in published | _METHODS:
        yield label, *(_accuracies(result, label) or ("", "")), *published.get(label, ("", ""))


def _end_to_end(name: str, result: Json) -> Table:
    yield SETS[name], *(f"{n}-shot" for n in _SHOTS)
    for label in _METHODS:
        if cells := _accuracies(result, label):
            yield label, *cells


def _diagnosis(result: Json) -> Table:
    yield "Change", *(f"{kind} classes, {n}-shot" for kind in ("New", "Seen") for n in _SHOTS)
    for label, runs in result["rows"].items():
        yield label, *(percent(*run[kind]) for kind in ("new", "seen") for run in runs)


def convergence(results: Mapping[str, Json]) -> Figure:
    """A row for each set of `results`."""
    figure = Figure((10, 3.6 * len(results)), layout="constrained")
    grid = figure.subplots(len(results), len(_SHOTS))
    for axes, (name, shots) in zip(grid.flat, itertools.product(results, _SHOTS), strict=True):
        for index, label in enumerate(_CURVES):
            if run := results[name]["runs"].get(f"{_METHODS[label]}-{shots}"):
                drawn = [point for point in run["validation"] if point[0] <= _DRAWN_STEPS]
                steps, accuracy = np.transpose(drawn)
                axes.plot(steps / _TASKS_PER_EPOCH, 100 * accuracy, f"C{index}.-", label=label)
        axes.locator_params("x", integer=True)
        axes.set(title=f"{SETS[name]}, {shots}-shot")
        axes.set(xlabel="Epoch", ylabel="Validation accuracy (%)")
    lines = {line.get_label(): line for axes in grid.flat for line in axes.lines}
    figure.legend(handles=list(lines.values()), loc="outside upper center", ncols=len(lines))
    return figure


TABLES: dict[str, Maker] = {
    f"ke_{name}{ending}": functools.partial(maker, name)
    for ending, maker in (("", _table), ("_end_to_end", _end_to_end))
    for name in SETS
} | {"ke_diagnosis": _diagnosis}
