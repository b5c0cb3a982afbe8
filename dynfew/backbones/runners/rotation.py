"""Turns a ViT's activations, so that they survive rounding to 8 bits. The function stays the same.

A few of a ViT's channels are far larger than the rest, and one scale for a token leaves the rest
no levels. A rotation spreads them over all channels (Ashkboos et al. 2024).
"""

import numpy as np

from dynfew.backbones.networks.transformer import HEAD_WIDTH
from dynfew.base.storage import Arrays

_READERS = ("query.kernel", "key.kernel", "value.kernel", "expand.kernel")
_WRITERS = ("mix.kernel", "mix.bias", "reduce.kernel", "reduce.bias", "patch", "position", "token")


def rotated(weights: Arrays) -> Arrays:
    """With `rotation` added, by which `ViT` turns its outputs back."""
    width, rng = weights["patch"].shape[-1], np.random.default_rng(0)
    stream = _keeping_the_mean(width, rng)
    heads = np.kron(
        np.eye(width // HEAD_WIDTH, dtype=np.float32), _keeping_the_mean(HEAD_WIDTH, rng)
    )
    turned = {"rotation": stream}
    for name, weight in weights.items():
        weight = stream.T @ weight if name.endswith(_READERS) else weight
        weight = weight @ stream if name.endswith(_WRITERS) else weight
        # Attention only averages values, so each head's can be turned too.
        weight = weight @ heads if name.endswith(("value.kernel", "value.bias")) else weight
        turned[name] = heads.T @ weight if name.endswith("mix.kernel") else weight
    return turned


def _keeping_the_mean(size: int, rng: np.random.Generator) -> np.ndarray:
    """A random rotation [size, size] about the axis of equal channels: it commutes with a norm."""
    starts = (np.column_stack([np.ones(size), rng.normal(size=(size, size - 1))]) for _ in range(2))
    first, second = (np.linalg.qr(start)[0] for start in starts)
    return (first @ second.T).astype(np.float32)
