"""`dynfew.FewShotClassifier`."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dynfew.errors import DynfewError
from dynfew.features import Features
from dynfew.model.classifier import Answers
from dynfew.model.fitting import fit, learner_of
from dynfew.model.learner import FitInputs
from dynfew.model.tuning import shipped
from dynfew.settings import DEFAULT_ACCEPT_RATE, DEFAULT_MAX_ERROR, DEFAULT_STRANGER_SHARE, Targets


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """A gallery's fit, calibration and "none of these" as a scikit-learn estimator.

    It takes any embeddings [N, d] in which direction matters, and classes of any size.
    `accept_rate` is the share of true members that `known` should accept. `max_error` is the share
    of sure answers that may be wrong, if `stranger_share` of the rows are of no class.
    """

    def __init__(
        self,
        accept_rate: float = DEFAULT_ACCEPT_RATE,
        max_error: float = DEFAULT_MAX_ERROR,
        stranger_share: float = DEFAULT_STRANGER_SHARE,
    ) -> None:
        self.accept_rate = accept_rate
        self.max_error = max_error
        self.stranger_share = stranger_share

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        try:
            targets = Targets(**self.get_params())
        except DynfewError as error:  # scikit-learn expects this kind.
            raise ValueError(str(error)) from error
        rows, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_, owners = np.unique(labels, return_inverse=True)
        # By content, so that the fit does not depend on the order of the rows.
        order = np.lexsort((rows.sum(1), rows[:, 0], owners))
        inputs = FitInputs(shipped().verifier((0, 0)), shipped().priors)
        learner = learner_of(Features.of_vectors(rows[order]), owners[order], inputs)
        self.classifier_ = fit(learner, targets=targets)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The best class, even for a stranger."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """[Q, C], in the order of `classes_`."""
        return self._answers(X).probabilities

    def known(self, X: ArrayLike) -> np.ndarray:
        """[Q]: false where a row is probably of none of the classes."""
        return self._answers(X).known

    def known_probability(self, X: ArrayLike) -> np.ndarray:
        """[Q], if members and strangers are equally common."""
        return self._answers(X).known_probability

    def confidence(self, X: ArrayLike) -> np.ndarray:
        """[Q]: the chance that acting on `predict` is right."""
        return self._answers(X).confidence

    def verdict(self, X: ArrayLike) -> np.ndarray:
        """[Q]: "sure", "unsure" or "none"."""
        found = self._answers(X).verdict
        return np.array(self.classifier_.verdicts)[found]

    def _answers(self, X: ArrayLike) -> Answers:
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        return self.classifier_(Features.of_vectors(rows))
