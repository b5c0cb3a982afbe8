"""Images that are never known: blanks, counter-examples, and whatever is nearly one of them."""

from typing import NamedTuple

import numpy as np

from dynfew.base.arrays import namespace, products, unit
from dynfew.features import Array

EXCLUDED = -100.0  # a membership that is far below any other
# An image's reach is this share of its distance from the nearest example. A blank stands for all
# plain colours and noise, and a counter-example only for its own copies.
_BLANK_REACH, _COUNTER_REACH = 0.6, 0.3
# A counter-example always reaches its own pixels, even if an example has the same.
_SAME = 1e-5
# Without examples, the distance from a blank to a typical photo.
_FAR = 0.3


def blank_images() -> list[np.ndarray]:
    """Plain colours and noise."""
    colours = (255, 255, 255), (0, 0, 0), (128, 128, 128), (200, 40, 40), (40, 90, 200)
    shapes = (224, 224, 3), (224, 224), (64, 64, 3), (640, 640, 3)
    rng = np.random.default_rng(1)
    return [np.full((64, 64, 3), colour, np.uint8) for colour in colours] + [
        rng.integers(256, size=shape, dtype=np.uint8) for shape in shapes
    ]


class Exclusions(NamedTuple):
    """A query within `reach` of one of the `vectors` is a stranger. The reach ends well short of
    any example, so a class that is itself blank, such as an empty tray, is still known.
    """

    vectors: Array  # [B, d]
    reach: Array  # [B]

    @classmethod
    def fit(
        cls, examples: np.ndarray, blanks: np.ndarray | None, counters: np.ndarray | None
    ) -> "Exclusions":
        """From the vectors [N, d] of each kind of image."""
        # With neither kind, this reach of zero holds nothing.
        vectors, reach = [np.zeros((1, examples.shape[1]), examples.dtype)], [np.zeros(1)]
        for given, share, least in ((blanks, _BLANK_REACH, -1), (counters, _COUNTER_REACH, _SAME)):
            if given is not None:
                cosines = unit(examples) @ unit(given).T if len(examples) else [[1 - _FAR]]
                vectors.append(unit(given))
                own = np.maximum(share * (1 - np.max(cosines, 0)) - 1e-4, least)
                reach.append(np.resize(own, len(given)))
        return cls(np.concat(vectors), np.concat(reach).astype(examples.dtype))

    def __call__(self, vectors: Array) -> Array:
        """[Q, d] to booleans [Q]."""
        within = self.reach - (1 - products(unit(vectors), self.vectors))
        return namespace(vectors).max(within, -1) > 0
