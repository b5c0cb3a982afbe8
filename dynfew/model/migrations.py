"""Brings models and checkpoints up from earlier formats.

In formats 1 and 2, the default head was the cosine with one threshold, plus a learnt correction.
Its whitening and its attention carry over. The correction has no successor, and the threshold tells
Hilliard's network what a usual distance is.
"""

import dataclasses

import numpy as np

from dynfew.backbones.spec import BackboneSpec
from dynfew.base import storage
from dynfew.base.storage import Arrays, Json
from dynfew.model.bi_attention import centre_weights
from dynfew.model.tuning import tuning_of

# These formats chose a backbone's projection by its kind and its width.
_PROJECTIONS = {"SigLIP2": "siglip2_base", "ResNetBackbone": "resnet50"}
_DINOV2_SMALL = "DINOV2Backbone", 384
# Format 2 stored changes to the attention's weights and share, divided by this.
_GAIN = 10
# Its share and focus for a backbone without a projection.
_UNTUNED = 0.25, 2.0
# A threshold lay at about this share of the usual distance between classes.
_THRESHOLD_AT = 0.85


def upgraded_model(meta: Json, weights: Arrays) -> tuple[Json, Arrays]:
    if not meta["architecture"].get("residual", True):  # Before format 4, there was no other way.
        meta["architecture"].setdefault("as_written", True)
    if "projection" in meta["backbone"]:
        return meta, weights
    spec = BackboneSpec(**meta["backbone"])
    is_small = (spec.kind, len(weights["head/centre"])) == _DINOV2_SMALL
    projection = "dinov2_small" if is_small else _PROJECTIONS.get(spec.kind)
    spec = dataclasses.replace(spec, projection=projection)
    meta = {"validated_on": [], **meta, "backbone": dataclasses.asdict(spec)}
    head = storage.under("head", weights)
    if not meta["trained_on"]:
        meta["architecture"], head = {}, {}
    elif meta["architecture"]["residual"]:
        head = _upgraded_head(head, spec)
    backbone = storage.prefixed("backbone", storage.under("backbone", weights))
    return meta, backbone | storage.prefixed("head", head)


def upgraded_checkpoint(weights: Arrays, fresh: Arrays, spec: BackboneSpec) -> Arrays:
    """What the earlier head did not have starts from `fresh`, the weights of a new run."""
    for place in ("trained", "trained/head"):
        if f"{place}/domain/centre" in weights:
            head = _upgraded_head(storage.under(place, weights), spec)
            backbone = {name: x for name, x in weights.items() if "/backbone/" in name}
            return fresh | backbone | storage.prefixed(place, head)
    return weights


def _upgraded_head(old: Arrays, spec: BackboneSpec) -> Arrays:
    tuning, new = tuning_of(spec), storage.prefixed("whitening", storage.under("domain", old))
    if "attention/places" in old:  # Format 1 had no attention.
        share, focus = (tuning.share, float(tuning.focus)) if spec.projection else _UNTUNED
        places, projection = old["attention/places"], old["attention/projection"]
        weights = centre_weights(len(places), focus) * np.exp(_GAIN * places)
        new["attention/weights"] = weights / weights.sum()
        new["attention/projection"] = projection + np.eye(len(projection), dtype=np.float32)
        new["attention/share"] = share * np.exp(_GAIN * old["attention/log_share"])
    # Format 1's threshold was a + b / n. Its value at one example is the sum.
    threshold = old["decision/threshold" if "decision/threshold" in old else "threshold"].sum()
    usual = np.array([max(1 - threshold, 0.01) / _THRESHOLD_AT, tuning.by_patches.usual[1]])
    # A head that asked more of very alike examples allowed for narrower domains than its own.
    is_measured = not old.get("decision/tight", 0)
    similarity = storage.prefixed("similarity", new)
    by_vectors = tuning.by_vectors.in_domain(usual[:1], is_measured)._asdict()
    by_patches = tuning.by_patches.in_domain(usual, is_measured)._asdict()
    networks = storage.prefixed("by_vectors", by_vectors) | storage.prefixed(
        "by_patches", by_patches
    )
    return storage.prefixed("verifier", similarity | networks)
