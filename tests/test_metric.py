"""Whitening and calibration, judged on fresh draws from the same classes."""

import numpy as np
import pytest

from dynfew.evaluation.episodes import Episode, Evaluator
from dynfew.evaluation.metrics import auroc, calibration_error, mean_and_interval, wilson_interval
from dynfew.metric import fitting
from dynfew.metric.groups import Groups, merge_duplicates, unit
from dynfew.metric.whitening import fit_whitening
from dynfew.model.head import Head
from dynfew.settings import Architecture
from tests.helpers import clusters

SIZE = 64
EVALUATOR = Evaluator(Head((1, 1, SIZE), Architecture(encoder="mean", comparator="cosine")), False)


def episode(counts, seed=0, noise=1.5, queries=30):
    support = clusters(counts, SIZE, noise, seed)
    fresh = clusters([queries] * len(counts), SIZE, noise, seed, draw=1)
    return Episode(support, fresh.rows, fresh.owners)


def test_whitening_is_the_inverse_root_of_the_scatter_plus_a_ridge():
    for counts in ([3, 4, 5], [40, 50]):  # fewer rows than dimensions, and more
        examples = clusters(counts, SIZE)
        [whitening] = fit_whitening(examples, (1.0,))
        residuals = examples.rows - examples.means()[examples.owners]
        scatter = residuals.T @ residuals
        ridge = np.trace(scatter) * (0.003 + 0.75 / (sum(counts) - len(counts)))
        values, vectors = np.linalg.eigh(scatter + ridge * np.eye(SIZE))
        expected = unit((examples.rows - whitening.centre) @ vectors / np.sqrt(values) @ vectors.T)
        np.testing.assert_allclose(whitening(examples.rows), expected, atol=1e-3)


def test_the_fit_beats_cosine_where_classes_share_a_nuisance():
    task = episode([1, 2, 3, 5, 8] * 4)
    cosine = np.mean((task.query @ unit(task.support.means()).T).argmax(1) == task.target)
    assert EVALUATOR.gallery_accuracy(task) > cosine + 0.1


def test_scores_are_comparable_between_1_and_50_examples():
    task = episode([1, 50] * 15, noise=1.0)
    [whitening] = fit_whitening(task.support, (1.0,))
    own = whitening.scores(task.query, task.support)[np.arange(len(task.target)), task.target]
    assert own[task.target % 2 == 0].mean() == pytest.approx(
        own[task.target % 2 == 1].mean(), rel=0.1
    )


@pytest.mark.parametrize("ways", [2, 50])
@pytest.mark.parametrize("shots", [1, 5, 20])
def test_probabilities_are_calibrated(ways, shots):
    # One example each leaves only the prior, which assumes classes about this far apart.
    tasks = [
        episode([shots] * ways, seed, 0.8 if shots == 1 else 1.7)
        for seed in range(30 if ways == 2 else 2)
    ]
    shares = np.concatenate([EVALUATOR.answers(task)["probabilities"] for task in tasks])
    right = shares.argmax(1) == np.concatenate([task.target for task in tasks])
    assert calibration_error(shares.max(1), right) < 0.1


@pytest.mark.parametrize("rate", [0.8, 0.95])
def test_known_follows_the_accept_rate(rate):
    accepted = [
        EVALUATOR.answers(episode([*range(1, 11)] * 3, seed), rate)["known"] for seed in range(3)
    ]
    assert np.mean(accepted) == pytest.approx(rate, abs=0.04)


def test_copies_of_a_photo_do_not_flatter_the_threshold():
    examples = clusters([4] * 20, SIZE)
    jitter = np.random.default_rng(0).normal(0, 0.004, (240, SIZE)).astype(np.float32)
    merged, merged_into = merge_duplicates(
        Groups(examples.rows.repeat(3, 0) + jitter, examples.counts * 3)
    )
    assert merged_into.tolist() == np.arange(80).repeat(3).tolist()
    thresholds = [fitting.fit(each, 0.95).calibration.threshold for each in (examples, merged)]
    assert thresholds[1] == pytest.approx(thresholds[0], abs=0.02)


def test_whitening_never_sees_the_examples_that_it_is_tested_on(monkeypatch):
    examples, sizes = clusters([5] * 6, SIZE), []
    monkeypatch.setattr(
        fitting,
        "fit_whitening",
        lambda rest, s: sizes.append(len(rest.rows)) or fit_whitening(rest, s),
    )
    fitting.fit(examples, 0.95)
    assert sizes == [27] * 10 + [30]
    assert sorted(np.concatenate(list(fitting.folds(examples)))) == list(range(30))


@pytest.mark.parametrize(("helpful", "chosen"), [(True, {0.5, 1, 2}), (False, {0})])
def test_a_correction_is_kept_only_if_it_helps(helpful, chosen):
    examples, rng = clusters([6] * 12, SIZE, noise=2.5), np.random.default_rng(0)
    owner = {
        row.tobytes(): index for row, index in zip(examples.rows, examples.owners, strict=True)
    }

    def correction(queries, _):
        truth = np.eye(12)[[owner[query.tobytes()] for query in queries]]
        return 0.2 * truth if helpful else rng.normal(size=truth.shape)

    assert fitting.fit(examples, 0.95, correction).weight in chosen


@pytest.mark.parametrize("counts", [[1], [2], [8], [1, 1], [1] * 10])
def test_a_small_gallery_uses_the_prior_and_still_rejects_strangers(counts):
    task = episode(counts, noise=0.6)
    assert fitting.fit(task.support, 0.95).prior
    strangers = clusters([1] * 50, SIZE, seed=9).rows
    assert EVALUATOR.answers(task)["known"].mean() > 0.8
    assert EVALUATOR.answers(Episode(task.support, strangers, None))["known"].mean() < 0.3


def test_identical_features_give_finite_answers():
    same = np.ones((6, SIZE), np.float32)
    for counts in ([6], [3, 3], [1] * 6):
        answers = EVALUATOR.answers(Episode(Groups(same, np.array(counts)), same, None))
        assert all(np.isfinite(value).all() for value in answers.values())


def test_the_measures():
    assert mean_and_interval([0, 1, 0, 1]) == pytest.approx((0.5, 1.96 * (1 / 12) ** 0.5))
    assert auroc(np.array([1, 2, 3]), np.array([0, 2])) == pytest.approx(4.5 / 6)
    assert calibration_error(np.array([0.95, 0.95, 0.55]), np.array([1, 0, 1])) == pytest.approx(
        0.45
    )
    assert wilson_interval(10, 10) == pytest.approx((0.7225, 1), abs=1e-3)
