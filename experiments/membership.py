"""Is it this class? Hilliard's network on sets that it was trained without, beside a fixed rule.

usage: python -m experiments.membership [membership] [birds] [--ship]
"""

from collections.abc import Callable

import numpy as np

from dynfew.base import storage
from dynfew.base.arrays import sigmoid
from dynfew.base.storage import Json
from dynfew.model.opening import open_model
from dynfew.model.tuning import TUNED
from dynfew.settings import DEFAULT_BACKBONE, DEFAULT_SHOTS
from dynfew.training.evaluation.benchmark import mean_and_interval
from dynfew.training.examples import load_features
from experiments import common, sets, shots
from experiments.shots import IS_MEMBER
from experiments.similarities import of_tasks
from experiments.tuning import SHIP

# Above 0 is yes: [B, Q], from the rows of examples [B, n] and of queries [B, Q].
Method = Callable[[np.ndarray, np.ndarray], np.ndarray]

_DRAWS = 10


def _fixed_rule(share: float, to_query: np.ndarray, among: np.ndarray) -> np.ndarray:
    """A baseline whose constants were chosen on these sets: a threshold on the
    likeness to the class, raised to 1.5 times the distance between a tight class's examples.
    """
    count, mix = among.shape[1], np.array([1, share]) / (1 + share)
    total = (among @ mix).sum((1, 2))[:, None]
    cosine = (to_query @ mix).sum(-1) / np.sqrt(total)
    shared = cosine * (1 - 1 / count)
    likeness = cosine * (shared + np.sqrt(shared**2 + 4 / count)) / 2
    apart, threshold = (count - total / count) / max(count - 1, 1), mix @ [0.817, 0.4]
    return likeness - np.where(apart > 0.01, np.maximum(threshold, 1 - 1.5 * apart), threshold)


def _methods(images: shots.Set, photos: np.ndarray) -> dict[str, Method]:
    """`photos` are the rows of the domain's unlabelled images."""

    def rule(share: float) -> Method:
        return lambda *rows: _fixed_rule(share, *of_tasks(images.similarities, *rows))

    def network(size: int, is_measured: bool) -> Method:
        calibration, guess = shots.tuned(images.name)
        domain = images.measured(photos, calibration) if is_measured else images.guessed(guess)
        return lambda support, query: images.logits(*domain, size, (support, query))

    return {
        "A fixed rule": rule(0.4),
        "`patch_shot`": network(2, False),
        "`patch_shot` with 20 photos": network(2, True),
        "A fixed rule on vectors": rule(0),
        "`shot`": network(1, False),
        "`shot` with 20 photos": network(1, True),
    }


def _figures(images: shots.Set, crops: np.ndarray | None = None) -> Json:
    """Each draw of unlabelled photos has its own tasks, in which those photos have no part."""
    owners, rng = images.owners, np.random.default_rng(0)
    logits: dict[str, dict[str, list[np.ndarray]]] = {}
    for photos, rest in images.draws(_DRAWS, 0):
        tasks = {str(n): shots.tasks(owners, rest, n, rng) for n in DEFAULT_SHOTS}
        if crops is not None:
            support, query = shots.tasks(owners, rest, 1, rng, crops)
            crop = len(owners) + np.searchsorted(crops, support)
            tasks |= {"alone": (support, query), "with_crop": (np.hstack([support, crop]), query)}
        for title, method in _methods(images, photos).items():
            for key, rows in tasks.items():
                logits.setdefault(title, {}).setdefault(key, []).append(method(*rows))
    return {
        title: {key: _summary(np.concat(each)) for key, each in found.items()}
        for title, found in logits.items()
    }


def _summary(logits: np.ndarray) -> Json:
    """Of logits [B, 4]. The sizes of the `gaps` add up to the calibration error of "yes"."""
    said, chances = logits > 0, sigmoid(logits)
    bins = np.minimum(10 * chances, 9).astype(int).ravel()
    return {
        "accuracy": mean_and_interval((said == IS_MEMBER).mean(1)),
        "accepted": [said[:, IS_MEMBER].mean(), said[:, ~IS_MEMBER].mean()],
        "gaps": (np.bincount(bins, (chances - IS_MEMBER).ravel(), 10) / len(bins)).tolist(),
    }


def membership() -> Json:
    if SHIP.value:
        storage.save(TUNED / "shots.npz", {}, storage.flattened(shots.tuned(None)))
    crops = {name: sets.cropped(DEFAULT_BACKBONE, name)[0] for name in sets.ALL}
    return {"sets": {name: _figures(shots.of_set(name), crops[name]) for name in sets.ALL}}


def birds() -> Json:
    """Ten images of each of CUB's 200 species, with the networks that were trained without CUB."""
    species = {name: paths[:10] for name, paths in common.splits_of("cub200")["all"].items()}
    model = open_model(None, DEFAULT_BACKBONE)
    classes, similarity = load_features(species, model.embedder()), model.fit_inputs.verifier[0]
    given = classes.features(slice(None))
    images, size = similarity.prepared(given), len(given.vector)
    table = np.zeros((size, size, 2), np.float32)
    for row in range(size):
        [found] = similarity(images.take([row]), images.take(slice(row, None)))
        table[row, row:] = table[row:, row] = found
    return {"methods": _figures(shots.Set("CUB", classes.owners(), given.vector, table))}


if __name__ == "__main__":
    common.main({"membership": membership, "birds": birds})
