"""Fits an inspection to good parts, their moved copies, and any known defects."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from dynfew.base.arrays import unit
from dynfew.features import Features
from dynfew.images.reading import Box
from dynfew.model.calibration.budget import Stream
from dynfew.model.calibration.distribution import LEVELS
from dynfew.model.calibration.folds import member_folds
from dynfew.model.calibration.scaling import PlattScaling
from dynfew.model.classifier import NEVER, Calibration
from dynfew.model.inspection.classifier import DEFECTIVE, Inspection
from dynfew.model.inspection.head import (
    OF_THE_PEAK,
    WORST,
    Bank,
    Cells,
    Defects,
    Inspected,
    InspectionHead,
)
from dynfew.model.learner import MOST_HELD_OUT, FitInputs, HeldOut, Learner
from dynfew.settings import Targets

# Of each product, this many good parts count, and the first few of those have moved copies.
MOST_EXAMPLES, MOST_MOVED = 48, 8
# The prior on `Inspected.worst`, without patches and with them: where fresh good parts lie if a
# product has only one example, and their spread. The spread is worth this many parts.
_LONE, _SPREAD, _PRIOR_PARTS = (-2.0, -0.6), (0.45, 0.1), 2
# A moved copy's blur and filled edges look like faint defects, so a match there counts as farther,
# by this share of a good part's distance.
_HANDICAP = 0.2
_COPIES_PASSED = 0.8  # of the moved copies, at the default accept rate
# Until some are enrolled, defects lie this many of the good parts' spreads below them.
_DEFECTS = NormalDist(-3.5, 2.0)
_NORMAL = np.array([*map(NormalDist().inv_cdf, LEVELS)])
_STEEPNESS = 2.0


class Copies(NamedTuple):
    features: Features
    originals: np.ndarray  # the row of each one's good part
    are_usual: bool = False  # whether the user has said that parts lie like this


class KnownDefects(NamedTuple):
    features: Features
    kinds: np.ndarray  # [K], from 0 to `named` for a defect that has no name
    spots: Sequence[Box | None]  # as shares
    named: int


def counted(vectors: np.ndarray) -> np.ndarray:
    """Which of a product's good parts [N, d] count. Each is the least like those before it."""
    rows, chosen = unit(vectors), [0]
    nearest = rows @ rows[0]
    while len(chosen) < min(len(rows), MOST_EXAMPLES):
        nearest[chosen] = np.inf
        chosen.append(int(nearest.argmin()))
        nearest = np.maximum(nearest, rows @ rows[chosen[-1]])
    return np.array(chosen)


class InspectionLearner(Learner):
    """A good part is held out against the others, and so is each of its moved copies."""

    examples: Inspected  # Each was described by a head that lacked it, if there is one.
    are_parts = True

    def __init__(
        self,
        given: Features,
        owners: np.ndarray,
        inputs: FitInputs,
        copies: Copies | None = None,
        defects: KnownDefects | None = None,
    ) -> None:
        super().__init__(given, owners, inputs)
        copies = copies or Copies(given.take(slice(0)), np.zeros(0, int))
        self._parts = Features.concatenate([given, copies.features])
        self._photos = np.concat([self.photos, self.photos[copies.originals]])
        self._handicaps = np.zeros(len(self._photos))
        self._defects = Defects(np.zeros((0, 0), np.float32), np.zeros((1, 0), np.float32))
        self._usual, self._spread, self._slack = np.ones((3, self.classes), np.float32)
        for product in () if copies.are_usual else np.flatnonzero(np.bincount(self.owners) > 1):
            first = np.flatnonzero(self.owners == product)[:1]
            [worst] = self.without(first).describe(given.take(self.originals[first])).worst()
            is_own = self.owners[self._photos] == product
            self._handicaps[len(owners) :][is_own[len(owners) :]] = _HANDICAP * np.exp(worst)
        # Known defects are scored without their own patches, as fresh ones would be.
        self._flawed = defects and self.head().describe(defects.features)
        if defects and self._flawed:
            self._defects = _patches_of(defects, self._flawed.cells)
        self._cross_validate(copies.are_usual)

    def fit(self, rows: np.ndarray) -> InspectionHead:
        is_kept = np.isin(self._photos, rows)
        parts, owners = self._parts.take(is_kept), self.owners[self._photos[is_kept]]
        rest = (
            Bank.of(Cells.of(parts), owners, self._handicaps[is_kept]),
            self._defects,
            self._usual,
            self._spread,
            self._slack,
        )
        return InspectionHead(unit(parts.vector), owners.astype(np.int32), *rest)

    def members(self, most: int = MOST_HELD_OUT) -> HeldOut:
        return self.scored(self.head(), self._held) if len(self._held) else HeldOut.joined([])

    def classifier(self, labels: Sequence[str], targets: Targets, sure: float | None) -> Inspection:
        """Memberships are in spreads of the good parts, and are taken to be normal."""
        head, count = self.head(), int(np.bincount(self.owners[self._held], None, 1).min())
        good = _NORMAL * (widening := math.sqrt(1 + 1 / (1 + count)))
        threshold = widening * NormalDist().inv_cdf(1 - targets.accept_rate)
        defects = _DEFECTS.mean + _DEFECTS.stdev * _NORMAL
        if self._flawed:  # Each known defect weighs as much as the whole assumption.
            product = self._flawed.product
            scores = head.membership(self._flawed, product) - self._slack[product]
            both = np.concat([defects, *(scores[:, None] + _NORMAL)])
            defects = np.quantile(both.clip(defects[0]), LEVELS)
        known, doubt = PlattScaling.fit(good, defects), ""
        member = known.at(1 - targets.stranger_share)
        if sure is None and not len(self._held):
            sure, doubt = NEVER, "no part is called good yet, since none can be held out: add more"
        elif sure is None:
            # Few parts place the threshold only roughly. A good part clears its 99% bound.
            clear = threshold + NormalDist().inv_cdf(0.99) * math.sqrt(
                (1 + threshold**2 / 2) / max(count, 1)
            )
            both, is_defect = np.concat([good, defects]), np.repeat([False, True], len(good))
            confidence = member(both) * (both >= clear)
            stream = Stream.of(confidence, is_defect, is_defect, targets.stranger_share)
            if (sure := stream.lowest_threshold(targets.max_error, prior=0)) is None:
                sure, doubt = (
                    NEVER,
                    (
                        "no part is called good, since defects come too near the good parts for "
                        f"an error of {targets.max_error:.1%}: add good parts, or raise --max_error"
                    ),
                )
        numbers, ones = (np.float32(_STEEPNESS), np.float32(threshold)), np.ones(0, np.float32)
        calibration = Calibration(*numbers, known, known, member, ones, np.float32(sure))
        parts = head, calibration, self.exclusions, self.inputs.verifier
        return Inspection((*labels, DEFECTIVE), bool(len(self._held)), doubt, *parts)

    def _cross_validate(self, are_usual: bool) -> None:
        """Sets each product's usual `worst` and its spread."""
        is_copy = np.arange(len(self._photos)) >= len(self.photos)
        is_asked = is_copy | np.isin(np.arange(len(is_copy)), self.originals)
        self.examples = (
            self.head().describe(self.given.take(self.originals[:1])).take(0 * self.owners)
        )
        worst = np.full(len(is_copy), np.nan)
        for fold in member_folds(self.owners, self.is_fresh, MOST_HELD_OUT):
            rows = np.flatnonzero(np.isin(self._photos, fold) & is_asked)
            found = self.without(fold).describe(self._parts.take(rows))
            worst[rows] = found.worst()
            for whole, part in zip(self.examples, found, strict=True):
                whole[fold] = part[: len(fold)]
        self._held = np.flatnonzero(np.isfinite(worst[self.originals]))
        prior = _SPREAD[self.given.has_patches]
        self._usual[:], self._spread[:], self._slack[:] = _LONE[self.given.has_patches], prior, 0
        for product in np.unique(self.owners[self._held]):
            is_own = (self.owners[self._photos] == product) & np.isfinite(worst)
            own, copies = worst[is_own & ~is_copy], worst[is_own & is_copy]
            squares = own.var() * len(own) + _PRIOR_PARTS * prior**2
            self._spread[product] = spread = math.sqrt(squares / (len(own) - 1 + _PRIOR_PARTS))
            # If a fixture holds every example alike, only the copies show how a moved part scores.
            reach = spread * NormalDist().inv_cdf(Targets.accept_rate)
            moved = np.quantile(copies, _COPIES_PASSED) - reach if len(copies) else -np.inf
            self._usual[product] = usual = max(own.mean(), moved)
            self._slack[product] = 0 if are_usual else (usual - own.mean()) / spread


def _patches_of(defects: KnownDefects, cells: np.ndarray) -> Defects:
    """Each defect's cells that are farthest from the good parts, within any box that it has."""
    kinds = np.arange(defects.named + 1)[:, None]
    if not defects.features.has_patches:
        return Defects(np.zeros((0, 0), np.float32), np.zeros((len(kinds), 0), np.float32))
    side = math.isqrt(cells.shape[1])
    down, across = np.divmod(np.arange(side * side), side)
    rows, owners = [], []
    for distances, patches, kind, spot in zip(
        cells, Cells.of(defects.features).patches, defects.kinds, defects.spots, strict=True
    ):
        left, top, right, bottom = np.multiply(spot or (0, 0, 1, 1), side)
        inside = (across + 1 > left) & (across <= right) & (down + 1 > top) & (down <= bottom)
        order = np.argsort(-distances * inside)[: math.ceil(WORST * side**2) * (2 if spot else 1)]
        order = order[inside[order] & (distances[order] >= OF_THE_PEAK * distances[order[0]])]
        rows.append(patches[order])
        owners += [kind] * len(order)
    return Defects(np.concat(rows), np.where(kinds == owners, 0, 9).astype(np.float32))
