"""What a gallery says of an image."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from dynfew.gallery import notebook
from dynfew.images.reading import Box, ImageLike


class Candidate(NamedTuple):
    label: str
    probability: float


class Neighbour(NamedTuple):
    """An enrolled example. `similarity` is 1 for a copy of the query."""

    id: int
    label: str
    path: str | None
    similarity: float


class Explanation:
    """Of one answer. A gallery's own kind computes each part when it is first read."""

    def __init__(self, nearest: tuple[Neighbour, ...] = (), heat_map: np.ndarray | None = None):
        self.nearest, self.heat_map = nearest, heat_map

    def __reduce__(self) -> tuple[Any, ...]:
        return Explanation, (self.nearest, self.heat_map)


@dataclasses.dataclass(frozen=True)
class Prediction:
    """`label` is the best class, `confidence` the chance that acting on it is right, and `verdict`
    says whether to: "sure", "unsure", or "none" of the classes. In an inspection it is "good",
    "unsure" or "defective", and a refused part's label is its defect.

    An image that cannot be read has only `path` and `error`. `path` is None unless it was a file.
    """

    path: str | None
    label: str | None = None
    probability: float | None = None
    known: bool | None = None
    known_probability: float | None = None
    verdict: str | None = None
    confidence: float | None = None
    top: tuple[Candidate, ...] = ()
    match_probability: float | None = None
    error: str | None = None
    box: Box | None = None  # if a label file gave one
    product: str | None = None  # in an inspection
    spot: Box | None = None  # in an inspection: around the worst place, as shares of the image
    why: Explanation = dataclasses.field(default=Explanation(), compare=False, repr=False)
    image: ImageLike | None = dataclasses.field(default=None, compare=False, repr=False)  # as given

    @property
    def nearest(self) -> tuple[Neighbour, ...]:
        return self.why.nearest

    @property
    def heat_map(self) -> np.ndarray | None:
        """A grid over the whole image, from 0 to 1: what matched the class or, if the image is not
        known or the gallery is an inspection, what did not.
        """
        return self.why.heat_map

    def as_dict(self) -> dict[str, Any]:
        """The fields that are set, but for the heat map and the image, ready for JSON."""
        lists = {
            name: [x._asdict() for x in getattr(self, name)] or None for name in ("top", "nearest")
        }
        fields = vars(self) | lists | {"why": None, "image": None}
        return {"path": self.path} | {k: v for k, v in fields.items() if v is not None}

    def _repr_html_(self) -> str:
        caption = self.error or f"{self.verdict}: {self.label}, confidence {self.confidence:.1%}"
        rows = [((each.label, f"{each.probability:.1%}"), "") for each in self.top]
        return notebook.picture(self.image, 192) + notebook.table(caption, rows)


@dataclasses.dataclass(frozen=True)
class Suggestion:
    """A photo worth labelling. `index` and `similar` are places among the images that were given.

    `label` and `probability` are the gallery's guess, unless the photo looks like a stranger.
    """

    path: str | None
    reason: str
    index: int
    similar: tuple[int, ...] = ()
    label: str | None = None
    probability: float | None = None
