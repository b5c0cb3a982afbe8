"""Brings boxes to the pixels of the upright photo, and stops where they cannot be meant so."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dynfew.errors import log
from dynfew.images import decoding, reading
from dynfew.images.reading import Box

Size = tuple[float, float]

# The EXIF orientations in which the stored x and y change places, and in which each then runs back.
_SWAPS, _REVERSES_X, _REVERSES_Y = (5, 6, 7, 8), (6, 7), (7, 8)
# A drawn box may leave its photo by this share of the photo.
_SLIP = 0.02


def upright_boxes(
    files: Sequence[Path], given: Sequence[tuple[Box | None, Size | None]]
) -> list[Box | None]:
    """Each box comes with its photo's size as the tool saw it, if that is known."""
    header, boxes, outside, turned = functools.cache(size_and_turn), [], 0, set()
    for file, (box, seen) in zip(files, given, strict=True):
        if box and (found := header(file)):
            size, orientation = found
            if seen and all(seen):
                box = _in_photo(box, seen, size, orientation, file)
            elif 1 < orientation <= 8:
                turned.add(file)
            outside += np.abs(as_shares(box, size) - 0.5).max() > 0.5 + _SLIP
        boxes.append(box)
    if outside:  # A few may, being partly in view.
        advice = (
            f"{outside} of its {sum(map(bool, boxes))} boxes overhang their photos. If x and y are "
            "centres, call them cx and cy. If the boxes were drawn at another size, give that as "
            "image_width and image_height"
        )
        if outside > max(1, sum(map(bool, boxes)) / 2):
            raise ValueError(advice)
        log.warning(advice)
    if turned:
        log.warning(
            f"{len(turned)} photo(s) are turned by their EXIF orientation, and their boxes are "
            "taken as upright. Some older tools drew them before the turn: check a few"
        )
    return boxes


def as_shares(box: Box, size: Size) -> np.ndarray:
    return np.divide(box, 1 if max(box) < 2 else size * 2)


def size_and_turn(file: Path) -> tuple[Size, int] | None:
    """The upright size and the orientation. A file that cannot be read is reported later."""
    try:
        return decoding.upright_size(reading.encoded(file))
    except reading.UnreadableImageError:
        return None


def _in_photo(box: Box, seen: Size, size: Size, orientation: int, file: Path) -> Box:
    is_shares = max(box) < 2
    corners = as_shares(box, seen).reshape(2, 2)
    if _has_shape(seen, size):
        if is_shares or seen == size:
            return box
    elif orientation in _SWAPS and _has_shape(seen[::-1], size):  # The tool ignored the turn.
        reversed_axes = orientation in _REVERSES_X, orientation in _REVERSES_Y
        corners = np.sort(np.where(reversed_axes, 1 - corners[:, ::-1], corners[:, ::-1]), 0)
    elif not (is_shares and (seen[0] > seen[1]) == (size[0] > size[1])):
        raise ValueError(
            f"its box for {file.name} was drawn on {seen[0]:g}×{seen[1]:g} pixels, and that photo "
            f"is {size[0]}×{size[1]}: it has been turned, cropped or stretched since"
        )
    left, top, right, bottom = (corners * size).round(2).ravel().tolist()
    return left, top, right, bottom


def _has_shape(a: Size, b: Size) -> bool:
    return math.isclose(a[0] * b[1], a[1] * b[0], rel_tol=0.02)
