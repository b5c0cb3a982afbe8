"""A labelled set as one table of pixels or features, kept on disk."""

import dataclasses
import tempfile
from collections.abc import Iterable, Sequence

import numpy as np

from dynfew.backbones.embedder import Embedder
from dynfew.errors import DynfewError, log, some
from dynfew.features import Features
from dynfew.images import reading
from dynfew.sources.folders import ImageSet
from dynfew.sources.inputs import path_of


@dataclasses.dataclass(frozen=True)
class Examples:
    """Class `i` is `rows[starts[i] : starts[i] + counts[i]]`: pixels, or vectors."""

    labels: list[str]
    starts: np.ndarray
    counts: np.ndarray
    rows: np.ndarray
    patches: np.ndarray | None = None
    miniatures: np.ndarray | None = None

    @classmethod
    def stacked(cls, labels: list[str], counts: Sequence[int], *tables: np.ndarray) -> "Examples":
        """For classes that follow one another in the rows."""
        return cls(labels, np.cumsum(counts) - counts, np.array(counts), *tables)

    def select(self, classes: np.ndarray) -> "Examples":
        """Some of the classes, over the same rows."""
        labels = [self.labels[index] for index in classes]
        starts, counts = self.starts[classes], self.counts[classes]
        return dataclasses.replace(self, labels=labels, starts=starts, counts=counts)

    def features(self, rows: np.ndarray | slice) -> Features:
        if self.patches is None:
            return Features.of_vectors(self.rows[rows])
        small = None if self.miniatures is None else self.miniatures[rows]
        return Features(self.rows[rows], self.patches[rows], small)

    def owners(self) -> np.ndarray:
        """The class of each of `indices`."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def at_most(self, count: int) -> "Examples":
        """The first `count` of each class, over the same rows."""
        return dataclasses.replace(self, counts=np.minimum(self.counts, count))

    def sample(self, rows: int = 10_000) -> "Examples":
        """About that many rows at most, spread over all classes."""
        return self.at_most(max(2, rows // len(self.counts)))

    def indices(self) -> np.ndarray:
        """The rows in use, class by class."""
        before = np.cumsum(self.counts) - self.counts
        return np.arange(self.counts.sum()) + np.repeat(self.starts - before, self.counts)


def collect(classes: ImageSet, results: Iterable[Sequence[np.ndarray] | str]) -> Examples:
    """Tabulates a row and any patches, or why there is none, for each image of `classes` in order.

    The table is a mapped temporary file, so a set need not fit in memory.
    """
    counts: dict[str, int] = {}
    sources = ((label, path) for label, paths in classes.items() for path in paths)
    with tempfile.TemporaryFile() as file:
        for (label, path), result in zip(sources, results, strict=True):
            if isinstance(result, str):
                log.error(cannot_read(path, result))
                continue
            parts = result
            file.writelines(part.tobytes() for part in parts)
            counts[label] = counts.get(label, 0) + 1
        if not counts:
            raise DynfewError("none of the images can be read")
        if lost := [label for label in classes if label not in counts]:
            log.warning(f"left out {some(lost, 20)}: none of the images can be read")
        file.flush()
        layout = [(str(index), part.dtype, part.shape) for index, part in enumerate(parts)]
        table = np.asarray(np.memmap(file, layout, "r"))
    return Examples.stacked([*counts], [*counts.values()], *(table[name] for name, *_ in layout))


def load_features(classes: ImageSet, embedder: Embedder, *, patches: bool = True) -> Examples:
    """The vectors of a whole image set, and if asked its `patches` and miniatures."""
    results = embedder([path for paths in classes.values() for path in paths], cached=True)
    return collect(
        classes, (r.features[: 1 + 2 * patches] if r.features else str(r.error) for r in results)
    )


def cannot_read(image: reading.ImageLike, why: str) -> str:
    return f"cannot read {path_of(image) or 'an image'}: {why}"
