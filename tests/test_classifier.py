"""The score and its calibration, judged on fresh draws from the same classes."""

import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import Ridge

from dynfew.base.arrays import class_means, unit
from dynfew.base.runtime import tf
from dynfew.features import Features
from dynfew.model.calibration.folds import member_folds
from dynfew.model.calibration.scaling import PlattScaling
from dynfew.model.classes.background import Background
from dynfew.model.classes.learner import landmark_rows
from dynfew.model.exclusions import Exclusions
from dynfew.model.fitting import fit, from_bytes, learner_of
from dynfew.model.inspection.learner import InspectionLearner, KnownDefects
from dynfew.model.learner import FitInputs
from dynfew.model.ridge import KernelRidge, Landmarks, ridge_for
from dynfew.model.tuning import shipped
from dynfew.model.versions import originals
from dynfew.model.whitening import Whitening
from dynfew.settings import Targets
from dynfew.training.evaluation.benchmark import mean_and_interval
from experiments.measures import auroc, calibration_error
from tests.helpers import clusters, with_patches

SIZE = 64
INPUTS = FitInputs(shipped().verifier((9, 15)), shipped().priors)
SIMILARITY = INPUTS.verifier.similarity
ATTENTION = SIMILARITY.attention


def draw(counts, patches=False, noise=1.5, **options):
    features, owners = with_patches(counts, SIZE, noise, **options)
    return features if patches else Features.of_vectors(features.vector), owners


def fitted(features, owners, rate=0.95, **inputs):
    return fit(
        learner_of(features, owners, dataclasses.replace(INPUTS, **inputs)), (), Targets(rate)
    )


def on_fresh(counts, rate=0.95, **options):
    queries, truth = draw([30] * len(counts), draw=1, **options)
    return fitted(*draw(counts, **options), rate)(queries), truth


def accuracy(counts, **options):
    answers, truth = on_fresh(counts, **options)
    return np.mean(answers.probabilities.argmax(1) == truth)


def test_whitening_is_the_inverse_root_of_the_scatter_plus_a_ridge():
    for counts in ([3, 4, 5], [40, 50]):  # fewer rows than dimensions, and more
        rows, owners = clusters(counts, SIZE)
        whitening = Whitening.fit(rows, owners)
        residuals = rows - class_means(rows, owners)[owners]
        scatter = residuals.T @ residuals
        ridge = np.trace(scatter) * (0.0015 + 0.375 / (sum(counts) - len(counts)))
        values, vectors = np.linalg.eigh(scatter + ridge * np.eye(SIZE))
        expected = unit((rows - whitening.centre) @ vectors / np.sqrt(values) @ vectors.T)
        np.testing.assert_allclose(whitening(rows), expected, atol=1e-3)


def test_the_match_is_each_patchs_best_cosine_both_ways():
    patches = ATTENTION.projected(draw([3], patches=True)[0].patches)

    def one_way(a, b):
        return sum(w * max(p @ q for q in b) for w, p in zip(ATTENTION.weights, a, strict=True))

    expected = [[(one_way(a, b) + one_way(b, a)) / 2 for b in patches] for a in patches[:2]]
    np.testing.assert_allclose(ATTENTION.match(patches[:2], patches), expected, atol=1e-5)


def test_the_kernel_features_give_the_similarities_back():
    (examples, _), (queries, _) = draw([1, 2, 4], True), draw([5] * 3, True, draw=1)
    landmarks, known = Landmarks.fit(SIMILARITY, examples, np.arange(7))
    expected = SIMILARITY.kernel(SIMILARITY(*map(SIMILARITY.prepared, (queries, examples))))
    found = landmarks(queries).joint(ATTENTION.share) @ known.joint(ATTENTION.share).T
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("counts", [[1, 2, 4], [30, 45, 20]], ids=["dual", "primal"])
def test_the_ridge_is_scikit_learns_read_as_a_cosine(counts):
    (rows, owners), (queries, _) = clusters(counts, SIZE), clusters([5] * 3, SIZE, draw=1)
    reliability = np.array(counts) / (np.array(counts) + 10)
    centre = np.average(class_means(rows, owners), 0, reliability)
    penalty = len(rows) * rows.var(0).mean()
    weights = unit(Ridge(penalty).fit(np.float64(rows), np.eye(3)[owners]).coef_)
    expected = unit(queries - centre) @ weights.T * np.sqrt(1 + 1.5 / np.array(counts))
    np.testing.assert_allclose(KernelRidge.fit(rows, owners, 1.0)(queries), expected, atol=1e-3)


def test_the_fit_beats_cosine_and_patches_add_to_it():
    counts = [1, 2, 3, 5, 8] * 4
    (examples, owners), (queries, truth) = draw(counts, noise=2), draw([30] * 20, noise=2, draw=1)
    means = unit(class_means(examples.vector, owners))
    cosine = np.mean((queries.vector @ means.T).argmax(1) == truth)
    assert accuracy(counts, noise=2, patches=True) > accuracy(counts, noise=2) + 0.02 > cosine + 0.1


def test_patches_still_add_with_more_examples_than_landmarks():
    counts = [3] * 150
    assert len(landmark_rows(np.repeat(np.arange(150), 3), 0)) < sum(counts)
    assert accuracy(counts, noise=2, patches=True) > accuracy(counts, noise=2) + 0.02


@pytest.mark.parametrize("count", [3, 14, 100, 1000])
def test_a_large_class_and_a_class_of_one_are_both_recalled(count):
    recalls = []
    for seed in range(20):
        examples, owners = clusters([count, 1], 256, noise=1.0, seed=seed)
        queries, truth = clusters([50, 50], 256, noise=1.0, seed=seed, draw=1)
        is_right = KernelRidge.fit(examples, owners, ridge_for(True))(queries).argmax(1) == truth
        recalls.append(is_right.reshape(2, -1).mean(1))
    large, small = np.mean(recalls, 0)
    assert min(large, small) > 0.75 and abs(large - small) < 0.15


def test_scores_are_comparable_between_1_and_50_examples():
    queries, truth = draw([30] * 30, draw=1)
    head = fitted(*draw([1, 50] * 15)).head
    scores = head.scores(head.describe(queries))
    own = scores[np.arange(len(truth)), truth]
    assert own[truth % 2 == 0].mean() == pytest.approx(own[truth % 2 == 1].mean(), rel=0.1)


@pytest.mark.parametrize(("ways", "shots"), [(2, 5), (2, 20), (50, 5)])
def test_probabilities_are_calibrated(ways, shots):
    found = [on_fresh([shots] * ways, noise=1.7, seed=s) for s in range(30 if ways == 2 else 2)]
    shares = np.concat([answers.probabilities for answers, _ in found])
    assert calibration_error(
        shares.max(1), shares.argmax(1) == np.concat([t for _, t in found])
    ) < (0.12 if ways * shots < 20 else 0.06)


@pytest.mark.parametrize("patches", [False, True])
@pytest.mark.parametrize("rate", [0.8, 0.95])
def test_known_follows_the_accept_rate(rate, patches):
    accepted = [
        on_fresh([1, *range(6, 15)] * 2, rate, patches=patches, seed=s)[0].known for s in range(12)
    ]
    assert np.mean(accepted) == pytest.approx(rate, abs=0.04)


def test_a_second_photo_of_one_class_moves_the_threshold_a_little():
    for seed in range(10):
        features, owners = draw([2] + [1] * 15, patches=True, seed=seed)
        after, before = (fitted(features.take(slice(n, None)), owners[n:]) for n in (0, 1))
        assert after.calibration.threshold == pytest.approx(before.calibration.threshold, abs=0.15)


def test_copies_are_one_photo_and_outvote_nothing():
    features, owners = draw([4] * 20, patches=True)
    rows, patches, _ = features
    jitter = np.random.default_rng(0).normal(0, 0.004, (240, SIZE)).astype(np.float32)
    copies = Features(rows.repeat(3, 0) + jitter, patches.repeat(3, 0))
    assert (originals(copies, owners.repeat(3)) // 3).tolist() == np.arange(80).repeat(3).tolist()
    assert len({*originals(copies, owners.repeat(3))}) == 80
    alike = Features(rows[0] + jitter[:20], draw([20], patches=True)[0].patches)
    assert len({*originals(alike, np.zeros(20, int))}) == 20
    repeated = np.r_[0, 0, 0, 0:80]
    once, often = fitted(features, owners), fitted(features.take(repeated), owners[repeated])
    np.testing.assert_allclose(once(copies).confidence, often(copies).confidence, atol=0.05)


def test_no_head_sees_the_examples_that_it_is_tested_on():
    features, owners = draw([5] * 6)
    held = learner_of(features, owners, INPUTS).members()
    assert sorted(held.rows) == list(range(30))
    for fold in member_folds(owners, np.ones(30, bool), 30):
        rest = (np.delete(x, fold, 0) for x in (features.vector, owners))
        expected = KernelRidge.fit(*rest, ridge_for(True))(features.vector[fold])
        np.testing.assert_allclose(held.scores[np.isin(held.rows, fold), :-1], expected, atol=1e-4)


@pytest.mark.parametrize("patches", [False, True])
def test_a_gallerys_membership_is_the_verifiers_logit_for_the_same_examples(patches):
    (examples, owners), (queries, _) = draw([1, 3, 25], patches), draw([4], patches, draw=1)
    head = fitted(examples, owners).head
    verifier = INPUTS.verifier._replace(by_vectors=head.network, by_patches=head.network)
    for owner in range(3):
        support = examples.take(owners == owner).take(None)
        logits = verifier(
            support, np.ones(support.vector.shape[:2], np.float32), queries.take(None)
        )
        found = head.membership(head.describe(queries), np.full(4, owner))
        found -= head.scores(head.describe(queries))[:, owner]
        np.testing.assert_allclose(found, 0.1 * np.minimum(logits[0], 4), atol=2e-3)


def test_what_looks_like_a_blank_is_never_known_unless_a_class_does():
    (features, owners), blanks = draw([5] * 4), unit(np.eye(SIZE, dtype=np.float32)[:2])
    near = Features.of_vectors(blanks + 0.3 * features.vector[0])
    lax = fitted(features, owners, 1 - 1e-9, blanks=blanks)
    assert not lax(near).known.any() and lax(features).known.all()
    assert dataclasses.replace(lax, exclusions=Exclusions.fit(blanks, None, None))(near).known.all()
    features.vector[:5] = blanks[0] + 0.3 * features.vector[:5]
    assert fitted(features, owners, blanks=blanks)(near).known.tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize("counts", [[1], [2], [8], [1, 1], [1] * 10])
def test_a_small_gallery_accepts_members_and_rejects_strangers(counts):
    classifier = fitted(*draw(counts, noise=0.5))
    assert classifier.is_validated == (max(counts) > 1)
    assert classifier(draw([30] * len(counts), noise=0.5, draw=1)[0]).known.mean() > 0.8
    assert classifier(draw([1] * 50, seed=9)[0]).known.mean() < 0.3


@pytest.mark.parametrize("width", [0, 15])
def test_identical_features_give_finite_answers(width):
    same = Features(np.ones((6, SIZE), np.float32), np.ones((6, 9 * bool(width), width), np.int8))
    for owners in ([0, 0, 0, 1, 1, 1], range(6)):
        assert all(np.isfinite(value).all() for value in fitted(same, np.array(owners))(same))


@pytest.mark.parametrize("patches", [False, True])
@pytest.mark.parametrize("counts", [[3, 1, 4], [20, 1, 2], [5], [5, 4]], ids=str)
def test_a_classifier_is_one_value_in_numpy_a_graph_a_file_a_pickle_and_threads(counts, patches):
    (examples, owners), (queries, _) = draw(counts, patches), draw([7], patches, draw=1)
    if counts == [5, 4]:  # An inspection has five views of each image.
        examples, queries = (
            Features(x.vector, x.patches.repeat(5, 1)) for x in (examples, queries)
        )
    others, counters = clusters([len(counts) + 1], SIZE, seed=5)[0], draw([2], patches, seed=6)[0]
    extras = {"names": others, "counter_examples": counters} if len(counts) > 1 else {}
    background = Background(0.5 * others[:1], np.float32(0.6))
    if counts != [5, 4]:
        classifier = fitted(
            examples, owners, blanks=others, pile=queries, background=background, **extras
        )
    else:
        defects = KnownDefects(queries.take([0, 1]), np.arange(2), [None, (0, 0, 0.5, 0.5)], 1)
        classifier = fit(InspectionLearner(examples, owners, INPUTS, None, defects))
    asked = np.arange(7, dtype=np.int32) % len(counts)
    specs = Features(*(tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in queries))
    converted = classifier.converted(tf.constant).__call__
    graph = tf.function(converted, [specs, tf.TensorSpec([None], tf.int32)], autograph=False)
    copies = [from_bytes(classifier.to_bytes()), pickle.loads(pickle.dumps(classifier))]
    with ThreadPoolExecutor(4) as pool:
        rows = pool.map(lambda row: classifier(queries.take([row]), asked[[row]]), range(7))
        alone = [np.concat(part) for part in zip(*rows, strict=True)]
    for found in (graph(queries, asked), alone, *(copy(queries, asked) for copy in copies)):
        for part, expected in zip(found, classifier(queries, asked), strict=True):
            np.testing.assert_allclose(part, expected, atol=1e-3)
    for each in (classifier, *copies):
        with pytest.raises(dataclasses.FrozenInstanceError):
            each.labels = ()
        with pytest.raises(ValueError, match="read-only"):
            each.exclusions.vectors[0] = 0


def test_landmarks_cover_every_class_before_any_has_two_and_the_pile_comes_last():
    owners = np.repeat(np.arange(4), [1000, 1, 2, 9])
    assert np.bincount(owners[landmark_rows(owners, 0)]).tolist() == [372, 1, 2, 9]
    assert landmark_rows(owners[-3:], 1000).tolist() == [*range(384)]


def test_a_pile_helps_and_is_never_held_out():
    counts = [1, 1, 2] * 4
    loose, _ = draw([25] * 12 + [10] * 3, True, noise=2, draw=2)  # The last three are strangers.
    examples, owners = draw(counts + [1] * 3, True, noise=2)
    queries, truth = draw([30] * 12 + [0] * 3, True, noise=2, draw=1)
    examples, owners = examples.take(owners < 12), owners[owners < 12]
    learner = learner_of(examples, owners, dataclasses.replace(INPUTS, pile=loose))
    found = [fit(learner)(queries), fitted(examples, owners)(queries)]
    helped, alone = (np.mean(each.probabilities.argmax(1) == truth) for each in found)
    assert helped > alone + 0.05 and len(learner.owners) == sum(counts)


def test_the_logistic_fit_finds_the_least_cross_entropy():
    rng = np.random.default_rng(0)
    yes = rng.normal(0.6, 0.2, 40)
    no = rng.normal(0.2, 0.1, (40, 3))
    weights = rng.dirichlet([5] * 40)

    def loss(line, doubt=1 / 42):
        def cost(logits):
            return (1 - doubt) * np.logaddexp(0, -logits) + doubt * np.logaddexp(0, logits)

        return weights @ cost(line[0] * yes + line[1]) + cost(-line[0] * no - line[1]).mean()

    expected = minimize(loss, [1, 0], tol=1e-9).x
    assert [*PlattScaling.fit(yes, no, weights)] == pytest.approx(expected, rel=1e-3)


def test_the_measures():
    assert mean_and_interval([0, 1, 0, 1]) == pytest.approx((0.5, 1.96 * (1 / 12) ** 0.5))
    assert auroc(np.array([1, 2, 3]), np.array([0, 2])) == pytest.approx(4.5 / 6)
    assert calibration_error(np.array([0.95, 0.95, 0.55]), np.array([1, 0, 1])) == pytest.approx(
        0.45
    )
