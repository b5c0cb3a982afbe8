"""Chooses the learner for some examples, and reads what any learner has stored."""

from collections.abc import Sequence

import numpy as np

from dynfew.base import storage
from dynfew.features import Features
from dynfew.model.classes.head import PhotoClassifier
from dynfew.model.classes.learner import ClassLearner
from dynfew.model.classes.zero_shot import ZeroShotClassifier, ZeroShotLearner
from dynfew.model.classifier import EDITION, Classifier
from dynfew.model.inspection.classifier import Inspection
from dynfew.model.learner import FitInputs, Learner
from dynfew.settings import Targets

_KINDS = {kind.kind: kind for kind in (PhotoClassifier, ZeroShotClassifier, Inspection)}
_DEFAULT_TARGETS = Targets()


def learner_of(examples: Features | None, owners: np.ndarray, inputs: FitInputs) -> Learner:
    """For a classifier. An inspection has an `InspectionLearner`."""
    has_only_named_rivals = inputs.names is not None and len(inputs.names) > 1 and not owners.any()
    if examples is None or has_only_named_rivals:
        assert inputs.names is not None
        return ZeroShotLearner(examples or Features.of_vectors(inputs.names[:0]), owners, inputs)
    return ClassLearner(examples, owners, inputs)


def fit(
    learner: Learner, labels: Sequence[str] = (), targets: Targets = _DEFAULT_TARGETS
) -> Classifier:
    return learner.classifier(labels, targets, None)


def from_bytes(data: bytes) -> Classifier | None:
    """The inverse of `Classifier.to_bytes`. None if it must be fitted again."""
    meta, arrays = storage.unpack(data)
    return _KINDS[meta["kind"]].assembled(meta, arrays) if meta.get("edition") == EDITION else None
