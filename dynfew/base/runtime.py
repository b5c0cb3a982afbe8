"""The one place that imports TensorFlow, so that it always starts quietly, and finds its GPU."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path

from dynfew.errors import log, muted_stderr

__all__ = ["describe_devices", "fast_dtype", "full_precision", "has_gpu", "tf", "tracing"]

# Tracing touches TensorFlow's global state, so threads take turns.
tracing = threading.RLock()
_settings_before: list[bool] = []


def _pip_libraries(pattern: str) -> list[Path]:
    nvidia = importlib.util.find_spec("nvidia")
    folders = (nvidia and nvidia.submodule_search_locations) or ()
    return [path for folder in folders for path in Path(folder).glob(pattern)]


def _cpu_flags() -> set[str]:
    cpu = Path("/proc/cpuinfo")
    return {*cpu.read_text().split()} if cpu.exists() else set()


# TensorFlow 2.21 leaves pip's cusolver out of its search path, and then registers no GPU. It does
# find a library that is already loaded.
_CUSOLVER = _pip_libraries("cusolver/lib/libcusolver.so.11")
for _library in _CUSOLVER:
    with contextlib.suppress(OSError):
        ctypes.CDLL(str(_library), ctypes.RTLD_GLOBAL)
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
# Matrix products go to cuBLAS. XLA would first compile and time many kernels of its own for each.
if shutil.which("nvidia-smi") and "triton_gemm" not in (_XLA := os.environ.get("XLA_FLAGS", "")):
    os.environ["XLA_FLAGS"] = f"{_XLA} --xla_gpu_enable_triton_gemm=false".strip()
# TensorFlow turns oneDNN on by itself only for AVX-512, but it pays with AVX2 too.
if "avx2" in _cpu_flags():
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# Importing TensorFlow imports Keras, whose models must be TensorFlow's to be traced. Programs
# that this one starts keep the user's own choice.
_BACKEND = os.environ.get("KERAS_BACKEND")
os.environ["KERAS_BACKEND"] = "tensorflow"
with muted_stderr:
    import tensorflow as tf
if _BACKEND:
    os.environ["KERAS_BACKEND"] = _BACKEND


@functools.cache
def describe_devices() -> str:
    """TensorFlow's own warning is muted, so this gives it where a GPU was expected."""
    gpus = tf.config.get_visible_devices("GPU")
    if _CUSOLVER and not gpus and "CUDA_VISIBLE_DEVICES" not in os.environ:
        log.warning("CUDA is installed, but no GPU can be used: TF_CPP_MIN_LOG_LEVEL=0 shows why")
    details = (tf.config.experimental.get_device_details(gpu) for gpu in gpus)
    return ", ".join(f"GPU ({each.get('device_name', 'unnamed')})" for each in details) or "CPU"


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Recent GPUs round float32 products to TF32 unless told not to.

    The setting is the whole process's, so the last thread to leave restores it.
    """
    with tracing:
        _settings_before.append(tf.config.experimental.tensor_float_32_execution_enabled())
        tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        with tracing:
            tf.config.experimental.enable_tensor_float_32_execution(_settings_before.pop())


def fast_dtype() -> tf.DType:
    """bfloat16 on a device that multiplies it in hardware, otherwise float32."""
    if gpus := tf.config.get_visible_devices("GPU"):
        details = map(tf.config.experimental.get_device_details, gpus)
        usable = all(each.get("compute_capability", (0, 0)) >= (8, 0) for each in details)
    else:
        usable = (
            os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
            and "ONEDNN_MAX_CPU_ISA" not in os.environ
            and "avx512_bf16" in _cpu_flags()
        )
    return tf.bfloat16 if usable else tf.float32
