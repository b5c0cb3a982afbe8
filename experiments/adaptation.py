"""What each stage of `dynfew train` adds for classes that it never saw.

usage: python -m experiments.adaptation [adaptation] [unfrozen]
"""

from collections.abc import Sequence

import numpy as np

from dynfew.base.storage import Json
from dynfew.images.reading import File
from dynfew.model.domain_photos import chosen, domain_of
from dynfew.model.model import Model
from dynfew.model.opening import open_model
from dynfew.settings import DEFAULT_BACKBONE, DEFAULT_SHOTS
from dynfew.sources.folders import ImageSet, read_classes
from dynfew.training.evaluation.benchmark import mean_and_interval
from dynfew.training.evaluation.episodes import accuracies, verifier_scorer
from dynfew.training.examples import load_features
from experiments import common, sets

_FROZEN: dict[str, Json] = {
    "Domain whitening": {"steps": 1},
    "and gradient steps (the default)": {},
}
# The default 1,500 steps of 20 ways would take half a day on two cores.
_UNFROZEN: dict[str, Json] = {
    "Domain whitening": {"steps": 1},
    "`--nofreeze_backbone`": {"freeze_backbone": False, "ways": 5, "steps": 80},
}


def _figures(model: Model, test: ImageSet, domain: Sequence[File]) -> dict[str, np.ndarray]:
    """For each episode: of a gallery, and of an export's yes/no answers at 1 to 5 examples."""
    table = load_features(test, model.embedder())
    verifier, photos = model.fit_inputs.verifier, chosen(model, domain, None)
    scorer = verifier_scorer(verifier, domain_of(model, verifier.similarity, photos))
    episodes = sets.episodes(table, 14, 5, 40, seed=0)
    return {
        "gallery": np.array([episode.accuracy(model.fit_inputs) for episode in episodes]),
        "one_way": np.concat([accuracies(scorer, table, 1, n, 2, 400, 0) for n in DEFAULT_SHOTS]),
    }


def plankton() -> tuple[ImageSet, ImageSet, ImageSet]:
    """The one hard set with enough classes. Of every four, two train, one validates, one tests."""
    classes = [(k, v[:20]) for k, v in read_classes(common.data_root() / "plankton").items()]
    return dict(classes[::2]), dict(classes[1::4]), dict(classes[3::4])


def _task(backbone: str, variants: dict[str, Json]) -> Json:
    training, validation, test = plankton()
    untrained = open_model(None, backbone)
    domain = [photos[0] for photos in training.values()]
    before = _figures(untrained, test, domain)
    found: Json = {"Untrained": {name: mean_and_interval(x) for name, x in before.items()}}
    for index, (title, settings) in enumerate(variants.items()):
        run = f"adaptation/{backbone}-{index}"
        model, history = common.trained(run, training, validation, backbone=backbone, **settings)
        changes = {name: x - before[name] for name, x in _figures(model, test, domain).items()}
        found[title] = {name: mean_and_interval(x) for name, x in changes.items()}
        found[title]["kept_step"] = history.best[0]
    return found


def adaptation() -> Json:
    return {"tasks": {"plankton": _task(DEFAULT_BACKBONE, _FROZEN)}}


def unfrozen() -> Json:
    return {"tasks": {"plankton": _task("dinov2_small", _UNFROZEN)}}


if __name__ == "__main__":
    common.main({"adaptation": adaptation, "unfrozen": unfrozen})
