"""Whether what `evaluate --curve` advises is what really helps, on the hard sets.

usage: python -m experiments.advice
"""

import dataclasses
import itertools

import numpy as np

from dynfew.base.storage import Json
from dynfew.features import Features
from dynfew.gallery import advice as rules
from dynfew.gallery import curve
from dynfew.model.classifier import Classifier
from dynfew.model.fitting import fit, learner_of
from dynfew.model.learner import FitInputs, Learner
from dynfew.settings import DEFAULT_BACKBONE, Targets
from dynfew.training.evaluation.episodes import Episode
from dynfew.training.examples import Examples
from experiments import common, sets, tuning
from experiments.verdicts import sure_and_wrong

_COUNTS = {"1 to 3": (1, 3), "1 to 10": (1, 10), "5": (5, 5)}
_GALLERIES, _MOST_WAYS, _ADDED, _LEAST_QUERIES = 4, 10, 3, 6


def _gallery(table: Examples, inputs: FitInputs, least: int, most: int, seed: int) -> Json:
    """The advice comes from other photos than the gains do."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(np.flatnonzero(table.counts >= 20))
    photos = [table.starts[each] + rng.permutation(table.counts[each]) for each in order]
    ways = min(_MOST_WAYS, len(order) * 2 // 3)
    own, others = photos[:ways], photos[ways : ways + ways // 2]
    counts = rng.integers(least, [min(most, (len(x) - _LEAST_QUERIES) // 2) + 1 for x in own])
    counts[0] = max(counts[0], 2)  # Something must be held out.
    # A stranger's first photos may be enrolled, the next are for the advice, and the rest test.
    fresh = [x[n + max(n, _ADDED) :] for x, n in zip(own, counts, strict=True)]
    fresh += [x[3 * _ADDED :] for x in others]
    truth = np.repeat([*range(ways), *[-1] * len(others)], [*map(len, fresh)])
    asked = Episode(table, order[:0], order[:0], np.concat(fresh), truth)
    queries = table.features(asked.query)

    def learner(sizes: np.ndarray, counters: Features | None = None) -> Learner:
        rows = np.concat([x[:n] for x, n in zip(own, sizes, strict=True)])
        given = dataclasses.replace(inputs, counter_examples=counters)
        return learner_of(table.features(rows), np.repeat(np.arange(ways), sizes), given)

    def accuracy(sizes: np.ndarray, counters: Features | None = None) -> float:
        head = learner(sizes, counters).head()
        is_right = head.scores(head.describe(queries))[:, :-1].argmax(1) == truth
        return float(np.mean([is_right[truth == each].mean() for each in range(ways)]))

    def verdicts(classifier: Classifier) -> list[float]:
        answers = classifier(queries)
        return [*sure_and_wrong(asked, answers), answers.known[truth < 0].mean()]

    whole, before = fit(present := learner(counts)), accuracy(counts)
    points, neediest = curve.measure(present, whole, Targets(), None, most_halvings=0)
    spare = [x[n : n + _ADDED] for x, n in zip(own, counts, strict=True)]
    rows = np.concat([*spare, *(x[_ADDED : 3 * _ADDED] for x in others)])
    said, is_stranger = whole(table.features(rows)).verdict, np.arange(len(rows)) >= ways * _ADDED
    kinds = np.argsort(-(said[is_stranger] > 0).reshape(len(others), -1).sum(1), kind="stable")[:3]
    counters = table.features(np.concat([others[each][:_ADDED] for each in kinds]))
    gains = np.array([accuracy(counts + _ADDED * x) for x in np.eye(ways, dtype=int)]) - before
    fewest = np.argsort(counts, kind="stable")
    return {
        "needs_photos": rules.needs_photos(points[-1]),
        "needs_counters": rules.needs_counter_examples(said, is_stranger, Targets()),
        "now": [before, *verdicts(whole)],
        "doubled": [accuracy(2 * counts), *verdicts(fit(learner(2 * counts)))],
        "countered": [accuracy(counts, counters), *verdicts(fit(learner(counts, counters)))],
        "by_class": [gains[neediest[:2]].mean(), gains[fewest[:2]].mean(), gains.mean()],
    }


def advice() -> Json:
    found: dict[str, list[Json]] = {kind: [] for kind in _COUNTS}
    for name in sets.HARD:
        task = tuning.task(DEFAULT_BACKBONE, name)
        for seed, (kind, _) in enumerate(itertools.product(_COUNTS, range(_GALLERIES))):
            found[kind].append(_gallery(*task, *_COUNTS[kind], seed))
    remedies: Json = {}
    for (rule, after), is_advised in itertools.product(
        (("needs_photos", "doubled"), ("needs_counters", "countered")), (True, False)
    ):
        some = [x for each in found.values() for x in each if x[rule] == is_advised]
        figures = np.mean([[x["now"], x[after]] for x in some], 0).tolist() if some else []
        remedies.setdefault(after, []).append({"galleries": len(some), "figures": figures})
    gains = {kind: [x["by_class"] for x in each] for kind, each in found.items()}
    by_class = {
        kind: np.c_[np.mean(x, 0), 1.96 * np.std(x, 0, ddof=1) / len(x) ** 0.5].tolist()
        for kind, x in gains.items()
    }
    return {"remedies": remedies, "by_class": by_class}


if __name__ == "__main__":
    common.main({"advice": advice})
