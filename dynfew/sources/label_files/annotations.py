"""What every kind of label file gives, and how that becomes photos and regions."""

import collections
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from dynfew.images.reading import SUFFIXES, Box, File, Region
from dynfew.sources.label_files.boxes import Size, upright_boxes
from dynfew.sources.label_files.locating import locate
from dynfew.sources.label_files.peeking import text_of
from dynfew.sources.layout import Layout, split_of


class Annotation(NamedTuple):
    root: Path  # where its path starts
    image: str  # as the label file names it
    label: str
    box: Box | None = None  # left, top, right and bottom: in pixels or, if all are below 2, shares
    size: Size | None = None  # of the photo, as the tool saw it
    split: str | None = None
    left_out: str | None = None  # why the tool's own loader passes over it


def bounds(points: Sequence[float]) -> Box:
    """Of a polygon x, y, x, y and so on."""
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def turned(box: Box, rotation: object) -> Box:
    """The bounds of a box in pixels that is turned about its centre, as CVAT's are.

    Its `rotation` is in degrees. Any other value is a user's own attribute of that name.
    """
    if not re.fullmatch(r"-?\d+(\.\d+)?", str(rotation)) or not (degrees := float(str(rotation))):
        return box
    left, top, right, bottom = box
    cos, sin = (abs(f(math.radians(degrees))) for f in (math.cos, math.sin))
    x, y, a, b = (left + right) / 2, (top + bottom) / 2, (right - left) / 2, (bottom - top) / 2
    a, b = a * cos + b * sin, a * sin + b * cos
    return bounds([round(value, 2) for value in (x - a, y - b, x + a, y + b)])


def split_in(names: Iterable[str]) -> str | None:
    """The last word in some names that stands for a split, as in `train2017` or `obj_test_data`."""
    words = re.findall("[A-Za-z]+", " ".join(names))
    return next(filter(None, map(split_of, reversed(words))), None)


def split_listed_in(file: Path) -> str | None:
    return split_of(file.stem.removeprefix("autosplit_").replace("trainval", "train"))


class SplitLists:
    """Lists of names or paths, such as `train.txt`."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._by_end: dict[tuple[str, ...], set[Path]] = {}
        for file in filter(split_listed_in, files):
            for line in text_of(file).splitlines():
                name = PureWindowsPath(line.strip())  # It knows both kinds of separator.
                parts = (name.with_suffix("") if name.suffix.lower() in SUFFIXES else name).parts
                for start in range(len(parts)):
                    self._by_end.setdefault(parts[start:], set()).add(file)

    def splits(self, folder: Path, stem: str) -> list[str | None]:
        """Of a photo. Namesakes are told apart by the longest end of its path that is listed."""
        ends = ((*folder.parts[start:], stem) for start in range(len(folder.parts) + 1))
        files = sorted(next(filter(None, map(self._by_end.get, ends)), ()))
        parts = [file for file in files if file.stem != "trainval"]
        return [*dict.fromkeys(map(split_listed_in, parts or files))]


def of_all_files(by_file: Mapping[Path, Sequence[Annotation]]) -> list[Annotation]:
    """Two files that disagree on a photo are versions of one export, and must not add up."""
    first: dict[object, tuple[Path, set[Annotation]]] = {}
    for file, annotations in by_file.items():
        by_photo = collections.defaultdict[tuple[Path, str, str | None], set[Annotation]](set)
        for each in (x for x in annotations if not x.left_out):
            by_photo[each.root, each.image, each.split].add(each)
        for photo, own in by_photo.items():
            if (rival := first.setdefault(photo, (file, own)))[1] != own:
                raise ValueError(
                    f"{rival[0].name} and {file.name} label {photo[1]} differently: give the file "
                    "that you mean"
                )
    return [each for annotations in by_file.values() for each in annotations]


def as_pairs(annotations: Sequence[Annotation], layout: Layout) -> list[tuple[File, str]]:
    names: dict[Path, dict[str, None]] = {}
    for each in annotations:
        names.setdefault(each.root, {})[each.image] = None
    found = {
        (root, name): Path(os.path.normpath(file))
        for root, own in names.items()
        for name, file in zip(own, locate([*own], root, layout.get("image_root")), strict=True)
    }
    files = [found[each.root, each.image] for each in annotations]
    boxes = upright_boxes(files, [(each.box, each.size) for each in annotations])
    return [
        (Region(file, box) if box else file, each.label)
        for file, box, each in zip(files, boxes, annotations, strict=True)
    ]
