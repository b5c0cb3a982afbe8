"""For small defects, an image is seen whole and then quarter by quarter, at twice the size."""

from dynfew.base.arrays import namespace
from dynfew.features import Array, Features

VIEWS = 5


def views(pixels: Array) -> Array:
    """[B, 2S, 2S, 3] to float32 [B · 5, S, S, 3]."""
    xp, size = namespace(pixels), pixels.shape[1] // 2
    pixels, halves = xp.astype(pixels, xp.float32), (slice(size), slice(size, None))
    whole = sum(pixels[:, down::2, across::2] for down in (0, 1) for across in (0, 1)) / 4
    quarters = [pixels[:, down, across] for down in halves for across in halves]
    return xp.reshape(xp.stack([whole, *quarters], 1), [-1, size, size, 3])


def joined(of_views: Features) -> Features:
    """The whole image's vector [B, d], and the patches [B, 5n, k] of all views."""
    vector, patches, _ = of_views
    shape = [-1, VIEWS * patches.shape[1], patches.shape[2]]
    return Features(vector[::VIEWS], namespace(patches).reshape(patches, shape))
