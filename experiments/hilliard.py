"""Hilliard et al., Tables 1 and 2: fixed-shot networks against the dynamic one.

usage: python -m experiments.hilliard [hilliard_table1] [hilliard_table2] [hilliard_default]
"""

from collections.abc import Sequence

import numpy as np

from dynfew.backbones.embedder import Embedder
from dynfew.backbones.registry import load_backbone
from dynfew.data.batcher import STRANGER, Batcher
from dynfew.data.examples import Examples
from dynfew.data.folders import ImageSet, read_classes
from dynfew.evaluation.episodes import Evaluator
from dynfew.evaluation.measures import mean_and_interval
from dynfew.model.network import Network
from dynfew.runtime import tf
from dynfew.scoring.arrays import unit
from dynfew.settings import DEFAULT_ACCEPT_RATE
from dynfew.storage import Json
from experiments import common

SEEDS = (0, 1, 2)
TESTED = (1, 2, 3, 4, 5, 10, 15)
_NETWORKS = {f"{n}-shot": (n,) for n in (2, 3, 4, 5)} | {"Dynamic": (2, 3, 4, 5)}
_EPISODES, _QUERIES = 2000, 4


def _accuracies(
    network: Network, test: Examples, counts: Sequence[int], members: Examples | None
) -> np.ndarray:
    """1-way, [shot counts, episodes]. All networks meet the same episodes.

    With `members`, each count's threshold is the one that accepts a gallery's share of them.
    """
    evaluator, found = Evaluator(network.head), []
    for count in counts:
        threshold = 0.0
        if members is not None:
            logits, target = evaluator.logits(members, 1, count, _QUERIES, _EPISODES, 0)
            threshold = np.quantile(logits[target == 0], 1 - DEFAULT_ACCEPT_RATE)
        found.append(evaluator.accuracies(test, 1, count, _QUERIES, _EPISODES, 0, threshold))
    return np.array(found)


def _row(
    networks: list[Network], test: Examples, source: ImageSet, by_accept_rate: bool = False
) -> Json:
    """The mean of the seeds with its interval over episodes, and each seed's mean.

    `seen` is the first seed's accuracy on its own training classes: overfitting is the gap to it.
    """

    def part(network: Network, seen: bool) -> Examples:
        classes = {name: v for name, v in source.items() if (name in network.trained_on) == seen}
        return Embedder(network.backbone).examples(classes)

    runs = [(network, part(network, False) if by_accept_rate else None) for network in networks]
    found = np.array([_accuracies(network, test, TESTED, members) for network, members in runs])
    first, members = runs[0]
    return {
        "accuracy": dict(zip(TESTED, map(mean_and_interval, found.mean(0)), strict=True)),
        "seeds": found[:, 1:5].mean((1, 2)).tolist(),
        "seen": _accuracies(first, part(first, True), TESTED[1:5], members).mean(),
    }


def _networks(name: str, classes: ImageSet, **settings: object) -> list[Network]:
    return [common.trained(f"{name}/{s}", classes, None, **settings, seed=s)[0] for s in SEEDS]


def _table(name: str, classes: ImageSet, **settings: object) -> dict[str, list[Network]]:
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
    test = Embedder(load_backbone(backbone)).examples(evaluation)
    table = _table("hilliard_table2", background, backbone=backbone)
    return {"rows": {label: _row(networks, test, background) for label, networks in table.items()}}


def hilliard_table1() -> Json:
    embedder = Embedder(load_backbone("resnet50"))
    birds = embedder.examples(common.splits_of("cub200")["all"])
    others = embedder.examples(common.splits_of("fc100")["all"])
    objects = common.splits_of("caltech101")["all"]
    table = _table("hilliard_table1", objects)
    accepted = [_accepted(network, birds, others) for network in table["Dynamic"]]
    return {
        "rows": {label: _row(networks, birds, objects) for label, networks in table.items()},
        "accepted": {name: np.mean([each[name] for each in accepted]) for name in accepted[0]},
        "cosine_in_hindsight": _cosine_in_hindsight(birds),
    }


def _accepted(network: Network, birds: Examples, others: Examples) -> dict[str, float]:
    """The share of "yes" at 5 shots, by what the query shows."""
    batch = Batcher(birds, [5], 1, 2, _EPISODES).batch(0)
    things = others.rows[np.random.default_rng(0).integers(len(others.rows), size=(_EPISODES, 1))]
    query = tf.concat([batch.query, things], 1)
    yes = network.head(tf.constant(batch.support), query, training=False).numpy()[..., 0] > 0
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
    """Table 1's test with the default network, which is trained and calibrated on Caltech-101."""
    birds = Embedder(load_backbone("dinov2_small")).examples(common.splits_of("cub200")["all"])
    objects = common.splits_of("caltech101")["all"]
    networks = _networks("hilliard_default", objects, backbone="dinov2_small")
    return {
        "rows": {
            "Default": _row(networks, birds, objects),
            "Threshold by accept rate": _row(networks, birds, objects, by_accept_rate=True),
        }
    }


if __name__ == "__main__":
    common.main({f.__name__: f for f in (hilliard_table1, hilliard_table2, hilliard_default)})
