"""The head of a gallery that starts from names: at most one of its classes has photos."""

from typing import NamedTuple

import numpy as np

from dynfew.base.arrays import namespace, pick, products, unit
from dynfew.features import Array, Features
from dynfew.model.calibration.prior import Expected
from dynfew.model.classes.calibrated import CalibratingLearner
from dynfew.model.classes.names import LONE_MEMBERSHIP
from dynfew.model.classifier import Classifier
from dynfew.model.exclusions import EXCLUDED
from dynfew.model.learner import FitInputs

# Brings the cosine between two photos to the scale of that between a photo and a name.
_PHOTO_OFFSET, _PHOTO_SCALE = 0.54, 0.5


class ZeroShotHead(NamedTuple):
    """Nothing can be regressed yet, so a class's score is its name's cosine."""

    vectors: Array  # [C, d]
    examples: Array  # [N, d], of the first class

    @property
    def uses_tiles(self) -> bool:
        return False

    def describe(self, images: Features) -> Array:
        return unit(images.vector)

    def scores(self, queries: Array) -> Array:
        xp, cosines = namespace(queries), products(queries, self.vectors)
        if self.examples.shape[0]:
            nearest = xp.max(products(queries, self.examples), -1, keepdims=True)
            first = xp.maximum(cosines[:, :1], (nearest - _PHOTO_OFFSET) * _PHOTO_SCALE)
            cosines = xp.concat([first, cosines[:, 1:]], 1)
        scores = cosines * LONE_MEMBERSHIP.gains + LONE_MEMBERSHIP.offsets
        return xp.concat([scores, 0 * scores[:, :1] + EXCLUDED], 1)

    def membership(self, queries: Array, classes: Array) -> Array:
        return pick(self.scores(queries), classes[:, None])[:, 0]


class ZeroShotClassifier(Classifier, kind="zero-shot", head=ZeroShotHead):
    pass


class ZeroShotLearner(CalibratingLearner):
    kind = ZeroShotClassifier

    def __init__(self, given: Features, owners: np.ndarray, inputs: FitInputs) -> None:
        super().__init__(given, owners, inputs)
        self.examples = given.take(self.originals)
        self.is_fresh[:] = False  # One class has no rival to be tested against.

    def fit(self, rows: np.ndarray) -> ZeroShotHead:
        assert self.inputs.names is not None
        return ZeroShotHead(self.inputs.names, unit(self.examples.vector[rows]))

    def expected(self) -> Expected:
        """Of names that fit their photos. Nothing here shows whether these do."""
        return Expected(0.5, 0.22, 8.0, 0.5)
