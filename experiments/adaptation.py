"""What each stage of `dynfew train` adds for classes that it never saw.

usage: python -m experiments.adaptation
"""

import numpy as np

from dynfew.base.storage import Json
from dynfew.model.model import Model
from dynfew.model.opening import open_model
from dynfew.settings import DEFAULT_BACKBONE, DEFAULT_SHOTS
from dynfew.sources.folders import ImageSet, read_classes
from dynfew.training.evaluation.benchmark import mean_and_interval
from dynfew.training.evaluation.episodes import accuracies, verifier_scorer
from dynfew.training.examples import Examples, load_features
from experiments import common, sets

_VARIANTS: dict[str, Json] = {
    "Domain whitening": {"steps": 1},
    "and gradient steps (the default)": {},
}


def _figures(model: Model, table: Examples) -> dict[str, np.ndarray]:
    """For each episode: of a gallery, and of yes/no questions at 1 to 5 examples."""
    scorer = verifier_scorer(model.fit_inputs.verifier)
    episodes = sets.episodes(table, 14, 5, 40, seed=0)
    return {
        "gallery": np.array([episode.accuracy(model.fit_inputs) for episode in episodes]),
        "one_way": np.concat([accuracies(scorer, table, 1, n, 2, 400, 0) for n in DEFAULT_SHOTS]),
    }


def plankton() -> tuple[ImageSet, ImageSet, ImageSet]:
    """The one hard set with enough classes. Of every four, two train, one validates, one tests."""
    classes = [(k, v[:20]) for k, v in read_classes(common.data_root() / "plankton").items()]
    return dict(classes[::2]), dict(classes[1::4]), dict(classes[3::4])


def _task(backbone: str) -> Json:
    training, validation, test = plankton()
    untrained = open_model(None, backbone)
    table = load_features(test, untrained.embedder())
    before = _figures(untrained, table)
    found: Json = {"Untrained": {name: mean_and_interval(x) for name, x in before.items()}}
    for index, (title, settings) in enumerate(_VARIANTS.items()):
        run = f"adaptation/{backbone}-{index}"
        model, history = common.trained(run, training, validation, backbone=backbone, **settings)
        changes = {name: x - before[name] for name, x in _figures(model, table).items()}
        found[title] = {name: mean_and_interval(x) for name, x in changes.items()}
        found[title]["kept_step"] = history.best[0]
    return found


def adaptation() -> Json:
    return {"tasks": {"plankton": _task(DEFAULT_BACKBONE)}}


if __name__ == "__main__":
    common.main({"adaptation": adaptation})
