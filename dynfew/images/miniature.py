"""An image in a few pixels. It keeps the colours and the layout, which a backbone plays down."""

import numpy as np

from dynfew.base.arrays import namespace
from dynfew.features import Array

SIDE = 28


def miniature(pixels: Array, side: int = SIDE) -> Array:
    """Arrays or tensors [B, S, S, 3] from 0 to 255, averaged down to uint8 [B, side, side, 3]."""
    xp, size = namespace(pixels), pixels.shape[1]
    block = -(-size // side)
    pixels = xp.astype(pixels, xp.float32)
    if size % side:  # Some pixels count twice, so that all blocks are equal.
        places = (2 * np.arange(side * block) + 1) * size // (2 * side * block)
        pixels = xp.take(xp.take(pixels, places, axis=1), places, axis=2)
    rows = xp.sum(xp.reshape(pixels, [-1, block, side * block * 3]), 1)
    sums = xp.sum(xp.reshape(rows, [-1, block, 3]), 1)
    return xp.reshape(xp.astype(sums / block**2 + 0.5, xp.uint8), [-1, side, side, 3])
