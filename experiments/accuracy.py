"""Galleries on the twelve sets, each under the tuning that left it out, beside the peers.

usage: python -m experiments.accuracy [accuracy] [backbones] [peers]
"""

import dataclasses
import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import rankdata

from dynfew.backbones.weights.catalogue import RECORDS
from dynfew.base.arrays import class_means, softmax, unit
from dynfew.base.storage import Json
from dynfew.model.calibration.budget import Stream
from dynfew.model.learner import FitInputs
from dynfew.settings import DEFAULT_BACKBONE, DEFAULT_MAX_ERROR, DEFAULT_STRANGER_SHARE
from dynfew.training.evaluation.benchmark import mean_and_interval
from dynfew.training.evaluation.episodes import Episode
from dynfew.training.examples import Examples
from experiments import common, sets, tuning
from experiments.measures import auroc, calibration_error

# For each episode: probabilities [Q, C], and a score [Q] of being known at all.
Answers = list[tuple[np.ndarray, np.ndarray]]


def gallery(episodes: Sequence[Episode], inputs: FitInputs) -> Answers:
    answers = (episode.answers(inputs) for episode in episodes)
    return [(each.probabilities, each.known_probability) for each in answers]


def without_patches(episodes: Sequence[Episode], inputs: FitInputs) -> Answers:
    bare = dataclasses.replace(episodes[0].table, patches=None)
    return gallery([dataclasses.replace(episode, table=bare) for episode in episodes], inputs)


def cosine(episodes: Sequence[Episode]) -> Answers:
    rows = unit(episodes[0].table.rows)
    scores = [rows[e.query] @ unit(class_means(rows[e.support], e.owners)).T for e in episodes]
    return [(softmax(each), each.max(1)) for each in scores]


def _by_peers(table: Examples, episodes: Sequence[Episode]) -> tuple[dict[str, Answers], Json]:
    """Each peer's answers, and the settings that it chose on other episodes of this very set."""
    arrays: dict[str, Any] = {"rows": table.rows}
    choosing = sets.episodes(table, 14, 10, 5, seed=7) + sets.episodes(table, 14, 1, 3, seed=8)
    for split, some in (("validation", choosing), ("test", episodes)):
        arrays[f"{split}/episodes"] = len(some)
        for index, episode in enumerate(some):
            for name in ("support", "owners", "query", "target"):
                arrays[f"{split}/{index}/{name}"] = getattr(episode, name)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "task.npz"), **arrays)
        chosen = common.run_peer("classifiers", folder)
        flat = {name: list(np.load(Path(folder, f"{name}.npz")).values()) for name in chosen}
    return {n: list(zip(a[::2], a[1::2], strict=True)) for n, a in flat.items()}, chosen


def summarise(episodes: Sequence[Episode], answers: Answers) -> Json:
    """By AUROC where there are strangers, and else by accuracy and calibration."""
    pairs = [*zip(episodes, answers, strict=True)]
    if episodes[0].target.min() < 0:
        areas = [auroc(known[e.target >= 0], known[e.target < 0]) for e, (_, known) in pairs]
        return {"auroc": mean_and_interval(areas), "in_hindsight": _in_hindsight(episodes, answers)}
    right = [shares.argmax(1) == episode.target for episode, (shares, _) in pairs]
    confidence = np.concat([shares.max(1) for shares, _ in answers])
    return {
        "accuracy": mean_and_interval([*map(np.mean, right)]),
        "ece": calibration_error(confidence, np.concat(right)),
    }


def _in_hindsight(episodes: Sequence[Episode], answers: Answers) -> float:
    """The most that could be sure within the usual budget, by the best signal and threshold."""
    target = np.concat([episode.target for episode in episodes])
    shares, scores = map(np.concat, zip(*answers, strict=True))
    margins, most = np.ptp(np.sort(shares)[:, -2:], 1), 0.0
    top, margins, scores = (rankdata(x) for x in (shares.max(1), margins, scores))
    for signal in (x + w * (scores - x) for x in (top, margins) for w in np.linspace(0, 1, 5)):
        stream = Stream.of(signal, shares.argmax(1) != target, target < 0, DEFAULT_STRANGER_SHARE)
        for threshold in np.quantile(signal, np.linspace(0, 1, 200)):
            if (stream.error(threshold) or 0) <= DEFAULT_MAX_ERROR:
                most = max(most, stream.automatic(threshold))
    return most


def _protocols(table: Examples, strangers: bool) -> dict[str, list[Episode]]:
    found = {"1 to 10": sets.members_only(table, 10), "1": sets.members_only(table, 1)}
    return found | ({"strangers": sets.with_strangers(table, 10)} if strangers else {})


def _by_protocol(protocols: dict[str, list[Episode]], answers: dict[str, Answers]) -> Json:
    """`answers` are to all of the episodes, in order."""
    return {
        method: {
            name: summarise(some, [next(left) for _ in some]) for name, some in protocols.items()
        }
        for method, left in zip(answers, map(iter, answers.values()), strict=True)
    }


def peers() -> Json:
    found = {}
    for name in sets.ALL:
        protocols = _protocols(table := sets.raw(DEFAULT_BACKBONE, name), strangers=True)
        episodes = [*itertools.chain(*protocols.values())]
        answers, chosen = _by_peers(table, episodes)
        answers["Cosine to the mean"] = cosine(episodes)
        found[name] = {"methods": _by_protocol(protocols, answers), "settings": chosen}
    return {"sets": found}


def _figures(backbone: str, strangers: bool) -> Json:
    found = {}
    for name in sets.ALL:
        table, inputs = tuning.task(backbone, name)
        protocols = _protocols(table, strangers)
        episodes = [*itertools.chain(*protocols.values())]
        answers = {"patches": gallery(episodes, inputs)}
        answers |= {} if strangers else {"vectors": without_patches(episodes, inputs)}
        found[name] = _by_protocol(protocols, answers)
    return found


def accuracy() -> Json:
    return {"sets": _figures(DEFAULT_BACKBONE, strangers=True)}


def backbones() -> Json:
    return {"backbones": {backbone: _figures(backbone, strangers=False) for backbone in RECORDS}}


if __name__ == "__main__":
    common.main({f.__name__: f for f in (accuracy, backbones, peers)})
