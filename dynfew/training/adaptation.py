"""What the default head learns from frozen features in closed form, before any gradient step."""

import numpy as np

from dynfew.base.arrays import unit
from dynfew.model.bi_attention import directions
from dynfew.model.domain import Measured
from dynfew.model.relational import Verifier
from dynfew.model.similarity import Similarity
from dynfew.model.tuning import ShotTuning
from dynfew.model.whitening import Whitening
from dynfew.training.examples import Examples

_PATCH_IMAGES, _PAIRED_IMAGES, _DOMAIN_IMAGES = 2000, 64, 16
_SPREADS = 1, 0.5, 0.25  # of the patches' match between classes, as shares of the cosine's


def whitened(similarity: Similarity, training: Examples, is_tuned: bool) -> list[Similarity]:
    """Learns how examples vary within the domain's classes, from more than a gallery has.

    That scatter is the mean over pairs of (cᵢ − cⱼ)(cᵢ − cⱼ)ᵀ / 2: Eq. 1 with a fixed g. For a
    backbone without a tuning there are several candidates, for validation to choose from.
    """
    some, attention = training.sample(), similarity.attention
    rows = unit(training.rows[some.indices()])
    whitening = Whitening.fit(rows, some.owners())
    if is_tuned:  # Centred vectors lie further apart, and would drown the patches.
        growth = whitening(rows).var(0).sum() / (rows.var(0).sum() + 1e-12)
        return [Similarity(whitening, attention._replace(share=attention.share * growth))]
    # The patches are whitened too. The vectors are whitened fully, or halfway.
    drawn = np.random.default_rng(0).permutation(training.indices())[:_PATCH_IMAGES]
    rows = directions(training.features(drawn).patches).reshape(-1, len(attention.projection))
    values, axes = np.linalg.eigh(rows.T @ rows)
    projection = axes / np.sqrt(values / (values.mean() + 1e-12) + 1) @ axes.T
    attention, found = attention._replace(projection=projection), []
    for each in (whitening, whitening._replace(gains=np.sqrt(1 + whitening.gains) - 1)):
        cosine, match = _between_classes(Similarity(each, attention), training).std(0) + 1e-6
        found += [Similarity(each, attention._replace(share=x * cosine / match)) for x in _SPREADS]
    return found


def in_domain(verifier: Verifier, classes: Examples) -> Verifier:
    """Tells the networks how far apart these classes lie.

    That is only typical of what they will be asked, which may be a narrower part of the domain.
    """
    similarity, *networks = verifier
    distances = 1 - _between_classes(similarity, classes).mean(0)
    told = (each.in_domain(distances[:size], False) for size, each in enumerate(networks, 1))
    return Verifier(similarity, *told)


def measured(verifier: Verifier, classes: Examples) -> Measured:
    """Their domain. An export measures its own in this way, so validation must too."""
    drawn = np.random.default_rng(0).permutation(classes.indices())[:_DOMAIN_IMAGES]
    photos = verifier.similarity.prepared(classes.features(drawn))
    return Measured.of(verifier.similarity, photos, ShotTuning.load().calibration)


def _between_classes(similarity: Similarity, classes: Examples) -> np.ndarray:
    """The similarities [P, 2] of some pairs of images from different classes."""
    some = classes.at_most(max(2, _PAIRED_IMAGES // len(classes.counts)))
    drawn = np.random.default_rng(0).permutation(some.counts.sum())[:_PAIRED_IMAGES]
    images, owners = similarity.prepared(some.features(some.indices()[drawn])), some.owners()[drawn]
    return similarity(images, images)[owners[:, None] != owners]
