"""Hilliard et al., Tables 1 and 2: fixed-shot networks against the dynamic one.

usage: python -m experiments.hilliard [hilliard_table1] [hilliard_table2] [hilliard_default]
"""

from collections.abc import Sequence

import numpy as np

from dynfew.backbones.embedder import Embedder
from dynfew.backbones.weights.registry import load_backbone
from dynfew.base.arrays import unit
from dynfew.base.runtime import tf
from dynfew.base.storage import Json
from dynfew.model.model import Model
from dynfew.settings import DEFAULT_SHOTS
from dynfew.sources.folders import ImageSet, read_classes
from dynfew.training.batcher import STRANGER, Batcher
from dynfew.training.evaluation.benchmark import mean_and_interval
from dynfew.training.evaluation.episodes import accuracies, paper_scorer, verifier_scorer
from dynfew.training.examples import Examples, load_features
from experiments import common

SEEDS = (0, 1, 2)
TESTED = (1, 2, 3, 4, 5, 10, 15)
_NETWORKS = {f"{n}-shot": (n,) for n in (2, 3, 4, 5)} | {"Dynamic": (2, 3, 4, 5)}
_EPISODES, _QUERIES = 2000, 4
_CALTECH_BIRDS = ("emu", "flamingo", "flamingo_head", "ibis", "pigeon", "rooster")


def _accuracies(network: Model, test: Examples, counts: Sequence[int]) -> np.ndarray:
    """1-way, [shot counts, episodes]. All networks meet the same episodes."""
    head = network.paper_head()
    scorer = paper_scorer(head) if head else verifier_scorer(network.fit_inputs.verifier)
    return np.array([accuracies(scorer, test, 1, n, _QUERIES, _EPISODES, 0) for n in counts])


def _row(
    networks: list[Model], test: Examples, source: ImageSet, counts: Sequence[int] = TESTED
) -> Json:
    """The mean of the seeds with its interval over episodes, and each seed's mean.

    `seen` is the first seed's accuracy on its own training classes: overfitting is the gap to it.
    """
    found = np.array([_accuracies(network, test, counts) for network in networks])
    first = networks[0]
    seen = load_features({name: source[name] for name in first.trained_on}, first.embedder())
    return {
        "accuracy": dict(zip(counts, map(mean_and_interval, found.mean(0)), strict=True)),
        "seeds": found[:, 1:5].mean((1, 2)).tolist(),
        "seen": _accuracies(first, seen, counts[1:5]).mean(),
    }


def _networks(name: str, classes: ImageSet, **settings: object) -> list[Model]:
    return [common.trained(f"{name}/{s}", classes, None, **settings, seed=s)[0] for s in SEEDS]


def _table(name: str, classes: ImageSet, **settings: object) -> dict[str, list[Model]]:
    settings = common.flagfile(name) | settings
    return {
        label: _networks(f"{name}/{label}", classes, **settings | {"shots": shots})
        for label, shots in _NETWORKS.items()
    }


def hilliard_table2() -> Json:
    backbone = common.pretrained("hilliard_mnist_pretrain", common.splits_of("mnist")["all"])
    background, evaluation = (
        read_classes(common.data_root() / f"omniglot/images_{part}")
        for part in ("background", "evaluation")
    )
    test = load_features(evaluation, Embedder(load_backbone(backbone)), patches=False)
    table = _table("hilliard_table2", background, backbone=backbone)
    return {"rows": {label: _row(networks, test, background) for label, networks in table.items()}}


def hilliard_table1() -> Json:
    embedder = Embedder(load_backbone("resnet50"))
    birds = load_features(common.splits_of("cub200")["all"], embedder, patches=False)
    others = load_features(common.splits_of("fc100")["all"], embedder, patches=False)
    objects = common.splits_of("caltech101")["all"]
    table = _table("hilliard_table1", objects)
    accepted = [_accepted(network, birds, others) for network in table["Dynamic"]]
    return {
        "rows": {label: _row(networks, birds, objects) for label, networks in table.items()},
        "accepted": {name: np.mean([each[name] for each in accepted]) for name in accepted[0]},
        "cosine_in_hindsight": _cosine_in_hindsight(birds),
    }


def _accepted(network: Model, birds: Examples, others: Examples) -> dict[str, float]:
    """The share of "yes" at 5 shots, by what the query shows."""
    batch = Batcher(birds, [5], 1, 2, _EPISODES).batch(0)
    things = others.rows[np.random.default_rng(0).integers(len(others.rows), size=(_EPISODES, 1))]
    query = tf.concat([batch.query, things], 1)
    head = network.paper_head()
    assert head is not None
    yes = head(tf.constant(batch.support), query, training=False).numpy()[..., 0] > 0
    return {
        "the same bird": yes[:, :2][batch.target == 0].mean(),
        "other birds": yes[:, :2][batch.target == STRANGER].mean(),
        "other things": yes[:, 2].mean(),
    }


def _cosine_in_hindsight(birds: Examples) -> float:
    """At 5 shots, with the threshold that suits the test itself: what the features hold."""
    batch = Batcher(birds, [5], 1, 2, _EPISODES).batch(0)
    means = unit(unit(batch.support[:, 0]).mean(1, keepdims=True))
    cosines = (unit(batch.query) * means).sum(2)
    yes, no = (np.sort(cosines[batch.target == kind]) for kind in (0, STRANGER))
    accepted, refused = 1 - np.arange(len(yes)) / len(yes), np.searchsorted(no, yes) / len(no)
    return float((accepted + refused).max() / 2)


def hilliard_default() -> Json:
    """Table 1's test after training with default flags, on Caltech-101 without its birds."""
    objects = common.splits_of("caltech101")["all"]
    objects = {name: paths for name, paths in objects.items() if name not in _CALTECH_BIRDS}
    networks = _networks("hilliard_default", objects)
    species = {name: paths[:10] for name, paths in common.splits_of("cub200")["all"].items()}
    birds = load_features(species, networks[0].embedder())
    return {"rows": {"Default": _row(networks, birds, objects, DEFAULT_SHOTS)}}


if __name__ == "__main__":
    common.main({f.__name__: f for f in (hilliard_table1, hilliard_table2, hilliard_default)})
