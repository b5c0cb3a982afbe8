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
    "Bi-attention as written": "as_written",
    "Bi-attention": "bi_attention",
    "Bi-attention, end to end": "end_to_end",
    "g_θ with bi-attention, one model": "union",
    "g_θ with f_φ, one model": "f_phi",
    "dynfew's head, one model": "default",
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
_CURVES = ("Bi-attention", "RelationNet", "Bi-attention as written")
_TASKS_PER_EPOCH = 100
_DRAWN_STEPS = 2000


def _table(name: str, result: Json) -> Table:
    published, runs = _PUBLISHED[name], result["runs"]
    paper = (f"Paper, {n}-shot" for n in _SHOTS)
    yield SETS[name], *(f"{n}-shot" for n in _SHOTS), "Step kept", *paper
    for label in dict.fromkeys([*(x for x in published if x not in _METHODS), *_METHODS]):
        cells, method = ["", "", ""], _METHODS.get(label)
        if method and not (method in runs or f"{method}-1" in runs):
            continue
        if method:
            own = {n: runs.get(f"{method}-{n}") or runs[method] for n in _SHOTS}
            kept = (max(reversed(x["validation"]), key=lambda pair: pair[1]) for x in own.values())
            steps = " / ".join(dict.fromkeys(f"{step:,}" for step, _ in kept))
            cells = [*(percent(*run["test"][str(n)]) for n, run in own.items()), steps]
        yield label, *cells, *published.get(label, ("", ""))


def convergence(results: Mapping[str, Json]) -> Figure:
    """A row for each set of `results`."""
    figure = Figure((10, 3.6 * len(results)), layout="constrained")
    grid = figure.subplots(len(results), len(_SHOTS))
    for axes, (name, shots) in zip(grid.flat, itertools.product(results, _SHOTS), strict=True):
        for label in _CURVES:
            curve = results[name]["runs"][f"{_METHODS[label]}-{shots}"]["validation"]
            steps, accuracy = np.transpose([point for point in curve if point[0] <= _DRAWN_STEPS])
            axes.plot(steps / _TASKS_PER_EPOCH, 100 * accuracy, ".-", label=label)
        axes.locator_params("x", integer=True)
        axes.set(title=f"{SETS[name]}, {shots}-shot")
        axes.set(xlabel="Epoch", ylabel="Validation accuracy (%)")
    figure.legend(handles=axes.lines[:], loc="outside upper center", ncols=len(_CURVES))
    return figure


TABLES: dict[str, Maker] = {f"ke_{name}": functools.partial(_table, name) for name in SETS}
