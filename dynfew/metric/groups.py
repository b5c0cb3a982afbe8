"""Examples grouped by class, and the merging of near-duplicates."""

import dataclasses

import numpy as np

# Two examples of a class are the same picture if their cosine distance is below this share of
# the mean distance between classes.
_DUPLICATE_SHARE = 0.08


def unit(x: np.ndarray) -> np.ndarray:
    """Scales [..., d] to length 1."""
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-6)


@dataclasses.dataclass(frozen=True)
class Groups:
    """Features [rows, d], class after class, and the number in each class [C]."""

    rows: np.ndarray
    counts: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts

    @property
    def owners(self) -> np.ndarray:
        """The class of each row."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def means(self) -> np.ndarray:
        """[C, d]."""
        sums: np.ndarray = np.add.reduceat(self.rows, self.starts)
        return sums / self.counts[:, None].astype(sums.dtype)

    def unit(self) -> "Groups":
        return Groups(unit(self.rows), self.counts)

    def without(self, rows: np.ndarray) -> "Groups":
        """Every class must keep at least one row."""
        return Groups(np.delete(self.rows, rows, 0), np.bincount(np.delete(self.owners, rows)))


def merge_duplicates(examples: Groups) -> tuple[Groups, np.ndarray]:
    """The examples with each set of near-duplicates averaged, and where each row went.

    A copy of a photo says nothing new. Left in, it would outvote the class's other looks, and
    would answer for its twin in cross-validation.
    """
    rows = unit(examples.rows)
    means, classes = Groups(rows, examples.counts).means(), len(examples.counts)
    products = np.square(means.sum(0)).sum() - np.square(means).sum()
    between = 1 - products / max(1, classes * (classes - 1))
    alike = 1 - max(_DUPLICATE_SHARE * between, 1e-5)

    merged_into = np.empty(len(rows), int)
    merged: list[np.ndarray] = []
    counts = []
    for start, count in zip(examples.starts, examples.counts, strict=True):
        members, left = rows[start : start + count], np.arange(count)
        counts.append(0)
        while len(left):
            same = (members @ members[left[0]])[left] >= alike
            same[0] = True
            merged_into[start + left[same]] = len(merged)
            merged.append(examples.rows[start + left[same]].mean(0))
            counts[-1] += 1
            left = left[~same]
    return Groups(np.array(merged), np.array(counts)), merged_into
