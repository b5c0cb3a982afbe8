"""What the terms of the score are given."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from dynfew.features import Array


class Described(NamedTuple):
    """Images as the terms see them.

    The product of two `joint` rows is a weighted mean of the vectors' cosine and the patches'
    match. A row is shorter than 1 by as much of its patches as no landmark shows.
    """

    vector: Array  # [N, d]
    joint: Array  # [N, d + M]
    patches: Array  # [N, L, k]; only an inspection keeps any

    def take(self, rows: Any) -> "Described":
        return Described(*(part[rows] for part in self))


class Trained(Protocol):
    """What a trained head adds. Arrays give arrays, and tensors tensors."""

    def prepared(self, vectors: Array) -> Array:
        """[N, d] to [N, d]."""

    def encode(self, vectors: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, ...]:
        """Prepared vectors [N, d] to what the head keeps of each class, as arrays [C, ...]."""

    def correction(self, vectors: Array, classes: tuple[Array, ...]) -> Array:
        """Prepared vectors [Q, d] to [Q, C], on the scale of a cosine."""


class Aids(NamedTuple):
    """What a term's fit may use beside the examples."""

    trained: Trained | None = None
    pile: Described | None = None
