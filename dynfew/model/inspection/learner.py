"""Fits an inspection to good parts, their moved copies, and any known defects."""

import math
from collections.abc import Iterable, Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from dynfew.backbones.tiles import VIEWS
from dynfew.base.arrays import ranks, unit
from dynfew.features import Features
from dynfew.images.reading import Box
from dynfew.model.bi_attention import directions
from dynfew.model.calibration.folds import member_folds
from dynfew.model.calibration.trials import PlattScaling
from dynfew.model.calibration.verdict import Confidence, least_sure
from dynfew.model.classifier import Calibration
from dynfew.model.duplicates import near_copies
from dynfew.model.inspection.classifier import DEFECTIVE, Inspection
from dynfew.model.inspection.head import (
    OF_THE_PEAK,
    WORST,
    Bank,
    Defects,
    InspectionHead,
    cell_order,
)
from dynfew.model.learner import FitInputs, HeldOut, Learner
from dynfew.settings import Targets

# Of each product, this many good parts count, and the first few of those have moved copies.
MOST_EXAMPLES, MOST_MOVED = 48, 8
# How much `Inspected.worst` varies between good parts, by patches and by vectors, and how many
# trials that is worth. A lone good part with patches is taken to have fresh ones at the next value.
_SPREAD, _VECTOR_SPREAD, _PRIOR_TRIALS, _LONE = 0.1, 0.45, 2, -0.6
_TRIAL_EXCESS = 0.02  # A trial lacks one good part, and so is this much too far.
# The usual threshold, this many spreads out, must pass this share of the moved copies.
_USUAL_THRESHOLD, _COPIES_PASSED = 1.7, 0.8
# Defects lie this many of the good parts' spreads below them, and vary by this many.
_DEFECTS = NormalDist(-3.5, 2.0)
_LEVELS = (np.arange(200) + 0.5) / 200
_STEEPNESS = 2.0
_PATCHES_OF_A_DEFECT = 16


class Copies(NamedTuple):
    features: Features
    originals: np.ndarray  # the row of each one's good part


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
    """A good part is tried against the others, and so is each of its moved copies."""

    examples: Features

    def __init__(
        self,
        given: Features,
        owners: np.ndarray,
        inputs: FitInputs,
        copies: Copies | None = None,
        defects: KnownDefects | None = None,
    ) -> None:
        # Good parts of a production line are all nearly copies, so only true ones may merge.
        super().__init__(given, owners, inputs, merges=False)
        self.examples = given
        self.groups = np.concat(
            [
                rows[near_copies([unit(given.vector[rows])], 0 * rows)]
                for rows in np.split(np.arange(len(owners)), np.flatnonzero(ranks(owners) == 0)[1:])
            ]
        )
        self._copies = copies or Copies(given.take(slice(0)), np.zeros(0, int))
        self._defects = Defects(np.zeros((0, 0), np.float32), np.zeros((1, 0), np.float32))
        self._usual, self._spread = np.zeros(self.classes), np.ones(self.classes)
        if defects:
            self._defects = self._patches_of(defects)
        self._usual, self._spread, self._trials = self._cross_validate()

    def fit(self, rows: np.ndarray) -> InspectionHead:
        is_kept = np.isin(self._copies.originals, rows)
        vectors, patches, _ = Features.concatenate(
            [self.examples.take(rows), self._copies.features.take(is_kept)]
        )
        owners = self.owners[np.concat([rows, self._copies.originals[is_kept]])].astype(np.int32)
        count = patches.shape[1] // VIEWS
        whole, quarters = (
            Bank.of([np.concat(part[owners == product]) for product in range(self.classes)])
            for part in (patches[:, :count], patches[:, count:])
        )
        scale = self._usual.astype(np.float32), self._spread.astype(np.float32)
        return InspectionHead(unit(vectors), owners, whole, quarters, self._defects, *scale)

    def held_out(self, folds: Iterable[np.ndarray], most: int | None = None) -> Iterator[HeldOut]:
        for fold in folds:
            head = self.fit(np.delete(np.arange(len(self.owners)), fold))
            queries = head.describe(self.examples.take(fold))
            yield HeldOut(fold, head, queries, head.scores(queries))

    def classifier(self, labels: Sequence[str], targets: Targets, sure: float | None) -> Inspection:
        head, trials = self.fit(np.arange(len(self.owners))), self._trials
        good, defects = (np.array([*map(x.inv_cdf, _LEVELS)]) for x in (NormalDist(), _DEFECTS))
        # Widened for the doubt about a mean that few trials gave.
        good *= (doubt := math.sqrt(1 + 1 / (1 + trials / self.classes)))
        threshold = doubt * NormalDist().inv_cdf(1 - targets.accept_rate)
        known = PlattScaling.fit(good, defects)
        confidence = Confidence.fit(known, np.ones(self.classes, bool), targets.stranger_share)
        if sure is None:
            both, share = np.concat([good, defects]), targets.stranger_share
            passes = both >= threshold
            is_defect = np.repeat([False, True], len(good))[passes]
            stream = (
                confidence.member(both[passes]),
                is_defect,
                np.where(is_defect, share, 1 - share),
            )
            sure = least_sure(*stream, trials / (trials + _PRIOR_TRIALS), targets)
        numbers = np.float32(_STEEPNESS), np.float32(threshold)
        calibration = Calibration(*numbers, known, known, confidence, np.float32(sure))
        parts = head, calibration, self.exclusions, self.inputs.verifier
        return Inspection((*labels, DEFECTIVE), trials > 0, *parts)

    def _cross_validate(self) -> tuple[np.ndarray, np.ndarray, int]:
        """Each product's usual `worst` and its spread, and the number of trials."""
        plain = np.full(len(self.owners), np.nan)
        moved = np.full(len(self._copies.originals), np.nan)
        for held in self.held_out(member_folds(self.owners, self.groups)):
            plain[held.rows] = held.queries.worst()
            if (own := np.isin(self._copies.originals, held.rows)).any():
                moved[own] = held.head.describe(self._copies.features.take(own)).worst()
        prior = _SPREAD if self.examples.has_patches else _VECTOR_SPREAD
        # By its vector, a second photo of a class is about a third as far away as unrelated ones.
        lone = _LONE if self.examples.has_patches else math.log(max(self.unrelated, 1e-3) / 3)
        usual, spread = np.full(self.classes, lone), np.full(self.classes, prior)
        for product in np.unique(self.owners[np.isfinite(plain)]):
            own = plain[(self.owners == product) & np.isfinite(plain)]
            copies = moved[(self.owners[self._copies.originals] == product) & np.isfinite(moved)]
            squares = own.var() * len(own) + _PRIOR_TRIALS * prior**2
            spread[product] = math.sqrt(squares / (len(own) - 1 + _PRIOR_TRIALS))
            usual[product] = own.mean() - _TRIAL_EXCESS
            # If a fixture holds every example alike, only the copies show how a moved part scores.
            if len(copies):
                least = np.quantile(copies, _COPIES_PASSED) - _USUAL_THRESHOLD * spread[product]
                usual[product] = max(usual[product], least)
        return usual, spread, int(np.isfinite(plain).sum())

    def _patches_of(self, defects: KnownDefects) -> Defects:
        """Each defect's cells that are farthest from the good parts, within any box that it has."""
        kinds = np.arange(defects.named + 1)[:, None]
        if not self.examples.has_patches:
            return Defects(self._defects.rows, np.zeros((len(kinds), 0), np.float32))
        cells = self.fit(np.arange(len(self.owners))).describe(defects.features).cells
        side, count = math.isqrt(cells.shape[1]), cells.shape[1] // 4
        down, across = np.divmod(np.arange(side * side), side)
        rows, owners = [], []
        for distances, patches, kind, spot in zip(
            cells, defects.features.patches, defects.kinds, defects.spots, strict=True
        ):
            left, top, right, bottom = np.multiply(spot or (0, 0, 1, 1), side)
            inside = (across + 1 > left) & (across <= right) & (down + 1 > top) & (down <= bottom)
            order = np.argsort(-distances * inside)[: _PATCHES_OF_A_DEFECT if spot else WORST]
            order = order[inside[order] & (distances[order] >= OF_THE_PEAK * distances[order[0]])]
            rows.append(directions(patches[count:][cell_order(count)[order]]))
            owners += [kind] * len(order)
        return Defects(np.concat(rows), np.where(kinds == owners, 0, 9).astype(np.float32))
