"""The one place that decides how a backbone runs."""

import ctypes.util
import functools
import importlib.util
import os
import shutil
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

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


class Runner(Protocol):
    batch: int
    precision: str
    on_gpu: bool

    def __call__(self, pixels: np.ndarray) -> Features:
        """Of pixels [B, S, S, 3]. Threads may share it."""


def choose_runner(
    spec: BackboneSpec, load: Callable[[], "Backbone"], exact: bool, tiles: bool, count: int
) -> Runner:
    """LiteRT in 8 bits where that applies. It needs neither `load` nor TensorFlow's import."""
    if exact:
        reason = "exact results were asked for"
    elif not lite.suits_8_bits(spec):
        reason = "only the pretrained ViTs stay accurate in 8 bits"
    elif count >= WORTH_A_GPU and has_working_gpu():
        reason = "there is a GPU, and there are many images"
    elif model := lite.converted(spec, load):
        return Interpreters(model, tiles)
    else:
        reason = "it could not be converted"
    log.debug(f"the backbone runs in TensorFlow, because {reason}")
    from dynfew.backbones.runners.graphs import Graphs

    return Graphs(load(), exact, tiles)


@functools.cache
def has_working_gpu() -> bool:
    """TensorFlow is asked only where there is a driver, and the libraries that it would need."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or sys.platform != "linux" or not shutil.which("nvidia-smi"):
        return False
    from_pip = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.cudnn")
    if not (from_pip or ctypes.util.find_library("cudnn")):
        return False
    from dynfew.base.runtime import has_gpu

    return has_gpu()
