"""DINOv2 (Oquab et al. 2023) in plain TensorFlow ops, over KerasHub's weights."""

from typing import Any

import numpy as np

from dynfew.backbones.base import Backbone, BackboneSpec
from dynfew.runtime import tf
from dynfew.storage import Arrays

_HEAD_WIDTH = 64


class Dinov2(Backbone):
    """Gives the class token after the final layer norm."""

    has_fast_path = True

    def __init__(self, spec: BackboneSpec, weights: Arrays) -> None:
        super().__init__(spec)
        self.weights = {name: tf.Variable(weight) for name, weight in weights.items()}
        self._depth = sum(name.endswith("query.kernel") for name in weights)

    @staticmethod
    def fits(config: dict[str, Any]) -> bool:
        """Whether a KerasHub DINOv2 has the plain architecture written here."""
        return bool(
            not config["num_register_tokens"]
            and not config["use_swiglu_ffn"]
            and config["hidden_dim"] == config["num_heads"] * _HEAD_WIDTH
        )

    @staticmethod
    def convert(source: Arrays) -> Arrays:
        """KerasHub's weights, with every constant gain and shift folded into a matrix."""
        position = source["embeddings/interpolated_position_embeddings"][0]
        patch = "embeddings/patch_embeddings/projection"
        width = position.shape[-1]
        weights = {
            "class_token": source["embeddings/cls_token"][0] + position[:1],
            "position": position[1:] + source[f"{patch}/bias"],
            "patch": source[f"{patch}/kernel"],
            "scale": source["layernorm/gamma"],
            "offset": source["layernorm/beta"],
        }
        for index in range(sum(name.endswith("query/kernel") for name in source)):
            at = f"encoder/layers_{index}"
            for name, layer, norm, gain in (
                ("query", "attention/attention/query", "norm1", _HEAD_WIDTH**-0.5),
                ("key", "attention/attention/key", "norm1", 1),
                ("value", "attention/attention/value", "norm1", 1),
                ("expand", "mlp/fc1", "norm2", 1),
            ):
                kernel = source[f"{at}/{layer}/kernel"].reshape(width, -1) * gain
                bias = source[f"{at}/{layer}/bias"].ravel() * gain
                weights[f"{index}.{name}.kernel"] = source[f"{at}/{norm}/gamma"][:, None] * kernel
                weights[f"{index}.{name}.bias"] = bias + source[f"{at}/{norm}/beta"] @ kernel
            for name, layer, scale in (
                ("mix", "attention/attention/attention_output", "layer_scale1"),
                ("reduce", "mlp/fc2", "layer_scale2"),
            ):
                gains = source[f"{at}/{scale}/lambda1"]
                kernel = source[f"{at}/{layer}/kernel"].reshape(-1, width)
                weights[f"{index}.{name}.kernel"] = kernel * gains
                weights[f"{index}.{name}.bias"] = source[f"{at}/{layer}/bias"] * gains
        return {name: weight.astype(np.float32) for name, weight in weights.items()}

    def forward(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        dtype = x.dtype
        weights = {name: tf.cast(weight, dtype) for name, weight in self.weights.items()}
        patch, _, _, width = weights["patch"].shape
        length = weights["position"].shape[0] + 1
        heads = width // _HEAD_WIDTH

        def dense(rows: tf.Tensor, name: str) -> tf.Tensor:
            return tf.nn.bias_add(rows @ weights[f"{name}.kernel"], weights[f"{name}.bias"])

        def by_head(rows: tf.Tensor, tokens: int) -> tf.Tensor:
            return tf.transpose(tf.reshape(rows, [-1, tokens, heads, _HEAD_WIDTH]), [0, 2, 1, 3])

        x = tf.nn.conv2d(x, weights["patch"], patch, "VALID")
        x = tf.reshape(x, [-1, length - 1, width]) + weights["position"]
        first = tf.broadcast_to(weights["class_token"], [tf.shape(x)[0], 1, width])
        x = tf.reshape(tf.concat([first, x], 1), [-1, width])
        for index in range(self._depth):
            context = asking = _standardise(x)
            tokens = length
            if index == self._depth - 1:  # Only the class token is read after this block.
                x, asking, tokens = x[::length], asking[::length], 1
            query = by_head(dense(asking, f"{index}.query"), tokens)
            key = by_head(dense(context, f"{index}.key"), length)
            value = by_head(dense(context, f"{index}.value"), length)
            attended = tf.nn.softmax(tf.matmul(query, key, transpose_b=True)) @ value
            x += dense(
                tf.reshape(tf.transpose(attended, [0, 2, 1, 3]), [-1, width]), f"{index}.mix"
            )
            hidden = tf.nn.gelu(dense(_standardise(x), f"{index}.expand"))
            x += dense(hidden, f"{index}.reduce")
        x = _standardise(tf.cast(x, tf.float32)) * self.weights["scale"] + self.weights["offset"]
        return x[:, None, None]


def _standardise(x: tf.Tensor) -> tf.Tensor:
    """Layer norm of [rows, width], without gain or shift. The sums need float32."""
    full = tf.cast(x, tf.float32)
    centred = full - tf.reduce_mean(full, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    return tf.cast(centred * tf.math.rsqrt(variance + 1e-6), x.dtype)
