"""The head of a gallery of several classes: the ridge names a class, and the network checks it."""

import math
from typing import Any, NamedTuple

import numpy as np

from dynfew.base.arrays import namespace, pick, products, ranks, unit
from dynfew.features import Array, Features
from dynfew.model.calibration.folds import member_folds, other_classes
from dynfew.model.calibration.prior import Expected
from dynfew.model.calibration.trials import PlattScaling, class_balanced, trust
from dynfew.model.classifier import Classifier
from dynfew.model.duplicates import near_copies
from dynfew.model.heads import pile
from dynfew.model.heads.background import Background
from dynfew.model.heads.base import FitInputs
from dynfew.model.heads.calibrating import CalibratingLearner
from dynfew.model.heads.names import Names
from dynfew.model.heads.relational import MOST_EXAMPLES, Relational, Verifier, representatives
from dynfew.model.heads.ridge import KernelFeatures, KernelRidge, Landmarks
from dynfew.model.similarity import best_matches, distance_between_classes

# A membership is the ridge's score, which knows the rival classes, plus this much of the logit.
_LOGIT_WEIGHT = 0.1
# A near copy of an example has a far higher logit, which would skew the spread of the trials.
_HIGHEST_LOGIT = 4.0
# A membership loses this share of the nearest counter-example's, as far as that is above the next.
_COUNTER_WEIGHT, _COUNTER_FLOOR = 0.8, 0.1
# The prior knows neither counter-examples nor names. Members' memberships are this much lower if
# all examples are nearer to a counter-example than to another class, and if names choose the class.
_BESIDE_COUNTERS, _BY_NAMES = 0.6, 0.09
# Two photos of a class are this share as far apart as those of typical different classes.
_WITHIN_A_CLASS = 0.6
# Fitting matches every example with every landmark, so large galleries get fewer of them.
_MATCHES = 600_000
_LANDMARKS = 48, 384
# For a heat map, this many landmarks show how well a patch matches images at large.
_BACKGROUND = 24
_VERIFIER_TRIALS = 300


class Members(NamedTuple):
    """The examples of every class."""

    examples: KernelFeatures
    starts: Array  # [C]
    counts: Array  # [C]
    slots: Array  # [n]: 0, 1, 2 and so on, up to the largest count

    @classmethod
    def of(cls, examples: KernelFeatures, owners: np.ndarray) -> "Members":
        counts = np.bincount(owners).astype(np.int32)
        starts = np.cumsum(counts, dtype=np.int32) - counts
        examples = examples._replace(plain=examples.plain[:, :0])
        return cls(examples, starts, counts, np.arange(counts.max(), dtype=np.int32))

    def similarities(self, queries: KernelFeatures, classes: Array) -> tuple[Array, Array, Array]:
        """What `Relational` takes, for each query and its one of `classes` [Q]."""
        xp = namespace(queries.vector)
        starts, counts = (xp.take(x, classes)[:, None] for x in (self.starts, self.counts))
        rows = starts + xp.minimum(self.slots, counts - 1)
        used = xp.astype(counts > self.slots, xp.float32)
        if self.slots.shape[0] > MOST_EXAMPLES:
            cosines = pick(products(queries.vector, self.examples.vector), rows)
            chosen, used = representatives(cosines, used)
            rows = pick(rows, chosen)
        parts = [xp.take(part, rows, axis=0) for part in self.examples.parts]
        to_query = [
            products(q[:, None], x)[:, 0] for q, x in zip(queries.parts, parts, strict=True)
        ]
        return xp.stack(to_query, -1), xp.stack([products(x, x) for x in parts], -1), used


class ClassHead(NamedTuple):
    """In `ridge` and `members`, each counter-example follows the classes as one of its own."""

    landmarks: Landmarks
    ridge: KernelRidge
    members: Members
    network: Relational
    names: Names
    background: Background
    classes: Array  # [C]: 0, 1, 2 and so on, for the classes that have photos

    @property
    def uses_tiles(self) -> bool:
        return False

    def describe(self, images: Features) -> KernelFeatures:
        return self.landmarks(images)

    def scores(self, queries: KernelFeatures) -> Array:
        by_photos = self.ridge(self._joint(queries), slice(self.classes.shape[0]))
        return self.names.scores(by_photos, queries.plain)

    def membership(self, queries: KernelFeatures, classes: Array) -> Array:
        xp, count = namespace(queries.vector), self.classes.shape[0]
        found = self._by_photos(queries, xp.minimum(classes, count - 1))
        found = self.background.unless_unrelated(found, queries, self.members.examples)
        found = self.names.memberships(found, queries.plain, classes)
        if self.ridge.weights.shape[0] == count:
            return found
        nearest = xp.argmax(self.ridge(self._joint(queries), slice(count, None)), -1)
        rival = self._by_photos(queries, count + xp.astype(nearest, xp.int32))
        return found - _COUNTER_WEIGHT * xp.maximum(rival - _COUNTER_FLOOR, 0.0)

    def _by_photos(self, queries: KernelFeatures, classes: Array) -> Array:
        logits = self.network(*self.members.similarities(queries, classes))
        logits = namespace(logits).minimum(logits, _HIGHEST_LOGIT)
        return self.ridge.of_one(self._joint(queries), classes) + _LOGIT_WEIGHT * logits

    def _joint(self, queries: KernelFeatures) -> Array:
        return queries.joint(self.landmarks.similarity.attention.share)


class PhotoClassifier(Classifier, kind="classifier", head=ClassHead):
    head: ClassHead

    def heat(
        self, query: Features, described: Any, examples: Features, known: bool
    ) -> np.ndarray | None:
        """What matched the class or, if the image is not known, what did not."""
        similarity, landmarks, _ = self.head.landmarks
        if not (len(landmarks) and examples.has_patches):
            return None
        asked, own = map(similarity.attention.projected, (query.patches[None], examples.patches))
        match = best_matches(asked, own)[0][0]
        heat = -match.max(1)
        if known:  # A plain background matches every class, and so says nothing of this one.
            others = landmarks[:: 1 + len(landmarks) // _BACKGROUND]
            heat = match.mean(1) - np.median(best_matches(asked, others)[0][0], 1)
        heat = np.maximum(heat - np.median(heat), 0)  # The lower half counts as nothing.
        return heat.reshape(math.isqrt(len(heat)), -1) / max(heat.max(), 1e-6)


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
