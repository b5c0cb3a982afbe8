"""Fits the head of a gallery of classes."""

import numpy as np

from dynfew.base.arrays import ranks, unit
from dynfew.features import Features
from dynfew.model.calibration.folds import member_folds, other_classes
from dynfew.model.calibration.prior import Expected
from dynfew.model.calibration.trials import PlattScaling, class_balanced, trust
from dynfew.model.classes import pile
from dynfew.model.classes.background import Background
from dynfew.model.classes.calibrated import CalibratingLearner
from dynfew.model.classes.head import ClassHead, Members, PhotoClassifier
from dynfew.model.classes.names import Names
from dynfew.model.duplicates import near_copies
from dynfew.model.learner import FitInputs
from dynfew.model.relational import Relational, Verifier
from dynfew.model.ridge import KernelFeatures, KernelRidge, Landmarks
from dynfew.model.similarity import distance_between_classes

# The prior knows neither counter-examples nor names. Members' memberships are this much lower if
# all examples are nearer to a counter-example than to another class, and if names choose the class.
_BESIDE_COUNTERS, _BY_NAMES = 0.6, 0.09
# Two photos of a class are this share as far apart as those of typical different classes.
_WITHIN_A_CLASS = 0.6
# Fitting matches every example with every landmark, so large galleries get fewer of them.
_MATCHES = 600_000
_LANDMARKS = 48, 384
_VERIFIER_TRIALS = 300


class ClassLearner(CalibratingLearner):
    kind = PhotoClassifier
    examples: KernelFeatures

    def __init__(self, given: Features, owners: np.ndarray, inputs: FitInputs) -> None:
        super().__init__(given, owners, inputs)
        count, has_patches = len(self.owners), self.distinct.has_patches
        extras = inputs.counter_examples, inputs.pile if count <= pile.MOST_EXAMPLES else None
        counters, loose = (
            self.distinct.take(slice(0)) if x is None else x if has_patches else x.without_patches()
            for x in extras
        )
        # For landmarks, the counter-examples are one more class.
        owners = np.concat([self.owners, np.full(len(counters.vector), self.classes)])
        self._landmarks, self._described = Landmarks.fit(
            inputs.verifier.similarity,
            Features.concatenate([self.distinct, counters, loose]),
            landmark_rows(owners, len(loose.vector)),
        )
        self.examples = self._described.take(slice(count))
        self._counters = np.arange(count, len(owners))
        self._pile = self._described.take(slice(len(owners), None))
        self.groups = near_copies(self.examples.parts, self.owners)
        self.counts = np.bincount(self.owners[np.unique(self.groups)]).astype(np.float32)
        # The gallery's own classes show what a usual distance is in its domain.
        self.distances = np.array(
            [distance_between_classes(part, self.owners) for part in self.examples.parts]
        )

    def fit(self, rows: np.ndarray) -> ClassHead:
        _, owners = np.unique(self.owners[rows], return_inverse=True)
        classes, names = owners[-1] + 1, self._names(rows)
        examples = self._described.take(np.concat([rows, self._counters]))
        owners = np.concat([owners, classes + np.arange(len(self._counters))])
        share, strength = self._landmarks.similarity.attention.share, self.inputs.ridge
        if len(self._pile.vector) and classes > 1:
            loose = self._pile.joint(share)
            ridge = pile.self_trained(examples.joint(share), owners, loose, strength, classes)
        else:
            ridge = KernelRidge.fit(examples.joint(share), owners, strength, classes)
        if not owners.any():  # A lone class has no rival to regress against.
            ridge = KernelRidge(0 * ridge.centre, unit(ridge.centre)[None])
        parts = ridge, Members.of(examples, owners), self._network(len(self.distances)), names
        return ClassHead(
            self._landmarks, *parts, Background.none(), np.arange(classes, dtype=np.int32)
        )

    def head(self) -> ClassHead:
        """Only this one has a background, since an excluded trial would distort the calibration."""
        background = self.inputs.background.for_gallery(self.examples, self.owners, self.groups)
        return self.fit(np.arange(len(self.owners)))._replace(background=background)

    def expected(self) -> Expected:
        if self.classes == 1:
            usual = self._network(len(self.distances)).usual
            mean = 1.1 - _WITHIN_A_CLASS * self.inputs.verifier.similarity.kernel(usual)
            return Expected(mean, 0.15, 1.0, mean)
        prior = self.inputs.priors.expected(self.counts, self.distances)
        lower = _BY_NAMES * self._names(np.arange(len(self.owners))).strength ** 2
        if len(self._counters):
            rows = np.arange(len(self.owners))[:: 1 + len(self.owners) // _VERIFIER_TRIALS]
            cosines = self.examples.vector[rows] @ self._described.vector.T
            rival = np.where(
                self.owners[rows, None] == self.owners, -1, cosines[:, : len(self.owners)]
            )
            lower += _BESIDE_COUNTERS * np.mean(cosines[:, self._counters].max(1) > rival.max(1))
        return prior._replace(mean=prior.mean - lower, tried=prior.tried - lower)

    def by_photos(self) -> np.ndarray:
        """A lone class cannot show what strangers are like, so it is trusted only as a name is."""
        return super().by_photos() & (self.classes > 1)

    def verifier(self) -> Verifier:
        """Each network is rescaled so that it tells held-out examples from other classes'."""
        if self.classes == 1:
            return self.inputs.verifier
        sizes = range(1, len(self.distances) + 1)
        networks, trials, truth = [*map(self._network, sizes)], [], []
        for fold in member_folds(self.owners, self.groups, _VERIFIER_TRIALS):
            rest, own = np.delete(np.arange(len(self.owners)), fold), self.owners[fold]
            members = Members.of(self.examples.take(rest), self.owners[rest])
            truth.append(own)
            asked = own, *other_classes(own, self.classes, 1)
            trials.append([members.similarities(self.examples.take(fold), each) for each in asked])
        if trials:
            owners = np.concat(truth)
            for size, network in zip(sizes, networks, strict=True):
                yes, no = (
                    np.concat([network(q[..., :size], x[..., :size], used) for q, x, used in side])
                    for side in zip(*trials, strict=True)
                )
                slope, offset = PlattScaling.fit(yes, no, class_balanced(owners))
                weight = trust(owners, self.classes, for_spread=True)
                networks[size - 1] = network.rescaled(1 + weight * (slope - 1), weight * offset)
        given = self.inputs.verifier
        return Verifier(given.similarity, *[*networks, given.by_patches][:2])

    def _names(self, rows: np.ndarray) -> Names:
        if (names := self.inputs.names) is None:
            return Names.none()
        present, owners = np.unique(self.owners[rows], return_inverse=True)
        vectors = np.concat([names[present], names[self.classes :]])
        return Names.fit(vectors, self.examples.plain[rows], owners)

    def _network(self, similarities: int) -> Relational:
        network = self.inputs.verifier.network(similarities)
        if self.classes == 1:  # It cannot show how far apart classes lie.
            return network
        return network.in_domain(self.distances[:similarities], is_measured=True)


def landmark_rows(owners: np.ndarray, spare: int) -> np.ndarray:
    """As many as are afforded: each class's first example, each second, and so on, then `spare`."""
    shuffled = np.random.default_rng(0).permutation(len(owners))
    count = np.clip(_MATCHES // (len(owners) + spare), *_LANDMARKS)
    order = np.concat([np.lexsort((shuffled, ranks(owners))), len(owners) + np.arange(spare)])
    return np.sort(order[:count])
