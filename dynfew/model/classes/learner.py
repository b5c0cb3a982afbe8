"""Fits the head of a gallery of classes."""

import numpy as np

from dynfew.base.arrays import class_means, ranks, unit
from dynfew.features import Features
from dynfew.model import colour
from dynfew.model.calibration.prior import Expected
from dynfew.model.classes import pile
from dynfew.model.classes.background import Background
from dynfew.model.classes.calibrated import CalibratingLearner
from dynfew.model.classes.head import ClassHead, Members, PhotoClassifier
from dynfew.model.classes.names import Names
from dynfew.model.learner import FitInputs
from dynfew.model.relational import Relational
from dynfew.model.ridge import KernelFeatures, KernelRidge, Landmarks, ridge_for
from dynfew.model.similarity import distance_between_classes

# The prior knows no names. Members' memberships are this much lower if names choose the class.
_BY_NAMES = 0.09
# Two photos of a class are this share as far apart as those of typical different classes.
_WITHIN_A_CLASS = 0.6
# Fitting matches every example with every landmark, so large galleries get fewer of them.
_MATCHES = 600_000
_LANDMARKS = 48, 384


class ClassLearner(CalibratingLearner):
    kind = PhotoClassifier
    examples: KernelFeatures

    def __init__(self, given: Features, owners: np.ndarray, inputs: FitInputs) -> None:
        super().__init__(given, owners, inputs)
        extras = inputs.counter_examples, inputs.pile if len(owners) <= pile.MOST_EXAMPLES else None
        counters, loose = (given.take(slice(0)) if x is None else x for x in extras)
        # For landmarks, the counter-examples are one more class.
        owners = np.concat([owners, np.full(len(counters.vector), self.classes)])
        self._landmarks, described = Landmarks.fit(
            inputs.verifier.similarity,
            Features.concatenate([given, counters, loose]),
            landmark_rows(owners, len(loose.vector)),
        )
        if not inputs.is_general:
            described = described._replace(colours=described.colours[:, :0])
        self.examples = described.take(self.originals)
        # By indices, since a slice would keep all of `described` in memory.
        self._counters = described.take(np.arange(len(self.photos), len(owners)))
        self._pile = described.take(np.arange(len(owners), len(described.vector)))
        # A photo is learnt from the mean of its versions, so that they outvote no other photo.
        order = np.argsort(self.photos, kind="stable")
        self._means = KernelFeatures(
            *(class_means(x[order], self.photos[order]) for x in described)
        )
        self.counts = np.bincount(self.owners).astype(np.float32)
        # The gallery's own classes show what a usual distance is in its domain.
        self.distances = np.array(
            [distance_between_classes(part, self.owners) for part in self.examples.parts]
        )

    def fit(self, rows: np.ndarray) -> ClassHead:
        _, owners = np.unique(self.owners[rows], return_inverse=True)
        photos, share = self._means.take(rows), self._landmarks.similarity.attention.share
        colour_share = colour.share(photos.colours, photos.joint(share), owners)
        joint, counters, loose = (
            x.joint(share, colour_share) for x in (photos, self._counters, self._pile)
        )
        if owners.any() or len(counters):
            both = np.pad(owners, (0, len(counters)), constant_values=(count := owners[-1] + 1))
            joint = np.concat([joint, counters])
            ridge = pile.self_trained(joint, both, loose, ridge_for(self.inputs.is_general), count)
        else:  # A lone class has no rival to regress against.
            ridge = KernelRidge(0 * joint[0], unit(joint.mean(0))[None])
        whitened = bool(self.inputs.verifier.similarity.whitening.gains.size)
        members, network = Members.of(photos, owners, whitened), self._network(len(self.distances))
        parts = ridge, members, network, self._names(rows), Background.none()
        return ClassHead(self._landmarks, np.full(int(photos.colours.any()), colour_share), *parts)

    def head(self) -> ClassHead:
        """Only this one has a background: an excluded example would distort the calibration."""
        background = self.inputs.background.for_gallery(self._means, self.owners)
        return self.fit(np.arange(len(self.owners)))._replace(background=background)

    def expected(self) -> Expected:
        if self.classes == 1:
            usual = self._network(len(self.distances)).usual
            mean = 1.1 - _WITHIN_A_CLASS * self.inputs.verifier.similarity.kernel(usual)
            return Expected(mean, 0.15, 10.0, mean)
        prior = self.inputs.priors.expected(self.counts, self.distances)
        lower = _BY_NAMES * self._names(np.arange(len(self.owners))).strength ** 2
        return prior._replace(mean=prior.mean - lower, tried=prior.tried - lower)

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
