"""Is it this class? Hilliard's network on sets that it was trained without, beside a fixed rule.

usage: python -m experiments.membership [membership] [birds]
"""

import functools
from collections.abc import Callable

import numpy as np

from dynfew.base.storage import Json
from dynfew.model.opening import open_model
from dynfew.model.relational import Relational
from dynfew.settings import DEFAULT_BACKBONE, DEFAULT_SHOTS
from dynfew.training.batcher import STRANGER, Batcher
from dynfew.training.evaluation.benchmark import mean_and_interval
from dynfew.training.examples import Examples, load_features
from experiments import common, networks, sets, tuning
from experiments.similarities import of_tasks

# Above 0 is yes: [B, Q], from the similarities of queries [B, Q, n, 2] and examples [B, n, n, 2].
Method = Callable[[np.ndarray, np.ndarray], np.ndarray]

_TASKS, _QUERIES = 2000, 4


def _fixed_rule(to_query: np.ndarray, among: np.ndarray, share: float) -> np.ndarray:
    """The rule of release 0.2, whose constants were chosen on these sets: a threshold on the
    likeness to the class, raised to 1.5 times the distance between a tight class's examples.
    """
    count, mix = among.shape[1], np.array([1, share]) / (1 + share)
    total = (among @ mix).sum((1, 2))[:, None]
    cosine = (to_query @ mix).sum(-1) / np.sqrt(total)
    shared = cosine * (1 - 1 / count)
    likeness = cosine * (shared + np.sqrt(shared**2 + 4 / count)) / 2
    apart, threshold = (count - total / count) / max(count - 1, 1), mix @ [0.817, 0.4]
    return likeness - np.where(apart > 0.01, np.maximum(threshold, 1 - 1.5 * apart), threshold)


def _network(network: Relational) -> Method:
    def logits(to_query: np.ndarray, among: np.ndarray) -> np.ndarray:
        size, used = len(network.usual), np.ones_like(among[:, :1, :, 0])
        return network(to_query[..., :size], among[:, None, ..., :size], used)

    return logits


def _methods(name: str, usual: np.ndarray) -> dict[str, Method]:
    by_vectors, by_patches = tuning.networks_of(DEFAULT_BACKBONE, name)
    return {
        "The rule of 0.2": functools.partial(_fixed_rule, share=0.4),
        "The network": _network(by_patches),
        "Without pairs": _network(tuning.networks_of(DEFAULT_BACKBONE, name, False).by_patches),
        "Told the usual distance": _network(by_patches.in_domain(usual, is_measured=True)),
        "Vectors alone: the rule of 0.2": functools.partial(_fixed_rule, share=0),
        "Vectors alone: the network": _network(by_vectors),
    }


def _accuracies(method: Method, classes: Examples, similarities: np.ndarray) -> Json:
    found = {}
    for count in DEFAULT_SHOTS:
        _, support, query, target = Batcher(classes, [count], 1, _QUERIES, _TASKS).indices(0)
        said = method(*of_tasks(similarities, support[:, 0], query)) > 0
        found[str(count)] = mean_and_interval((said == (target != STRANGER)).mean(1))
    return found


def _with_a_crop(method: Method, name: str, classes: Examples, similarities: np.ndarray) -> Json:
    """The shares of members and strangers accepted, by one example and by that with its crop."""
    owners, (rows, _) = classes.owners(), sets.cropped(DEFAULT_BACKBONE, name)
    query = np.tile(np.arange(len(owners)), (len(rows), 1))
    is_member = owners[rows, None] == owners
    kinds = is_member & (query != rows[:, None]), ~is_member
    supports = rows[:, None], np.column_stack([rows, len(owners) + np.arange(len(rows))])
    said = (method(*of_tasks(similarities, support, query)) > 0 for support in supports)
    return dict(
        zip(("alone", "with_crop"), ([x[k].mean() for k in kinds] for x in said), strict=True)
    )


def membership() -> Json:
    """`unseen` is on every second class. The recipe for training was chosen on the others."""
    found: Json = {}
    for name in sets.ALL:
        domain = tuning.domain(DEFAULT_BACKBONE, name, name)
        classes, similarities = domain
        unseen = classes.select(np.arange(1, len(classes.counts), 2))
        found[name] = {
            title: {
                "accuracy": _accuracies(method, classes, similarities),
                "unseen": _accuracies(method, unseen, similarities),
                "accepted": _with_a_crop(method, name, classes, similarities),
            }
            for title, method in _methods(name, domain.usual).items()
        }
    return {"sets": found}


def birds() -> Json:
    """Ten images of each of CUB's 200 species, with the networks that were trained without CUB."""
    species = {name: paths[:10] for name, paths in common.splits_of("cub200")["all"].items()}
    classes = load_features(species, open_model(None, DEFAULT_BACKBONE).embedder())
    assert classes.patches is not None
    similarity = (
        tuning.tuned(DEFAULT_BACKBONE, "CUB").verifier(classes.patches.shape[1:]).similarity
    )
    images = similarity.prepared(classes.features(slice(None)))
    table = np.zeros((len(images.vector), len(images.vector), 2), np.float32)
    for row in range(len(table)):
        [found] = similarity(images.take([row]), images.take(slice(row, None)))
        table[row, row:] = table[row:, row] = found
    methods = _methods("CUB", networks.Domain(classes, table).usual)
    return {"methods": {name: _accuracies(x, classes, table) for name, x in methods.items()}}


if __name__ == "__main__":
    common.main({"membership": membership, "birds": birds})
