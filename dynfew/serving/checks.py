"""Compares a reloaded export with the live network, behind Pillow's decoding."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dynfew.data import images
from dynfew.errors import DynfewError
from dynfew.runtime import tf
from dynfew.serving.signatures import Outputs, Servable
from dynfew.serving.warmup import sample_image
from dynfew.storage import Arrays

_TOLERANCE = 0.02


def check(servable: Servable, signatures: Mapping[str, Any], requests: dict[str, Arrays]) -> None:
    """Runs every signature on its sample request, with random features in place of constants."""
    backbone, rng = servable.network.backbone, np.random.default_rng(0)
    pixels = images.pixels(images.decode(sample_image()), backbone.spec.image_size)
    features = backbone(pixels[None], training=False)
    for name, request in requests.items():
        inputs = {
            key: tf.constant(rng.normal(size=x.shape).astype(x.dtype) if x.dtype.kind == "f" else x)
            for key, x in request.items()
        }
        found = signatures[name](**inputs)
        for key, value in _expected(servable, name, inputs, features).items():
            if not np.abs(found[key] - value).max() <= _TOLERANCE * max(1, np.abs(value).max()):
                raise DynfewError(
                    f"not published: the export's {name} disagrees with the live model on {key}"
                )


def _expected(servable: Servable, name: str, inputs: Outputs, features: tf.Tensor) -> Outputs:
    """`features` [1, d] are those of the sample image."""

    def compare(support: tf.Tensor, query: tf.Tensor) -> Outputs:
        return {"probability": tf.sigmoid(servable.logits(support, tf.shape(support)[1:2], query))}

    if name.startswith("shot_"):
        return compare(inputs["support"], inputs["query"])
    if name == "embed":
        return {"features": features}
    if servable.classifier is None:
        return compare(tf.stack([features, features], 1), features)
    answers = servable.classifier(features)
    if name == "verify":
        return {"match_probability": answers["match_probabilities"][:, 0]}
    return {
        "probability": tf.reduce_max(answers["probabilities"], 1),
        "known_probability": answers["known_probability"],
    }
