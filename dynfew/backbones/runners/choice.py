"""The one place that decides how a backbone runs."""

import contextlib
import ctypes.util
import importlib.util
import os
import shutil
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dynfew.backbones.runners import lite
from dynfew.backbones.runners.interpreters import Interpreters
from dynfew.backbones.spec import BackboneSpec
from dynfew.errors import log
from dynfew.features import Features

if TYPE_CHECKING:
    from dynfew.backbones.networks.base import Backbone

# With fewer images than this, starting TensorFlow and a GPU takes longer than it saves.
WORTH_A_GPU = 500
# Small enough for activations to stay in a CPU's cache.
_PIXELS_PER_BATCH = 8 * 224 * 224


class Runner(NamedTuple):
    run: Callable[[np.ndarray], Features]  # from pixels [B, S, S, 3]
    batch: int
    precision: str

    @classmethod
    def in_8_bits(cls, converted: bytes, tiles: bool, cores: int | None = None) -> "Runner":
        interpreters = Interpreters(converted, tiles, cores)
        return cls(interpreters, interpreters.batch, "int8")


def choose_runner(
    spec: BackboneSpec, load: Callable[[], "Backbone"], exact: bool, tiles: bool, many: bool = False
) -> Runner:
    """LiteRT in 8 bits where that applies. It needs neither `load` nor TensorFlow's import."""
    if exact:
        reason = "exact results were asked for"
    elif not lite.suits_8_bits(spec):
        reason = "only the pretrained ViTs stay accurate in 8 bits"
    elif many and has_working_gpu():
        reason = "there is a GPU, and there are many images"
    elif model := lite.converted(spec):
        return Runner.in_8_bits(model, tiles)
    else:
        reason = "it could not be converted"
    log.debug(f"the backbone runs in TensorFlow, because {reason}")
    return _in_tensorflow(load(), exact, tiles)


def has_working_gpu() -> bool:
    """TensorFlow is asked only where there is a driver, and the libraries that it would need."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or sys.platform != "linux" or not shutil.which("nvidia-smi"):
        return False
    from_pip = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.cudnn")
    if not (from_pip or ctypes.util.find_library("cudnn")):
        return False
    from dynfew.base.runtime import tf

    return bool(tf.config.list_physical_devices("GPU"))


def _in_tensorflow(backbone: "Backbone", exact: bool, tiles: bool) -> Runner:
    from dynfew.base.runtime import fast_dtype, full_precision, tf

    size = backbone.spec.image_size * (2 if tiles else 1)
    dtype = fast_dtype() if backbone.has_fast_path and not exact else tf.float32
    traced = tf.function(
        lambda x: backbone.tiled(x, dtype) if tiles else backbone(x, False, dtype), autograph=False
    ).get_concrete_function(tf.TensorSpec([None, size, size, 3], tf.uint8))

    def run(pixels: np.ndarray) -> Features:
        with full_precision() if exact else contextlib.nullcontext():
            return Features(*(part.numpy() for part in traced(tf.constant(pixels))))

    return Runner(run, max(1, _PIXELS_PER_BATCH // size**2), "exact" if exact else dtype.name)
