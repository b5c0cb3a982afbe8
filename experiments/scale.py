"""Galleries: whether their thresholds hold on fresh photos, and how they scale.

usage: python -m experiments.galleries [gallery_trust] [gallery_scale]
"""

import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from dynfew.metric.groups import unit
from dynfew.model.head import Head

from dynfew.backbones.embedder import Embedder
from dynfew.evaluation.episodes import Evaluator, unequal_episodes
from dynfew.evaluation.measures import mean_and_interval
from dynfew.gallery.enrolment import refit
from dynfew.gallery.prediction import Predictor
from dynfew.gallery.store import transaction
from dynfew.model.network import Network, open_network
from dynfew.settings import DEFAULT_ACCEPT_RATE, Architecture
from dynfew.storage import Json
from experiments import common
from experiments.timing import in_new_process, peak_megabytes, seconds

_SIZES = {
    "100 × 5": [5] * 100,
    "1,000 × 5": [5] * 1000,
    "10,000 × 5": [5] * 10_000,
    "99 × 5 and 1 × 2,000": [5] * 99 + [2000],
}


def accuracy_in_hindsight(yes: np.ndarray, no: np.ndarray) -> float:
    """Balanced accuracy at the threshold that best parts these scores."""
    yes, no = np.sort(yes), np.sort(no)
    accepted, refused = 1 - np.arange(len(yes)) / len(yes), np.searchsorted(no, yes) / len(no)
    return float((accepted + refused).max() / 2)


def gallery_trust() -> Json:
    """20 galleries of 40 of CUB's test classes, with 1 to 10 examples each."""
    network = open_network(None, None)
    table = Embedder(network.backbone).examples(common.splits_of("cub200")["test"])
    evaluator, rows = Evaluator(network.head, trained=False), []
    for episode in unequal_episodes(table, 40, range(1, 11), 10, 20, seed=0, strangers=200):
        answers, member = evaluator.answers(episode), episode.target >= 0
        target = episode.target[member]
        cosine = unit(episode.query[member]) @ unit(episode.support.unit().means()).T
        match, own = answers["match_probabilities"][member], target[:, None] == np.arange(40)
        yes, no = match[own], match[~own]
        rows.append(
            {
                "Accuracy": np.mean(answers["probabilities"][member].argmax(1) == target),
                "Accuracy of cosine to the class mean": np.mean(cosine.argmax(1) == target),
                "Members accepted at --accept_rate=0.95": answers["known"][member].mean(),
                "Members accepted at --accept_rate=0.8": evaluator.answers(episode, 0.8)["known"][
                    member
                ].mean(),
                "Other birds accepted at --accept_rate=0.95": answers["known"][~member].mean(),
                "1-way accuracy": (np.mean(yes >= 0.5) + np.mean(no < 0.5)) / 2,
                "1-way accuracy at the best threshold in hindsight": accuracy_in_hindsight(yes, no),
            }
        )
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return {"results": {n: [*mean_and_interval(v), min(v), max(v)] for n, v in columns.items()}}


def _measure(counts: list[int], trained: bool) -> Json:
    """Stores made-up features in a real gallery, fits it and queries it."""
    network, rng = open_network(None, None), np.random.default_rng(0)
    backbone, size = network.backbone, network.backbone.feature_size
    if trained:
        network = Network(backbone, Head(backbone.feature_shape, Architecture(), 0, 256), ("any",))
    # The fit may drop a correction that has learnt nothing, and then no query would pay for it.
    always_correct = mock.patch("dynfew.metric.fitting._WEIGHTS", (1.0,) * 4)
    with tempfile.TemporaryDirectory() as folder, always_correct:
        path, start = Path(folder, "gallery"), time.perf_counter()
        with transaction(path, write=True, create=True) as store:
            for label, count in enumerate(counts):
                for index, row in enumerate(rng.normal(size=size) + rng.normal(size=(count, size))):
                    store.add(f"{label}/{index}", str(label), None, row, bytes(3000))
            store.set("network", network.to_bytes())
            store.set("accept_rate", DEFAULT_ACCEPT_RATE)
            store.set("fit", refit(store, network).to_bytes())
        enrol = time.perf_counter() - start
        predictor = Predictor(path)
    assert bool(predictor.enrolled.fit.weight) == trained
    query = rng.normal(size=(1, size)).astype(np.float32)
    pixels = np.zeros((1, 224, 224, 3), np.uint8)
    return {
        "enrol_seconds": enrol,
        "query_ms": 1000 * seconds(lambda: predictor.classifier.answer(query)),
        "backbone_ms": 1000 * seconds(lambda: predictor.embedder(False).of_pixels(pixels)),
        "peak_gb": peak_megabytes() / 1024,
    }


def gallery_scale() -> Json:
    results = [
        {"classes": name, "trained": trained, **in_new_process(_measure, counts, trained)}
        for trained in (False, True)
        for name, counts in _SIZES.items()
    ]
    return {"results": results}


if __name__ == "__main__":
    common.main({"gallery_trust": gallery_trust, "gallery_scale": gallery_scale})
