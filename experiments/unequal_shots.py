"""Galleries with 1 to 20 examples a class, beside the peers, on five sets and two backbones.

usage: python -m experiments.unequal_shots [unequal_shots] [ablation]
"""

import dataclasses
import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dynfew.backbones.embedder import Embedder
from dynfew.data.examples import Examples
from dynfew.data.folders import ImageSet
from dynfew.evaluation.episodes import Episode, Evaluator, unequal_episodes
from dynfew.evaluation.metrics import auroc, calibration_error, mean_and_interval
from dynfew.metric.groups import Groups, unit
from dynfew.model.network import Network, open_network
from dynfew.storage import Json
from experiments import common

BACKBONES = ("dinov2_small", "resnet50")
SETS = ("cub200", "caltech101", "fc100", "miniimagenet", "omniglot")
EPISODES = {5: 100, 20: 30, 50: 12}  # by ways
COUNTS = {"1": (1, 1), "2–4": (2, 4), "5–9": (5, 9), "10–20": (10, 20)}
_TUNING_EPISODES = {5: 16, 16: 6}
_QUERIES = 5
_STRANGERS = 40
# Every so many of Omniglot's characters, which makes it about as large as the other sets.
_OMNIGLOT_STRIDES = {"train": 8, "validation": 3, "test": 7}

ABLATED = (("dinov2_small", "omniglot"), ("resnet50", "cub200"), ("resnet50", "fc100"))
VARIANTS: dict[str, dict[str, Any]] = {
    "Domain whitening alone": {"steps": 1},
    "and g_θ": {"comparator": "cosine"},
    "and bi-attention": {"encoder": "mean"},
    "and both (the default)": {},
    "The default, trained at 5 shots only": {"shots": (5,)},
}

# For each episode: probabilities [Q, C], and a score [Q] of being known at all.
Answers = list[tuple[np.ndarray, np.ndarray]]


class Task:
    """One set's features under one backbone, and its test episodes as row numbers."""

    def __init__(self, backbone: str, name: str, episodes: dict[int, int]) -> None:
        self.backbone, self.name = backbone, name
        self.untrained = open_network(None, backbone)
        self._images: dict[str, ImageSet] = {
            split: dict(
                list(common.splits_of(name)[split].items())[:: stride if name == "omniglot" else 1]
            )
            for split, stride in _OMNIGLOT_STRIDES.items()
        }
        embedder = Embedder(self.untrained.backbone)
        self.tables = {split: embedder.examples(part) for split, part in self._images.items()}
        self.episodes = _episodes(self.tables["test"], episodes, _STRANGERS)

    def trained(self, **changes: Any) -> Network:
        label = "-".join([self.backbone, self.name, *(f"{k}={v}" for k, v in changes.items())])
        parts = self._images["train"], self._images["validation"]
        return common.trained(f"unequal/{label}", *parts, backbone=self.backbone, **changes)[0]

    def with_features(self) -> list[Episode]:
        rows = self.tables["test"].rows
        return [
            Episode(Groups(rows[e.support.rows], e.support.counts), rows[e.query], e.target)
            for e in self.episodes
        ]

    def gallery(self, network: Network) -> Answers:
        evaluator = Evaluator(network.head, trained=bool(network.trained_on))
        answers = map(evaluator.answers, self.with_features())
        return [(each["probabilities"], each["known_probability"]) for each in answers]

    def cosine(self) -> Answers:
        scores = [unit(e.query) @ unit(e.support.unit().means()).T for e in self.with_features()]
        return [(np.exp(s) / np.exp(s).sum(1, keepdims=True), s.max(1)) for s in scores]

    def peers(self) -> tuple[dict[str, Answers], Json]:
        """Each peer's answers, and the settings that it chose."""
        arrays: dict[str, Any] = {"centre": self.tables["train"].rows.mean(0)}
        tuning = _episodes(self.tables["validation"], _TUNING_EPISODES, 0)
        for split, episodes in (("validation", tuning), ("test", self.episodes)):
            arrays |= {split: self.tables[split].rows, f"{split}/episodes": len(episodes)}
            for index, e in enumerate(episodes):
                parts = {
                    "support": e.support.rows,
                    "labels": e.support.owners,
                    "query": e.query,
                    "target": e.target,
                }
                arrays |= {f"{split}/{index}/{name}": part for name, part in parts.items()}
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder, "task.npz"), **arrays)
            chosen = common.run_peer("classifiers", folder)
            flat = {name: list(np.load(Path(folder, f"{name}.npz")).values()) for name in chosen}
        return {n: list(zip(a[::2], a[1::2], strict=True)) for n, a in flat.items()}, chosen


def _episodes(table: Examples, by_ways: dict[int, int], strangers: int) -> list[Episode]:
    """An episode that takes every class has no strangers."""
    numbers, classes = (
        dataclasses.replace(table, rows=np.arange(len(table.rows))),
        len(table.counts),
    )
    return [
        episode
        for ways, count in by_ways.items()
        if ways <= classes
        for episode in unequal_episodes(
            numbers, ways, range(1, 21), _QUERIES, count, ways, strangers * (ways < classes)
        )
    ]


def _by_episode(episodes: Sequence[Episode], answers: Answers) -> dict[str, np.ndarray]:
    """Accuracy and AUROC, which is NaN without strangers."""
    accuracy, separation = [], []
    for episode, (probabilities, known) in zip(episodes, answers, strict=True):
        member = episode.target >= 0
        accuracy.append(np.mean((probabilities.argmax(1) == episode.target)[member]))
        separation.append(np.nan if member.all() else auroc(known[member], known[~member]))
    return {"accuracy": np.array(accuracy), "auroc": np.array(separation)}


def _over_ways(episodes: Sequence[Episode], values: np.ndarray) -> tuple[float, float]:
    """The mean and its interval, with each number of ways weighing the same."""
    ways = np.where(np.isnan(values), 0, [len(episode.support.counts) for episode in episodes])
    cells = np.array([mean_and_interval(values[ways == each]) for each in set(ways) - {0}])
    return float(cells[:, 0].mean()), float(np.linalg.norm(cells[:, 1]) / len(cells))


def summarise(episodes: Sequence[Episode], answers: Answers, reference: Answers) -> Json:
    """`*_change` is the paired difference from `reference`."""
    found, base = _by_episode(episodes, answers), _by_episode(episodes, reference)
    summary: Json = {name: _over_ways(episodes, values) for name, values in found.items()}
    summary |= {f"{name}_change": _over_ways(episodes, found[name] - base[name]) for name in found}
    confidence, right, count, ways = np.concatenate(
        [
            np.array(
                [
                    p.max(1),
                    p.argmax(1) == e.target,
                    e.support.counts[e.target],
                    [p.shape[1]] * len(p),
                ]
            )[:, e.target >= 0]
            for e, (p, _) in zip(episodes, answers, strict=True)
        ],
        axis=1,
    )
    return summary | {
        "ece": calibration_error(confidence, right),
        "by_ways": {int(each): right[ways == each].mean() for each in np.unique(ways)},
        "by_count": {
            name: right[(count >= a) & (count <= b)].mean() for name, (a, b) in COUNTS.items()
        },
    }


def unequal_shots() -> Json:
    results = []
    for backbone, name in itertools.product(BACKBONES, SETS):
        task = Task(backbone, name, EPISODES)
        answers, chosen = task.peers()
        answers["Cosine to the mean"] = task.cosine()
        answers["dynfew"] = task.gallery(task.untrained)
        answers["dynfew, trained"] = task.gallery(task.trained())
        methods = {m: summarise(task.episodes, a, answers["dynfew"]) for m, a in answers.items()}
        results.append({"backbone": backbone, "set": name, "methods": methods, "settings": chosen})
        print(
            backbone, name, {m: round(s["accuracy"][0], 3) for m, s in methods.items()}, flush=True
        )
    return {"results": results}


def ablation() -> Json:
    results = []
    for backbone, name in ABLATED:
        task = Task(backbone, name, {20: EPISODES[20]})
        answers = {"Untrained": task.gallery(task.untrained)}
        answers |= {v: task.gallery(task.trained(**changes)) for v, changes in VARIANTS.items()}
        base = answers["Domain whitening alone"]
        methods = {v: _accuracies(task.episodes, a, base) for v, a in answers.items()}
        results.append({"backbone": backbone, "set": name, "methods": methods})
    return {"results": results}


def _accuracies(episodes: Sequence[Episode], answers: Answers, reference: Answers) -> Json:
    found, base = (_by_episode(episodes, each)["accuracy"] for each in (answers, reference))
    return {
        "accuracy": mean_and_interval(found),
        "accuracy_change": mean_and_interval(found - base),
    }


if __name__ == "__main__":
    common.main({"unequal_shots": unequal_shots, "ablation": ablation})
