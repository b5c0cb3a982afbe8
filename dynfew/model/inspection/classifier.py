"""The answers of an inspection."""

import numpy as np

from dynfew.base.arrays import namespace, sigmoid
from dynfew.features import Array, Features
from dynfew.model.classifier import Answers, Classifier, best_class
from dynfew.model.inspection.head import Inspected, InspectionHead

DEFECTIVE = "defective"


class Inspection(Classifier, kind="inspection", head=InspectionHead):
    """Its `labels` are the products, the known kinds of defect, and `DEFECTIVE` for any other.

    A part's probability is shared between its product and one of those, and is one half at the
    threshold. So the best label of a refused part is never its product.
    """

    head: InspectionHead
    verdicts = DEFECTIVE, "unsure", "good"

    def answers(self, scores: Array, best: Array, asked: Array) -> Answers:
        xp, calibration = namespace(scores), self.calibration
        # What lets a moved part pass also lets faint defects pass, and so adds no confidence.
        slack = xp.take(self.head.slack, best_class(scores))
        known, is_good = best >= calibration.threshold, calibration.member(best - slack)
        passes = sigmoid(calibration.temperature * (best - calibration.threshold))[:, None]
        is_product = xp.arange(scores.shape[1]) < self.head.usual.shape[0]
        return Answers(
            scores * xp.where(is_product, passes, 1 - passes),
            known,
            calibration.known(best),
            calibration.match(asked),
            xp.where(known, is_good, 1 - is_good),
            calibration.verdict(known, is_good),
            scores[:, :0],
        )

    @property
    def verifiable(self) -> tuple[str, ...]:
        return self.labels[: self.head.usual.shape[0]]

    def heat(
        self, query: Features, described: Inspected, examples: Features, known: bool
    ) -> np.ndarray | None:
        is_map = self.head.uses_tiles
        return self.head.heat(described, self.calibration.threshold)[0] if is_map else None
