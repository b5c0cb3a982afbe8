"""ResNet-50 (He et al. 2015) in plain TensorFlow ops, over KerasHub's weights."""

from typing import Any

import numpy as np

from dynfew.backbones.networks.base import Backbone, Maps
from dynfew.backbones.spec import BackboneSpec
from dynfew.backbones.weights.catalogue import RECORDS
from dynfew.base.runtime import tf
from dynfew.base.storage import Arrays

_BLOCKS = [3, 4, 6, 3]


class ResNet50(Backbone):
    """Batch norm is folded into the convolutions."""

    has_fast_path = True

    def __init__(self, spec: BackboneSpec, weights: Arrays) -> None:
        super().__init__(spec)
        self.weights = {name: tf.Variable(weight) for name, weight in weights.items()}

    def forward(self, x: tf.Tensor, training: bool) -> Maps:
        x = tf.nn.relu(self._conv(x, "conv1", 2))
        x = tf.nn.max_pool2d(tf.pad(x, _margin(1)), 3, 2, "VALID")
        for stack, blocks in enumerate(_BLOCKS):
            if stack == RECORDS["resnet50"].patch_layer:
                local = x
            for block in range(blocks):
                name = f"stack{stack}_block{block}"
                stride = 2 if stack and not block else 1
                y = tf.nn.relu(self._conv(x, f"{name}_1", 1))
                y = tf.nn.relu(self._conv(y, f"{name}_2", stride))
                shortcut = x if block else self._conv(x, f"{name}_0", stride)
                x = tf.nn.relu(self._conv(y, f"{name}_3", 1) + shortcut)
        return Maps(x, local)

    def _conv(self, x: tf.Tensor, name: str, stride: int) -> tf.Tensor:
        kernel = tf.cast(self.weights[f"{name}.kernel"], x.dtype)
        # With a stride, "SAME" pads one side only, and the weights were trained with both.
        if stride > 1 and kernel.shape[0] > 1:
            y = tf.nn.conv2d(tf.pad(x, _margin(kernel.shape[0] // 2)), kernel, stride, "VALID")
        else:
            y = tf.nn.conv2d(x, kernel, stride, "SAME")
        return tf.nn.bias_add(y, tf.cast(self.weights[f"{name}.bias"], x.dtype))


def _margin(size: int) -> list[list[int]]:
    return [[0, 0], [size, size], [size, size], [0, 0]]


def fits(config: dict[str, Any]) -> bool:
    """Whether a KerasHub ResNet has the architecture written here."""
    return (
        config["block_type"] == "bottleneck_block"
        and not config["use_pre_activation"]
        and list(config["input_conv_kernel_sizes"]) == [7]
        and list(config["stackwise_num_blocks"]) == _BLOCKS
        and list(config["stackwise_num_strides"]) == [1, 2, 2, 2]
    )


def convert(source: Arrays) -> Arrays:
    weights = {}
    for path, kernel in source.items():
        if path.endswith("_conv/kernel"):
            name = path.removesuffix("_conv/kernel")
            gain = source[f"{name}_bn/gamma"] / np.sqrt(source[f"{name}_bn/moving_variance"] + 1e-5)
            weights[f"{name}.kernel"] = kernel * gain
            weights[f"{name}.bias"] = (
                source[f"{name}_bn/beta"] - source[f"{name}_bn/moving_mean"] * gain
            )
    return weights
