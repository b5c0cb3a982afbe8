"""A gallery as one LiteRT file, for devices: from pixels to scores and a verdict."""

from pathlib import Path

import numpy as np

from dynfew.backbones.runners.conversion import for_8_bits, to_litert
from dynfew.backbones.runners.lite import suits_8_bits
from dynfew.base import disk
from dynfew.base.runtime import tf
from dynfew.errors import DynfewError, muted_stderr
from dynfew.images import reading
from dynfew.model.classifier import Classifier
from dynfew.model.model import Model
from dynfew.serving.export.litert_metadata import with_metadata
from dynfew.serving.export.warmup import sample_image

_MAGIC = b"TFL3"  # at offset 4
# 8 bits move the probability of an answer that is in doubt.
_TOLERANCE = 0.15


def export_litert(source: Model, classifier: Classifier, path: Path, sample: bytes | None) -> Path:
    """Checks the file on the image `sample` before it takes the place of an earlier one."""
    if path.exists() and path.read_bytes()[4:8] != _MAGIC:
        raise DynfewError(f"{path} is not a LiteRT file: choose another name")
    sample = sample or sample_image()
    spec, tiles = source.spec, classifier.head.uses_tiles
    in_8_bits = suits_8_bits(spec)
    backbone = for_8_bits(source.backbone()) if in_8_bits else source.backbone()

    def answer(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        features = backbone.tiled(pixels) if tiles else backbone(pixels, False)
        # Multiplying by a run-time 1 stops the converter from quantising the fit's weights.
        one = tf.minimum(tf.reduce_max(tf.abs(features.vector)) + 2, 1)
        answers = classifier.converted(
            lambda x: x * one if x.size and x.dtype.kind == "f" else tf.constant(x)
        )(features)
        return {
            "scores": answers.probabilities,
            "verdict": tf.cast(answers.verdict[:, None] == [[0, 1, 2]], tf.float32),
            "confidence": answers.confidence[:, None],
            "known_probability": answers.known_probability[:, None],
        } | ({"spot": answers.spot} if answers.spot.shape[1] else {})

    size = spec.image_size * (2 if tiles else 1)
    labels = {"scores": classifier.labels, "verdict": classifier.verdicts}
    outputs = labels | {name: (name,) for name in ("confidence", "known_probability")}
    outputs |= (
        {"spot": ("left", "top", "right", "bottom")} if classifier.kind == "inspection" else {}
    )
    about = f"RGB from 0 to 255: the upright photo, squeezed to {size} × {size} ({spec.resample})"
    model = with_metadata(to_litert(answer, backbone.variables, size, in_8_bits), about, outputs)
    [item] = source.embedder(True, tiles)([sample], cached=False)
    assert item.features is not None
    expected = classifier(item.features.take(None))
    found = _run(model, reading.pixels(reading.decode(sample), size, spec.resample))
    errors = (
        found["scores"].max() - expected.probabilities.max(),
        found["known_probability"].item() - expected.known_probability.item(),
    )
    if not np.abs(errors).max() <= _TOLERANCE:
        raise DynfewError("not written: the LiteRT model disagrees with the gallery")
    with disk.replacing(path) as file:
        file.write(model)
    return path


def _run(model: bytes, pixels: np.ndarray) -> dict[str, np.ndarray]:
    from ai_edge_litert.interpreter import Interpreter

    with muted_stderr:
        return dict(Interpreter(model_content=model).get_signature_runner()(pixels=pixels[None]))
