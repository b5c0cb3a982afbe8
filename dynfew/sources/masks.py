"""Tells segmentation masks from the photos that they belong to, by their names and folders."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dynfew.images import reading
from dynfew.images.reading import Box

_WORDS = r"masks?|seg(mentations?)?|gt|ground_?truth|trimaps?"
_AFFIX = re.compile(
    rf"(?i)[_. -]({_WORDS}|gt(fine|coarse)_\w+|(label|anno)(?=\.(png|bmp)))([_-]?\d+)?(?=\.\w+$)"
    rf"|^({_WORDS})[_-]|\.(jpe?g|png|tiff?|bmp)(?=\.png$)"
)
# Where the mask is `1_mask`, the photo may be `1_image`.
_PHOTO_AFFIX = re.compile(
    "(?i)[_. -](image|img|photo|rgb|raw|sat|leftimg8bit)$|^(image|img|photo)[_-]"
)
_FOLDER = re.compile(
    "(?i)masks|ground_?truth|segmentation(s|class|object)|trimaps|gt(fine|coarse)?"
)
# These may be a class, unless a folder of photos lies beside them.
_FOLDER_BESIDE_PHOTOS = re.compile("(?i)mask|seg|labels?|annotations?")


def is_mask_folder(folder: Path) -> bool:
    if _FOLDER_BESIDE_PHOTOS.fullmatch(folder.name):
        return any(re.fullmatch("(?i)(image|img)s?", x.name) for x in folder.parent.iterdir())
    return bool(_FOLDER.fullmatch(folder.name))


def masks_among(files: Sequence[Path], root: Path) -> dict[Path, Path]:
    """Each mask, with its photo. A file without a photo of its name is no mask."""

    @functools.cache
    def holds_masks(folder: Path) -> bool:
        return folder != root and (is_mask_folder(folder) or holds_masks(folder.parent))

    photos: dict[str, list[Path]] = {}
    named = {file for file in files if _AFFIX.search(file.name) or holds_masks(file.parent)}
    for file in (each for each in files if each not in named):
        for stem in {file.stem, _PHOTO_AFFIX.sub("", file.stem)}:
            photos.setdefault(stem, []).append(file)
    found = {}
    for file in sorted(named):
        partners = photos.get(Path(_AFFIX.sub("", file.name)).stem, [])
        if partners := [x for x in partners if holds_masks(file.parent) or x.parent == file.parent]:
            found[file] = max(partners, key=lambda x: len({*x.parent.parts} & {*file.parent.parts}))
    return found


def marked(mask: Path) -> np.ndarray:
    """Booleans [H, W]. A mask may be as faint as 1 on 0."""
    levels = np.asarray(reading.decode(reading.encoded(mask))).max(2)
    return np.asarray(
        levels > (levels.max() // 2 if mask.suffix.lower() in (".jpg", ".jpeg") else 0)
    )


def marked_box(mask: Path) -> Box | None:
    """The bounds of what a mask marks, as shares."""
    rows, columns = np.nonzero(inside := marked(mask))
    if not len(rows):
        return None
    corners = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    left, top, right, bottom = np.divide(corners, inside.shape[::-1] * 2).round(4).tolist()
    return left, top, right, bottom
