"""Conv-4 on Omniglot, end to end.

usage: python -m experiments.omniglot [omniglot_one_way] [omniglot_n_way] [omniglot_lake]
"""

import dataclasses

import numpy as np

from dynfew.base.storage import Json
from dynfew.features import Features
from dynfew.model.model import Model
from dynfew.settings import EvaluateSettings
from dynfew.sources.folders import read_classes
from dynfew.training.evaluation.benchmark import evaluate, mean_and_interval
from dynfew.training.evaluation.episodes import Episode, unequal_episodes
from dynfew.training.examples import Examples, load_features
from dynfew.training.pixels import load_pixels
from experiments import common

MODELS: dict[str, Json] = {
    "Default": {},
    "Hilliard et al.": {"encoder": "relational", "comparator": "mlp"},
    "Bi-attention": {"encoder": "sum", "comparator": "bi_attention"},
    "g_θ with bi-attention": {"encoder": "relational", "comparator": "bi_attention"},
}


def omniglot_one_way() -> Json:
    """What `dynfew train --backbone=conv4` and `dynfew evaluate --ways=1` do."""
    folder, rows = common.data_root() / "omniglot", {}
    for index, (name, settings) in enumerate(MODELS.items()):
        background = read_classes(folder / "images_background")
        network, _ = common.trained(
            f"omniglot/{index}", background, None, backbone="conv4", **settings
        )
        test = read_classes(folder / "images_evaluation")
        results = evaluate(network, test, EvaluateSettings(ways=(1,)))
        rows[name] = {"results": [*map(dataclasses.asdict, results)]}
    return {"rows": rows}


def omniglot_n_way() -> Json:
    splits, settings = common.splits_of("omniglot"), common.flagfile("omniglot_n_way")
    network, _ = common.trained(
        "omniglot/vinyals", splits["train"], splits["validation"], **settings
    )
    pixels, embedder = load_pixels(splits["test"], 28), network.embedder()
    turned = [embedder.of_table(np.rot90(pixels.rows, turns, (1, 2))) for turns in range(4)]
    counts = pixels.counts.tolist() * 4
    test = Examples.stacked(pixels.labels * 4, counts, *Features.concatenate(turned)[:2])
    figures = {
        f"{ways}-way {shots}-shot": mean_and_interval(
            [
                e.accuracy(network.fit_inputs)
                for e in unequal_episodes(test, ways, [shots], 5, 1000, 0)
            ]
        )
        for ways in (5, 20)
        for shots in (1, 5)
    }
    return {"accuracy": figures}


def omniglot_lake() -> Json:
    """Vinyals's training split has some of the alphabets of Lake's runs, so these get a network."""
    background = read_classes(common.data_root() / "omniglot/images_background")
    settings = common.flagfile("omniglot_n_way") | {"steps": 3000}
    network, _ = common.trained("omniglot/lake", background, None, **settings)
    return {"accuracy": {"Lake's runs": mean_and_interval(_lake_runs(network))}}


def _lake_runs(network: Model) -> list[float]:
    """Each run asks 20 questions among 20 characters of one alphabet."""
    root, embedder, found = common.data_root() / "omniglot/all_runs", network.embedder(), []
    for answers in sorted(root.glob("run*/class_labels.txt")):
        files = [root / name for name in answers.read_text().split()]
        table, classes = load_features({"run": [*files]}, embedder), np.arange(20)
        episode = Episode(table, 2 * classes + 1, classes, 2 * classes, classes)
        found.append(episode.accuracy(network.fit_inputs))
    return found


if __name__ == "__main__":
    common.main({f.__name__: f for f in (omniglot_one_way, omniglot_n_way, omniglot_lake)})
