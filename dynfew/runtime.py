"""The one place that imports TensorFlow, so that it always starts quietly."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path

__all__ = ["fast_dtype", "tf"]


@contextlib.contextmanager
def _muted_stderr() -> Iterator[None]:
    """TensorFlow's first lines come from C++, before it reads its own log level."""
    original = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
with _muted_stderr():
    import tensorflow as tf


@functools.cache
def fast_dtype() -> tf.DType:
    """bfloat16 on a CPU that multiplies it in hardware, otherwise float32."""
    cpu = Path("/proc/cpuinfo")
    usable = (
        not tf.config.list_physical_devices("GPU")
        and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
        and "ONEDNN_MAX_CPU_ISA" not in os.environ
        and cpu.exists()
        and "avx512_bf16" in cpu.read_text()
    )
    return tf.bfloat16 if usable else tf.float32
