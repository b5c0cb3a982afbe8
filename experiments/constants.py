"""Searches around each constant of a gallery's head, on other episodes than the benchmark's.

usage: python -m experiments.constants
"""

import copy
import dataclasses
import functools
from collections.abc import Iterator
from types import ModuleType
from unittest import mock

import numpy as np

from dynfew.base.storage import Json
from dynfew.model import colour, ridge
from dynfew.model.classes import head, names
from dynfew.model.classes.learner import ClassLearner
from dynfew.model.classifier import best_class
from dynfew.settings import DEFAULT_BACKBONE
from dynfew.training.evaluation.benchmark import mean_and_interval
from dynfew.training.evaluation.episodes import Episode
from experiments import common, sets, tuning
from experiments.measures import auroc
from experiments.names import names_of

_FACTORS = 0, 0.5, 2
_CONSTANTS: dict[ModuleType, tuple[str, ...]] = {
    ridge: ("_KAPPA", "_HALF_RELIABLE"),
    head: ("_LOGIT_WEIGHT", "_HIGHEST_LOGIT"),
    colour: ("_DIRECTIONS", "_LAMP", "_WITHIN", "_PRIOR_PAIRS"),
    names: ("_GAIN", "_MEMBERSHIP_GAIN"),
}
_SEED, _GALLERIES = 2000, 10


@dataclasses.dataclass
class _Gallery:
    """All that no constant changes is computed once."""

    episode: Episode
    learner: ClassLearner

    @functools.cached_property
    def _queries(self) -> ridge.KernelFeatures:
        return self.learner.head().describe(self.episode.table.features(self.episode.query))

    def figures(self) -> np.ndarray:
        """The accuracy, and the strangers' AUROC."""
        fitted, target = self.learner.head(), self.episode.target
        best = best_class(fitted.scores(self._queries))
        known = fitted.membership(self._queries, best)
        accuracy = np.mean((best == target)[target >= 0])
        return np.array([accuracy, auroc(known[target >= 0], known[target < 0])])


def _galleries(name: str) -> Iterator[tuple[_Gallery, _Gallery]]:
    """Each without names and with them."""
    (table, inputs), vectors = tuning.task(DEFAULT_BACKBONE, name), sets.name_vectors(name)
    inputs = dataclasses.replace(inputs, aligns=False)
    for most in (1, 3, 10):
        for episode in sets.episodes(table, 14, most, _GALLERIES, _SEED + most, strangers=60):
            plain = ClassLearner(table.features(episode.support), episode.owners, inputs)
            named = copy.copy(plain)
            named.inputs = dataclasses.replace(inputs, names=names_of(episode, vectors))
            yield _Gallery(episode, plain), _Gallery(episode, named)


def constants() -> Json:
    pairs, found = [pair for name in sets.HARD for pair in _galleries(name)], {}
    for module, own in _CONSTANTS.items():
        galleries = [pair[module is names] for pair in pairs]
        shipped = np.array([each.figures() for each in galleries])
        for name in own:
            value, changes = getattr(module, name), {}
            for factor in _FACTORS:
                with mock.patch.object(module, name, factor * value + 1e-9):
                    gains = np.array([each.figures() for each in galleries]) - shipped
                changes[factor] = [*map(mean_and_interval, gains.T)]
            title = f"{module.__name__.rpartition('.')[2]}.{name}"
            found[title] = {"value": value, "changes": changes}
    return {"constants": found}


if __name__ == "__main__":
    common.main({"constants": constants})
