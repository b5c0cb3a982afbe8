"""Draws a heat map over its image."""

import numpy as np
from PIL import Image

from dynfew.data import images

_TINT = np.array([255, 60, 0])


def overlay(picture: bytes, heat_map: np.ndarray, side: int) -> bytes:
    """A JPEG that fits a square. Hot places are tinted, and the rest turns pale and grey."""
    image = images.decode(picture)
    size = [max(1, round(each * side / max(image.size))) for each in image.size]
    image = image.resize((size[0], size[1]))
    smooth = Image.fromarray(heat_map.astype(np.float32)).resize(
        image.size, Image.Resampling.BICUBIC
    )
    weight = 0.7 * np.asarray(smooth).clip(0, 1)[..., None] ** 1.5
    grey = 60 + 0.75 * np.asarray(image.convert("L"))[..., None]
    return images.jpeg(Image.fromarray(((1 - weight) * grey + weight * _TINT).astype(np.uint8)), 85)
