"""The head of a gallery of several classes: the ridge names a class, and the network checks it."""

import math
from typing import Any, NamedTuple

import numpy as np

from dynfew.base.arrays import namespace, pick, products
from dynfew.features import Array, Features
from dynfew.model.bi_attention import best_matches
from dynfew.model.classes.background import Background
from dynfew.model.classes.names import Names
from dynfew.model.classifier import Classifier
from dynfew.model.exclusions import EXCLUDED
from dynfew.model.relational import MOST_EXAMPLES, Relational, representatives
from dynfew.model.ridge import KernelFeatures, KernelRidge, Landmarks

# A membership is the ridge's score, which knows the rival classes, plus this much of the logit.
_LOGIT_WEIGHT = 0.1
# A near copy of an example has a far higher logit, which would skew the spread of held-out scores.
_HIGHEST_LOGIT = 4.0
# For a heat map, this many landmarks show how well a patch matches images at large.
_BACKGROUND = 24


class Members(NamedTuple):
    """The examples of every class."""

    examples: KernelFeatures
    starts: Array  # [C]
    counts: Array  # [C]
    slots: Array  # [n]: 0, 1, 2 and so on, up to the largest count

    @classmethod
    def of(cls, examples: KernelFeatures, owners: np.ndarray, whitened: bool = False) -> "Members":
        """Their `plain` vectors are kept only if they differ, for `Background`."""
        counts = np.bincount(owners).astype(np.int32)
        starts = np.cumsum(counts, dtype=np.int32) - counts
        none = examples.plain[:, :0]
        examples = examples._replace(plain=examples.plain if whitened else none, colours=none)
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
    """In `ridge`, any counter-examples are one more class, which is never an answer."""

    landmarks: Landmarks
    colour_share: Array  # [1], or empty if the examples have no miniatures
    ridge: KernelRidge
    members: Members
    network: Relational
    names: Names
    background: Background

    @property
    def uses_tiles(self) -> bool:
        return False

    def describe(self, images: Features) -> KernelFeatures:
        return self.landmarks(images)

    def scores(self, queries: KernelFeatures) -> Array:
        xp, count = namespace(queries.vector), self.members.counts.shape[0]
        found = self.ridge(self._joint(queries))
        counters = xp.concat([found[:, count:], 0 * found[:, :1] + EXCLUDED], 1)
        classes = self.names.scores(found[:, :count], queries.plain)
        # Counter-examples have no name, and must lose nothing by that.
        boost = xp.maximum(xp.max(classes, -1) - xp.max(found[:, :count], -1), 0.0)
        return xp.concat([classes, (xp.max(counters, -1) + boost)[:, None]], 1)

    def membership(self, queries: KernelFeatures, classes: Array) -> Array:
        xp = namespace(queries.vector)
        own = xp.minimum(classes, self.members.counts.shape[0] - 1)
        logits = xp.minimum(self.network(*self.members.similarities(queries, own)), _HIGHEST_LOGIT)
        found = self.ridge.of_one(self._joint(queries), own) + _LOGIT_WEIGHT * logits
        found = self.background.unless_unrelated(found, queries, self.members.examples)
        return self.names.memberships(found, queries.plain, classes)

    def _joint(self, queries: KernelFeatures) -> Array:
        colour = self.colour_share if self.colour_share.shape[0] else None
        return queries.joint(self.landmarks.similarity.attention.share, colour)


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
