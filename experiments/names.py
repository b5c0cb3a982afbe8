"""What the classes' names add, beside zero-shot SigLIP 2 and Tip-Adapter (Zhang et al. 2022).

usage: python -m experiments.names
"""

import dataclasses
import itertools

import numpy as np

from dynfew.base.arrays import unit
from dynfew.base.storage import Json
from dynfew.model.fitting import fit, learner_of
from dynfew.settings import DEFAULT_BACKBONE
from dynfew.training.evaluation.episodes import Episode
from experiments import common, sets, tuning

# Tip-Adapter's α, with 0 for the names alone and far beyond its own grid, and its β.
_GRID = [*itertools.product([0, *np.geomspace(0.3, 3000, 13)], (1, 3, 5.5, 10, 20, 40))]


def names_of(episode: Episode, vectors: np.ndarray) -> np.ndarray:
    return vectors[episode.table.owners()[episode.support[np.unique(episode.owners, True)[1]]]]


def _tip_adapter(episode: Episode, vectors: np.ndarray, alpha: float, beta: float) -> float:
    """Its cache is averaged by class, without which unequal counts would ruin it."""
    support, query = (unit(episode.table.rows[rows]) for rows in (episode.support, episode.query))
    labels = np.eye(episode.owners[-1] + 1)[episode.owners]
    cache = np.exp(-beta * (1 - query @ support.T)) @ (labels / labels.sum(0))
    logits = 100 * query @ names_of(episode, vectors).T + alpha * cache
    return float(np.mean(logits.argmax(1) == episode.target))


def _figures(name: str, vectors: np.ndarray, most: int) -> Json:
    table, inputs = tuning.task(DEFAULT_BACKBONE, name)
    choosing = sets.episodes(table, 14, most, 8, seed=7)
    best = max(_GRID, key=lambda x: sum(_tip_adapter(e, vectors, *x) for e in choosing))
    found = []
    for episode in sets.members_only(table, most):
        named = dataclasses.replace(inputs, names=names_of(episode, vectors))
        alone = fit(learner_of(None, np.zeros(0, int), named))(table.features(episode.query))
        found.append(
            {
                "Photos": episode.accuracy(inputs),
                "With names": episode.accuracy(named),
                "Zero-shot": np.mean(alone.probabilities.argmax(1) == episode.target),
                "Tip-Adapter": _tip_adapter(episode, vectors, *best),
            }
        )
    return {method: np.mean([each[method] for each in found]) for method in found[0]}


def names() -> Json:
    return {
        "sets": {
            name: {most: _figures(name, sets.name_vectors(name), most) for most in (1, 10)}
            for name in sets.ALL
        }
    }


if __name__ == "__main__":
    common.main({"names": names})
