"""An image set's pixels as a table: decoded once if they fit, and else whenever they are read."""

import math
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from dynfew.backbones import loading
from dynfew.backbones.spec import BackboneSpec
from dynfew.base.progress import progress
from dynfew.errors import DynfewError, log
from dynfew.images import reading
from dynfew.sources.folders import ImageSet
from dynfew.training.examples import Examples, cannot_read, collect

_IMAGES_AT_ONCE = 256


def digests(classes: ImageSet) -> list[str]:
    """Of each file's content, class by class. It is empty for one that cannot be read."""
    return [item.digest for item, _ in _loaded(_files(classes), loading.Recipe(), "hashing")]


def load_pixels(
    classes: ImageSet, size: int, resample: str = "bicubic", gigabytes: float = math.inf
) -> Examples:
    """Rows are uint8 [size, size, 3]. A set of more than `gigabytes` stays in its files."""
    files, recipe = _files(classes), loading.Recipe(size, resample, 2 * size)
    reading.note_stacks(files)
    if len(files) * size * size * 3 <= gigabytes * 1e9:
        results = _loaded(files, recipe, "reading")
        return collect(classes, (item.error or [pixels] for item, pixels in results))
    counts = [*map(len, classes.values())]
    return Examples.stacked([*classes], counts, cast(np.ndarray, _Files(files, counts, recipe)))


def pixels_for(classes: ImageSet, spec: BackboneSpec, gigabytes: float) -> Examples:
    return load_pixels(classes, spec.image_size, spec.resample, gigabytes)


class _Files:
    """Stands in for an array [N, S, S, 3], and decodes the rows that are asked for.

    An unreadable image shows only then, and the next one of its class takes its place.
    """

    dtype = np.dtype(np.uint8)

    def __init__(
        self, files: Sequence[reading.ImageLike], counts: list[int], recipe: loading.Recipe
    ):
        self._files, self._recipe, self._unreadable = files, recipe, set[int]()
        self._bounds = np.cumsum([0, *counts])
        self.shape = len(files), recipe.size, recipe.size, 3
        self.nbytes = math.prod(self.shape)

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, rows: np.typing.ArrayLike) -> np.ndarray:
        numbers = np.ravel(rows).tolist()
        while True:
            numbers = [*map(self._readable, numbers)]
            files = [self._files[number] for number in numbers]
            [loaded] = loading.batches(files, self._recipe, len(files), len(self))
            if len(loaded.new()) == len(files):
                return loaded.pixels().reshape(*np.shape(rows), *self.shape[1:])
            for number, item in zip(numbers, loaded.items, strict=True):
                if item.error and number not in self._unreadable:
                    self._unreadable.add(number)
                    log.error(cannot_read(self._files[number], item.error))

    def _readable(self, number: int) -> int:
        if number not in self._unreadable:
            return number
        start, end = self._bounds[np.searchsorted(self._bounds, number, "right") - 1 :][:2]
        for other in (*range(number, end), *range(start, number)):
            if other not in self._unreadable:
                return other
        raise DynfewError(cannot_read(self._files[number], "nor any other image of its class"))


def _files(classes: ImageSet) -> list[reading.ImageLike]:
    return [file for files in classes.values() for file in files]


def _loaded(
    files: Sequence[reading.ImageLike], recipe: loading.Recipe, doing: str
) -> Iterator[tuple[loading.Embedded, np.ndarray]]:
    """Each with its pixels, if it has any."""

    def each() -> Iterator[tuple[loading.Embedded, np.ndarray]]:
        for loaded in loading.batches(files, recipe, _IMAGES_AT_ONCE, len(files)):
            rows = iter(loaded.pixels())
            yield from (
                (x, np.zeros(0) if x.error else next(rows, np.zeros(0))) for x in loaded.items
            )

    return iter(progress(each(), doing, len(files)))
