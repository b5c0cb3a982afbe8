"""Converts concrete functions to LiteRT.

As a program, it converts a backbone for the fast path: `python -m ... PATH STORED_BACKBONE`.
"""

import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from dynfew.backbones.networks.base import Backbone, pooled
from dynfew.backbones.networks.vit import ViT
from dynfew.backbones.runners.lite import write_checked
from dynfew.backbones.runners.rotation import rotated
from dynfew.backbones.weights.registry import restore_backbone
from dynfew.base import storage
from dynfew.base.arrays import unit
from dynfew.base.runtime import tf
from dynfew.errors import muted_stderr


def for_8_bits(backbone: Backbone) -> ViT:
    return ViT(backbone.spec, rotated(storage.under("weights", backbone.get_weights())))


def to_litert(
    function: Callable[[tf.Tensor], dict[str, tf.Tensor]],
    variables: Sequence[tf.Variable],
    size: int,
    in_8_bits: bool,
) -> bytes:
    """Its one signature takes `pixels` [1, size, size, 3].

    `in_8_bits`, constant matrices are stored in int8, and each row that meets one is rounded too.
    """
    root = tf.Module()
    root.weights = [*variables]
    traced = tf.function(
        function, [tf.TensorSpec([1, size, size, 3], tf.uint8, "pixels")], autograph=False
    )
    with tempfile.TemporaryDirectory() as folder, muted_stderr:
        tf.saved_model.save(root, folder, traced)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if in_8_bits else []
        return bytes(converter.convert())


def main(path: str, stored: str) -> None:
    backbone = for_8_bits(restore_backbone(*storage.unpack(Path(stored))))

    def features(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        vector, patches, _ = backbone.unpooled(pixels, False, tf.float32)
        return {"vector": vector, "patches": unit(pooled(patches)), "fine": unit(patches)}

    size = backbone.spec.image_size
    write_checked(Path(path), to_litert(features, backbone.variables, size, in_8_bits=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
