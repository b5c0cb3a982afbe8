"""Fits what ships with each named backbone, with and without each of the twelve sets.

usage: python -m experiments.tuning [--ship]

The other experiments score each set with the tuning that left it out. Finished parts are kept under
--runs.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from absl import flags

from dynfew.backbones.networks.base import PATCH_SIDE, PATCH_WIDTH
from dynfew.backbones.weights.catalogue import PROJECTIONS, RECORDS
from dynfew.base import storage
from dynfew.base.arrays import unit
from dynfew.base.storage import Json
from dynfew.features import Features
from dynfew.model.bi_attention import Attention
from dynfew.model.calibration.prior import COUNT_TRAITS, Priors, traits
from dynfew.model.calibration.scaling import best_temperature
from dynfew.model.classes.background import Background
from dynfew.model.classes.learner import ClassLearner
from dynfew.model.learner import FitInputs
from dynfew.model.relational import Relational, Verifier
from dynfew.model.ridge import Landmarks
from dynfew.model.similarity import Similarity
from dynfew.model.tuning import GENERAL, TUNED, Tuning
from dynfew.model.whitening import Whitening
from dynfew.settings import DEFAULT_BACKBONE
from dynfew.training.examples import Examples
from experiments import common, networks, sets, similarities

SHIP = flags.DEFINE_bool("ship", False, "Also write the package's files.")
T = TypeVar("T")

_SHARES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
# For a backbone that has not been tuned: the median of the named ones' shares, a mild focus, and a
# guess at its usual distances.
_GENERAL_SHARE, _GENERAL_FOCUS, _GENERAL_USUAL = 0.8, 2.0, np.array([0.7, 0.6], np.float32)
# This share of pairs from different sets is below the background's floor.
_UNRELATED, _FROM_EACH = 0.99, 14
# Seeds from here on, so that no episode is one of the benchmark's.
_SEED = 1000


class Networks(NamedTuple):
    by_vectors: Relational
    by_patches: Relational


class _Gallery(NamedTuple):
    """What the prior is fitted to."""

    traits: np.ndarray
    members: np.ndarray  # fresh members' best memberships
    temperature: float
    tried: float  # the mean in cross-validation, or NaN


def _kept(kind: type[T], make: Callable[[], T], *name: object) -> T:
    path = Path(common.RUNS.value, "tuning", "-".join(map(str, name)) + ".npz")
    if not path.exists():
        storage.save(path, {}, storage.flattened(make()))
    return storage.unflattened(kind, storage.unpack(path)[1])


def _known(
    backbone: str, name: str, share: float, focus: float, used: Networks
) -> tuple[Examples, FitInputs]:
    """A set whose matches are looked up by each image's one "patch", which is its row number.

    It has no miniatures, since the tuning is also for callers that have none.
    """
    table, matches = sets.raw(backbone, name), similarities.of_set(backbone, name, focus)[..., 1]

    class Known(Attention):
        def projected(self, patches: np.ndarray) -> np.ndarray:
            return patches

        def match(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return matches[np.ix_(a.ravel(), b.ravel())]

    rows = np.arange(len(table.rows)).reshape(-1, 1, 1) if share else None
    similarity = Similarity(Whitening.none(), Known(None, None, np.float32(share)))
    priors = Priors(*np.zeros((2, 4, COUNT_TRAITS)))
    return dataclasses.replace(table, patches=rows, miniatures=None), FitInputs(
        Verifier(similarity, *used), priors
    )


@functools.cache
def _accuracy(backbone: str, name: str, share: float, focus: float) -> float:
    unused = (Relational.untrained(np.ones(n), 1, np.random.default_rng(0)) for n in (1, 2))
    table, inputs = _known(backbone, name, share, focus, Networks(*unused))
    episodes = [e for n in (1, 10) for e in sets.episodes(table, 14, n, 12, _SEED)]
    return float(np.mean([episode.accuracy(inputs) for episode in episodes]))


class _Attention(NamedTuple):
    share: float
    focus: float


def _attention(backbone: str, without: str | None) -> _Attention:
    def best() -> _Attention:
        def accuracy(pair: _Attention) -> float:
            return float(np.mean([_accuracy(backbone, n, *pair) for n in sets.others(without)]))

        pairs = itertools.product(_SHARES, similarities.FOCI)
        return max(itertools.starmap(_Attention, pairs), key=accuracy)

    return _Attention(*map(float, _kept(_Attention, best, "attention", backbone, without)))


def domain(backbone: str, name: str, without: str | None) -> networks.Domain:
    """The set `name`, under the attention that was chosen `without` one."""
    found = similarities.of_set(backbone, name, _attention(backbone, without).focus)
    return networks.Domain(dataclasses.replace(sets.raw(backbone, name), patches=None), found)


def networks_of(backbone: str, without: str | None) -> Networks:
    """Other backbones than the default are measured by accuracy alone, in which these have no part.

    So theirs are not trained again without each set.
    """
    without = without if backbone == DEFAULT_BACKBONE else None

    def train() -> Networks:
        domains = [domain(backbone, name, without) for name in sets.others(without)]
        return Networks(*networks.trained(domains))

    return _kept(Networks, train, "networks", backbone, without)


def _general_networks() -> Networks:
    """On all backbones, with each one's distances brought to the same scale."""
    domains = []
    for backbone in RECORDS:
        some = [domain(backbone, name, None) for name in sets.ALL]
        scale = _GENERAL_USUAL / networks.usual_distance(some)
        domains += [x._replace(similarities=1 - (1 - x.similarities) * scale) for x in some]
    return Networks(*networks.trained(domains))


@functools.cache
def _galleries(backbone: str, name: str, share: float, focus: float) -> list[_Gallery]:
    """Of many sizes."""
    table, inputs = _known(backbone, name, share, focus, networks_of(backbone, name))
    found = []
    for seed, (ways, most) in enumerate(itertools.product((2, 3, 5, 8, 14), (1, 1, 3, 10)), _SEED):
        episodes = sets.episodes(table, ways, most, 4, seed)
        for episode in episodes + [sets.lopsided(each) for each in episodes if most > 1]:
            learner = ClassLearner(table.features(episode.support), episode.owners, inputs)
            head, counts = learner.head(), learner.counts
            scores = head.scores(queries := head.describe(table.features(episode.query)))
            tried = learner.members(max(4, len(learner.owners) * 2 // 5)).best
            found.append(
                _Gallery(
                    traits(counts, learner.distances),
                    head.membership(queries, scores.argmax(1)),
                    best_temperature(scores, episode.target),
                    float(tried.mean()) if len(tried) else np.nan,
                )
            )
    return found


def _prior(galleries: list[_Gallery], count: int | None = None) -> np.ndarray:
    """From the first `count` traits. The spread includes how far the mean itself is off."""
    x = np.array([each.traits[:count] for each in galleries])

    def line(values: Sequence[float]) -> np.ndarray:
        known = np.isfinite(values)
        return np.linalg.lstsq(x[known], np.array(values)[known])[0]

    mean = line([each.members.mean() for each in galleries])
    squares = [np.square(g.members - at).mean() for g, at in zip(galleries, x @ mean, strict=True)]
    temperature = line([np.log(each.temperature) for each in galleries])
    rows = mean, line([*np.log(squares) / 2]), temperature, line([g.tried for g in galleries])
    return np.array(rows, np.float32)


def _background(backbone: str, without: str | None) -> Background:
    tables = [sets.raw(backbone, name) for name in sets.others(without)]
    mean = np.mean([unit(table.rows).mean(0) for table in tables], 0)[None]
    some = [x.features(np.linspace(0, len(x.rows) - 1, _FROM_EACH, dtype=int)) for x in tables]
    images = sets.projected(Features.concatenate(some), *similarities.projection(backbone, without))
    attention = Attention.untrained(images.patches.shape[1:], *_attention(backbone, without))
    rows = np.arange(len(images.vector))
    _, features = Landmarks.fit(Similarity(Whitening.none(), attention), images, rows)
    pairs = Background(mean, 0).relatedness(features, features)
    is_unrelated = rows[:, None] // _FROM_EACH != rows // _FROM_EACH
    return Background(mean, np.float32(np.quantile(pairs[is_unrelated], _UNRELATED)))


def tuned(backbone: str, without: str | None) -> Tuning:
    def make() -> Tuning:
        share, focus = _attention(backbone, without)
        by_vectors, by_patches = (
            [each for name in sets.others(without) for each in _galleries(backbone, name, s, focus)]
            for s in (0.0, share)
        )
        priors = Priors(_prior(by_vectors, COUNT_TRAITS), _prior(by_patches))
        parts = *networks_of(backbone, without), priors, _background(backbone, without)
        return Tuning(np.float32(share), np.float32(focus), *parts)

    return _kept(Tuning, make, "tuning", backbone, without)


def general() -> Tuning:
    def make() -> Tuning:
        by_vectors, by_patches = [], []
        for backbone, name in itertools.product(RECORDS, sets.ALL):
            share, focus = _attention(backbone, None)
            by_vectors += _galleries(backbone, name, 0.0, focus)
            by_patches += _galleries(backbone, name, share, focus)
        priors = Priors(*(_prior(each, COUNT_TRAITS) for each in (by_vectors, by_patches)))
        used = _kept(Networks, _general_networks, "networks", GENERAL)
        attention = np.float32(_GENERAL_SHARE), np.float32(_GENERAL_FOCUS)
        return Tuning(*attention, *used, priors, Background.none())

    return _kept(Tuning, make, "tuning", GENERAL)


def task(backbone: str, name: str, looked_up: bool = True) -> tuple[Examples, FitInputs]:
    """A set's features, and an untrained gallery's inputs, as if the set had never been seen.

    Matches that are `looked_up` are the same and cost nothing, but serve only the set's own images.
    """
    table, found = sets.raw(backbone, name), tuned(backbone, name)
    if looked_up:
        used = Networks(found.by_vectors, found.by_patches)
        known, inputs = _known(backbone, name, float(found.share), float(found.focus), used)
        patches, verifier = known.patches, inputs.verifier
    else:
        projection = similarities.projection(backbone, name)
        patches = sets.projected(table.features(slice(None)), *projection).patches
        verifier = found.verifier((PATCH_SIDE**2, PATCH_WIDTH))
    inputs = FitInputs(verifier, found.priors, background=found.background)
    return dataclasses.replace(table, patches=patches), inputs


def tuning() -> Json:
    found: Json = {}
    for backbone in RECORDS:
        each = {str(name): tuned(backbone, name) for name in (*sets.ALL, None)}
        attention = {name: [float(x.share), float(x.focus)] for name, x in each.items()}
        found[backbone] = {"shipped": attention.pop("None"), "left_out": attention}
    if SHIP.value:
        storage.save(TUNED / f"{GENERAL}.npz", {}, storage.flattened(general()))
        for backbone in RECORDS:
            storage.save(TUNED / f"{backbone}.npz", {}, storage.flattened(tuned(backbone, None)))
            # Galleries store patches through a projection, so one that has shipped stays.
            if not (path := PROJECTIONS / f"{backbone}.npz").exists():
                centre, matrix = similarities.projection(backbone, None)
                storage.save(path, {}, {"centre": centre, "projection": matrix.astype(np.float16)})
    return {"backbones": found}


if __name__ == "__main__":
    common.main({"tuning": tuning})
