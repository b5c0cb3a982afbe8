"""Whether episodic training of SigLIP 2's last blocks, or of their layer norms, beats whitening.

usage: python -m experiments.fine_tuning
"""

import dataclasses
from collections.abc import Callable

import keras
import numpy as np

from dynfew.backbones.networks.transformer import Blocks, by_head, standardise
from dynfew.backbones.networks.vit import ViT
from dynfew.base.runtime import fast_dtype, tf
from dynfew.base.storage import Arrays, Json
from dynfew.base.streams import chunks
from dynfew.model.opening import open_model
from dynfew.settings import DEFAULT_BACKBONE
from dynfew.sources.folders import ImageSet
from dynfew.training.adaptation import whitened
from dynfew.training.batcher import Batcher
from dynfew.training.evaluation.benchmark import mean_and_interval
from dynfew.training.examples import Examples, load_features, load_pixels
from dynfew.training.losses import prototype_loss
from experiments import common, sets
from experiments.adaptation import plankton

Weights = Callable[[], dict[str, tf.Tensor]]

# The patches come from before these parts, and so stay as they are.
_TUNED = "10", "11", "pool"
_STEPS, _VALIDATE_EVERY, _SCALE = 50, 25, 30.0


def _last_blocks(weights: Arrays) -> tuple[Weights, list[tf.Variable], float]:
    """The weights as they are now, the variables behind them, and Adam's rate."""
    variables = {name: tf.Variable(weight) for name, weight in weights.items()}
    return lambda: variables, [*variables.values()], 3e-5


def _layer_norms(weights: Arrays) -> tuple[Weights, list[tf.Variable], float]:
    """The norms' gains and shifts are folded into the layers after them, so new ones are added."""
    layers = ("query.kernel", "key.kernel", "value.kernel", "expand.kernel")
    names = [name.removesuffix(".kernel") for name in weights if name.endswith(layers)]
    changes = tf.Variable(tf.zeros([len(names), 2, len(weights[f"{names[0]}.kernel"])]))

    def now() -> dict[str, tf.Tensor]:
        found = {name: tf.constant(weight) for name, weight in weights.items()}
        for name, (gain, shift) in zip(names, map(tf.unstack, tf.unstack(changes)), strict=True):
            found[f"{name}.bias"] += (shift[None] @ found[f"{name}.kernel"])[0]
            found[f"{name}.kernel"] *= 1 + gain[:, None]
        return found

    return now, [changes], 5e-3


def _tokens(backbone: ViT, classes: ImageSet) -> np.ndarray:
    """[N, L, width], as the tuned blocks get them."""
    spec, length = backbone.spec, backbone.weights["position"].shape[0]

    @tf.function(autograph=False)
    def first_blocks(pixels: tf.Tensor) -> tf.Tensor:
        x = tf.cast(pixels, tf.float32) * list(spec.scale) + list(spec.offset)
        x = backbone.embed(tf.cast(x, fast_dtype()), length)
        for index in range(int(_TUNED[0])):
            x = Blocks(backbone.weights, True)(x, length, str(index))
        return tf.cast(tf.reshape(x, [-1, length, x.shape[1]]), tf.float32)

    pixels = load_pixels(classes, spec.image_size, spec.resample).rows
    return np.concat([first_blocks(np.array(some)) for some in chunks(pixels, 10)])


def _vectors(weights: Weights, tokens: tf.Tensor) -> tf.Tensor:
    """The rest of `ViT.forward`: [B, L, width] to [B, width]."""
    blocks, (_, length, width) = Blocks(weights(), True), tokens.shape
    x = tf.cast(tf.reshape(tokens, [-1, width]), fast_dtype())
    for name in _TUNED[:-1]:
        x = blocks(x, length, name)
    probe = by_head(tf.cast(blocks.weights["pool.probe"], x.dtype), 1)
    x = blocks.attend(probe, standardise(x), length, "pool")
    return tf.cast(x + blocks.mlp(x, "pool"), tf.float32)


def fine_tuning() -> Json:
    """Changes in a gallery's accuracy on the test classes, from the step that validates best."""
    model, splits = open_model(None, DEFAULT_BACKBONE), plankton()
    backbone, inputs = model.backbone(), model.fit_inputs
    assert isinstance(backbone, ViT)
    tables = [load_features(classes, model.embedder()) for classes in splits]
    tokens = [_tokens(backbone, classes) for classes in splits]
    start = {k: v.numpy() for k, v in backbone.weights.items() if k.split(".")[0] in _TUNED}
    batcher = Batcher(tables[0], [2], 10, 2)

    def accuracies(table: Examples, training: Examples | None) -> np.ndarray:
        """For each episode. The `training` classes give a whitening."""
        verifier = inputs.verifier
        if training:
            verifier = verifier._replace(similarity=whitened(verifier.similarity, training, True))
        given = dataclasses.replace(inputs, verifier=verifier)
        return np.array([each.accuracy(given) for each in sets.episodes(table, 14, 5, 40, seed=0)])

    def tuned(weights: Weights, variables: list[tf.Variable], rate: float) -> Json:
        optimizer = keras.optimizers.Adam(rate)
        vectors = tf.function(lambda x: _vectors(weights, x), autograph=False)

        @tf.function(autograph=False)
        def step(rows: tf.Tensor, target: tf.Tensor) -> None:
            with tf.GradientTape() as tape:
                support, query = tf.split(vectors(rows)[None], 2, 1)
                loss = prototype_loss(tf.reshape(support, [1, 10, 2, -1]), query, target, _SCALE)
            optimizer.apply(tape.gradient(loss, variables), variables)

        found = []
        for number in range(1, _STEPS + 1):
            _, support, query, target = batcher.indices(number)
            step(tokens[0][np.append(support, query)], target)
            if number % _VALIDATE_EVERY == 0:
                rows = (np.concat([vectors(np.array(x)) for x in chunks(t, 40)]) for t in tokens)
                training, validation, test = (
                    dataclasses.replace(table, rows=x)
                    for table, x in zip(tables, rows, strict=True)
                )
                for name, whitening in (("alone", None), ("whitened", training)):
                    score = accuracies(validation, whitening).mean()
                    found.append((score, number, name, accuracies(test, whitening)))
        _, number, name, test_accuracies = max(found, key=lambda each: each[0])
        return {"change": mean_and_interval(test_accuracies - before), "kept": [number, name]}

    before = accuracies(tables[2], None)
    return {
        "whitening": mean_and_interval(accuracies(tables[2], tables[0]) - before),
        "last_blocks": tuned(*_last_blocks(start)),
        "layer_norms": tuned(*_layer_norms(start)),
    }


if __name__ == "__main__":
    common.main({"fine_tuning": fine_tuning})
