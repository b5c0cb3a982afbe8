"""What a graph is being traced for, where the fastest form of an op depends on that."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Literal

from dynfew.base.runtime import tf

# "xla" is one compiled program, and "gpu" a graph of ordinary ops on a GPU.
Target = Literal["any", "gpu", "xla"]
current = contextvars.ContextVar[Target]("target", default="any")


@contextlib.contextmanager
def tracing_for(target: Target) -> Iterator[None]:
    token = current.set(target)
    try:
        yield
    finally:
        current.reset(token)


def fused(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """For a GPU, XLA compiles it once for each shape, however often a network calls it.

    That takes a fraction of the time that the whole network would, and gains nearly as much.
    """
    compiled = tf.function(function, jit_compile=True, autograph=False)
    return functools.wraps(function)(
        lambda *inputs: (compiled if current.get() == "gpu" else function)(*inputs)
    )
