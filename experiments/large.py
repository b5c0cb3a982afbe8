"""Whether SigLIP 2 Large would earn a name of its own, on a part of each hard set.

usage: python -m experiments.large
"""

import dataclasses
import time
from pathlib import Path

import numpy as np

from dynfew.backbones.networks import siglip
from dynfew.backbones.networks.base import PATCH_SIDE, PATCH_WIDTH, Backbone
from dynfew.backbones.networks.vit import ViT
from dynfew.backbones.weights.catalogue import RECORDS
from dynfew.backbones.weights.registry import load_backbone
from dynfew.base.storage import Json
from dynfew.features import Features
from dynfew.model.learner import FitInputs
from dynfew.model.tuning import shipped
from dynfew.settings import DEFAULT_BACKBONE
from dynfew.training.examples import Examples
from experiments import common, sets, similarities

_LARGE = dataclasses.replace(
    RECORDS[DEFAULT_BACKBONE],
    repository="google/siglip2-large-patch16-256",
    revision="787800c8990e6f058423089178e718139608408c",
    source_hash="cc5864747010ad88a793d3228d9ac093",
)
_CLASSES, _EACH = 10, 12


def _figures(title: str, backbone: Backbone) -> Json:
    """Both get the default's share and focus, and a projection from the other six sets."""
    found, start = {}, time.process_time()
    for name in sets.HARD:
        path = Path(common.RUNS.value, "large", f"{title}-{name}.npz")
        classes = {k: v[:_EACH] for k, v in sets.images(name).items() if len(v) >= _EACH}
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            np.savez(path, **sets.embed(backbone, dict([*classes.items()][:_CLASSES]))._asdict())
        found[name] = Features(**np.load(path))
    seconds, tuning = time.process_time() - start, shipped(DEFAULT_BACKBONE)
    inputs, accuracies = FitInputs(tuning.verifier((PATCH_SIDE**2, PATCH_WIDTH)), tuning.priors), {}
    moments = {name: similarities.moments(each.patches) for name, each in found.items()}
    for name, features in found.items():
        projection = similarities.whitening([x for other, x in moments.items() if other != name])
        counts = [_EACH] * (len(features.vector) // _EACH)
        table = Examples.stacked(
            [*map(str, counts)], counts, *sets.projected(features, *projection)[:2]
        )
        accuracies[name] = {
            most: np.mean([x.accuracy(inputs) for x in sets.members_only(table, most)])
            for most in (1, 10)
        }
    megabytes = sum(weight.nbytes for weight in backbone.get_weights().values()) / 1e6
    return {"sets": accuracies, "cpu_seconds": seconds, "megabytes": megabytes}


def large() -> Json:
    backbones = {"Base": load_backbone(DEFAULT_BACKBONE), "Large": ViT(*siglip.load(_LARGE, None))}
    return {"backbones": {title: _figures(title, each) for title, each in backbones.items()}}


if __name__ == "__main__":
    common.main({"large": large})
