"""The one place where answers become output rows: in Python, jobs, the server and exports."""

import numpy as np

from dynfew.base.arrays import best_first, lookup, pick
from dynfew.base.storage import Json
from dynfew.features import Array
from dynfew.model.classifier import Answers, Classifier

TOP = 5
# What `serving_default` gives, where the gallery has it.
SERVED = (
    *("verdict", "label", "confidence", "probability", "known", "known_probability"),
    *("top_labels", "top_probabilities", "spot"),
)


def columns(classifier: Classifier, answers: Answers, top_k: int = TOP) -> dict[str, Array]:
    """Q answers as arrays or tensors by name: [Q], but [Q, k] for `top_*` and [Q, 4] for `spot`."""
    order = best_first(answers.probabilities, min(top_k, len(classifier.labels)))
    labels, shares = lookup(classifier.labels, order), pick(answers.probabilities, order)
    return {
        "verdict": lookup(classifier.verdicts, answers.verdict),
        "label": labels[:, 0],
        "confidence": answers.confidence,
        "probability": shares[:, 0],
        "known": answers.known,
        "known_probability": answers.known_probability,
        "match_probability": answers.match_probability,
        "top_labels": labels,
        "top_probabilities": shares,
    } | ({"spot": answers.spot} if answers.spot.shape[1] else {})


def by_row(found: dict[str, np.ndarray]) -> list[Json]:
    """`columns` as plain Python values, a dictionary for each answer."""
    cells = zip(*(column.tolist() for column in found.values()), strict=True)
    return [dict(zip(found, row, strict=True)) for row in cells]
