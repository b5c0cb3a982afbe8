"""What a plan trains on, and how it is validated and tested."""

import abc
import dataclasses
from typing import Any, TypeVar

import jax
import numpy as np

from dynfew import storage
from dynfew.data.batcher import Batcher
from dynfew.data.examples import Examples
from dynfew.data.shuffler import Shuffler
from dynfew.evaluation.measures import mean_and_interval
from dynfew.settings import EvaluateSettings, PretrainSettings, RunSettings, TrainSettings
from dynfew.storage import Arrays, Json
from experiments.stablehlo import EPISODES, IMAGES
from experiments.stablehlo.machine import Machine

_VALIDATION_QUERIES = 12_000
_MOST_VALIDATION_IMAGES = 60

S = TypeVar("S", bound=RunSettings)


def _settings(kind: type[S], recipe: Json) -> S:
    return kind(**{field.name: recipe[field.name] for field in dataclasses.fields(kind)})


class Job(abc.ABC):
    """`pixels` has a table for each of the plan's splits."""

    result_file: str
    augments = True

    def begin(self, machine: Machine) -> None:  # noqa: B027
        """Work before the first validation."""

    @abc.abstractmethod
    def batch(self, step: int) -> tuple[np.ndarray, ...]: ...

    @abc.abstractmethod
    def validate(self, machine: Machine) -> float: ...

    def test(self, machine: Machine) -> Json:
        return {}

    @abc.abstractmethod
    def stored(self, weights: Arrays) -> Arrays: ...


class Pretraining(Job):
    result_file = "backbone.npz"

    def __init__(self, plan: Json, pixels: dict[str, Examples]) -> None:
        settings, training = _settings(PretrainSettings, plan["recipe"]), np.array(plan["training"])
        self._shuffler = Shuffler(pixels["train"], training, plan["batch_size"], settings)
        self._held_out = self._shuffler.labelled(np.array(plan["held_out"]))

    def batch(self, step: int) -> tuple[np.ndarray, ...]:
        return self._shuffler.batch(step)

    def validate(self, machine: Machine) -> float:
        pixels, labels = self._held_out
        logits = machine.map("classify", IMAGES, pixels, np.arange(len(pixels)))
        return float(np.mean(logits.argmax(1) == labels))

    def stored(self, weights: Arrays) -> Arrays:
        return storage.under("backbone", weights)


class Episodic(Job):
    """Validates as `dynfew train` does, but by N-way accuracy alone."""

    result_file = "model.npz"

    def __init__(self, plan: Json, pixels: dict[str, Examples]) -> None:
        self._settings = settings = _settings(TrainSettings, plan["recipe"])
        self._pixels, self._protocols = pixels, plan["protocols"]
        self.augments = not settings.frozen
        self._batcher = Batcher(
            pixels["train"],
            settings.shots,
            settings.ways,
            plan["queries"],
            plan["tasks"],
            settings.seed,
            settings.augmentation if self.augments else "none",
        )

    def begin(self, machine: Machine) -> None:
        if self._settings.frozen:
            machine("standardise", _embedded(machine, self._pixels["train"].sample()).rows)
            training = _embedded(machine, self._pixels["train"])
            self._batcher = dataclasses.replace(self._batcher, examples=training)
            self._validation = _on_device(_embedded(machine, self._pixels["validation"]))

    def batch(self, step: int) -> tuple[np.ndarray, ...]:
        return self._batcher.batch(step)[1:]

    def validate(self, machine: Machine) -> float:
        if not self._settings.frozen:
            some = self._pixels["validation"].at_most(_MOST_VALIDATION_IMAGES)
            self._validation = _on_device(_embedded(machine, some))
        counts, (ways, queries) = self._settings.shots, self._protocols["validation"]
        episodes = _VALIDATION_QUERIES // (ways * queries * len(counts))
        tasks = (Batcher(self._validation, [n], ways, queries, episodes) for n in counts)
        return float(np.mean([_accuracies(machine, each) for each in tasks]))

    def test(self, machine: Machine) -> Json:
        """On the episodes of `dynfew evaluate`."""
        if "test" not in self._pixels:
            return {}
        table, episodes = _embedded(machine, self._pixels["test"]), EvaluateSettings().episodes
        ways, queries = self._protocols["test"]
        tasks = {
            n: Batcher(_on_device(table), [n], ways, queries, episodes)
            for n in self._settings.shots
        }
        return {"test": {n: mean_and_interval(_accuracies(machine, t)) for n, t in tasks.items()}}

    def stored(self, weights: Arrays) -> Arrays:
        return {k: v for k, v in weights.items() if k.startswith(("backbone/", "head/"))}


def _embedded(machine: Machine, pixels: Examples) -> Examples:
    features = machine.map("embed", IMAGES, pixels.rows, pixels.indices())
    return Examples.stacked(pixels.labels, pixels.counts.tolist(), features)


def _on_device(features: Examples) -> Examples:
    rows: Any = jax.device_put(features.rows)
    return dataclasses.replace(features, rows=rows)


def _accuracies(machine: Machine, tasks: Batcher) -> np.ndarray:
    _, support, query, target = tasks.indices(0)
    logits = machine.map("logits", EPISODES, tasks.examples.rows, support, query)
    return np.asarray((logits.argmax(2) == target).mean(1))
