"""Compares a reloaded export with the live network, behind Pillow's decoding."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dynfew.backbones.embedder import Embedder
from dynfew.base.runtime import tf
from dynfew.base.storage import Arrays
from dynfew.errors import DynfewError
from dynfew.features import Array, Features
from dynfew.serving.export.signatures import Servable
from dynfew.serving.export.warmup import sample_image

_TOLERANCE = 0.02


@contextlib.contextmanager
def _unoptimised() -> Iterator[None]:
    """Each graph runs once, and optimising them all would take a third of an export's time."""
    before = tf.config.optimizer.get_experimental_options()
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options(before)


@_unoptimised()
def check(
    servable: Servable,
    live: Mapping[str, Any],
    loaded: Mapping[str, Any],
    requests: dict[str, Arrays],
) -> None:
    """Runs every signature on its sample request."""
    as_predicted = _as_predicted(servable)
    for name, request in requests.items():
        inputs = {key: tf.constant(x) for key, x in request.items()}
        found = loaded[name](**inputs)
        if (expected := as_predicted.get(name)) is None:
            specs = tf.nest.flatten(live[name].structured_input_signature)
            expected = {"probability": live[name](*(inputs[s.name] for s in specs))["probability"]}
        for key, value in expected.items():
            if not np.abs(found[key] - value).max() <= _TOLERANCE * max(1, np.abs(value).max()):
                raise DynfewError(
                    f"not published: the export's {name} disagrees with the live model on {key}"
                )


def _as_predicted(servable: Servable) -> dict[str, dict[str, Array]]:
    """What `predict --exact` makes of the sample image, by signature."""

    def embedded(tiles: bool) -> Features:
        embedder = Embedder(servable.backbone, exact=True, tiles=tiles)
        [item] = embedder([sample_image()], cached=False)
        assert item.features is not None
        return item.features.take(None)

    features, gallery = embedded(tiles=False), servable.classifier
    found = {
        "embed": {"features": features.vector},
        "embed_patches": {"features": features.vector, "patches": features.patches},
    }
    if gallery is not None:
        answers = gallery(embedded(gallery.head.uses_tiles), np.zeros(1, int))
        found["verify"] = {"match_probability": answers.match_probability}
        found["serving_default"] = {
            "probability": answers.probabilities.max(1),
            "known_probability": answers.known_probability,
            "confidence": answers.confidence,
        }
    return found
