"""Divides a gallery's examples into those that adapt its backbone and those that judge that."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from dynfew.base.storage import Json
from dynfew.errors import DynfewError
from dynfew.gallery.contents import contents_of
from dynfew.gallery.features import best_source
from dynfew.gallery.store.records import INSPECTION
from dynfew.gallery.store.tables import transaction
from dynfew.model.learner import Learner
from dynfew.settings import LEAST_TO_ADAPT, RunSettings
from dynfew.training.adapting import Adaptation, adapt

_STEPS = 100
# Of each class, every fourth photo is held out, up to this many.
_HELD_OUT_EVERY, _MOST_HELD_OUT = 4, 25
_FROM_THE_GALLERY = "backbone", "image_size", "width"


def adapt_to(path: Path, workdir: Path, given: Json) -> Adaptation:
    """`given` are `RunSettings`."""
    allowed = {field.name for field in dataclasses.fields(RunSettings)} - {*_FROM_THE_GALLERY}
    if others := sorted(given.keys() - allowed):
        raise DynfewError(f"--{others[0]} does not go with --gallery")
    with transaction(path) as store:
        if store.get("kind") == INSPECTION:
            raise DynfewError("an inspection has no classes to tell apart, so nothing to train on")
        contents = contents_of(store, None)
        pictures = [store.embeddable_picture(example.id) for example in contents.examples]
    learner, model = contents.learner, contents.model
    counts = np.bincount(learner.owners, minlength=1)
    if (counts > 1).sum() < 2 or not (held_out := _held_out(learner)).any():
        raise DynfewError(
            f"training needs two classes of several photos, and one of {_HELD_OUT_EVERY} or more "
            "that no model was trained on"
        )
    if np.median(counts) < LEAST_TO_ADAPT and given.get("steps") is None:
        raise DynfewError(
            f"the median class has {np.median(counts):g} different photos, and below about "
            f"{LEAST_TO_ADAPT} training gains nothing dependable: enrol more, or give "
            f"--steps={_STEPS} to try anyway"
        )
    sides: tuple[dict[str, Any], dict[str, Any]] = {}, {}
    is_held_out = held_out[learner.photos].tolist()
    for example, picture, side in zip(contents.examples, pictures, is_held_out, strict=True):
        sides[side].setdefault(example.label, []).append(best_source(example, picture, {}))
    photos = (x.digest for x, held in zip(contents.examples, is_held_out, strict=True) if not held)
    defaults: Json = {"backbone": model.fingerprint, "steps": _STEPS, "validate_every": 10**6}
    settings = RunSettings(**defaults | {name: x for name, x in given.items() if x is not None})
    return adapt(model, *sides, frozenset(photos), workdir, settings)


def _held_out(learner: Learner) -> np.ndarray:
    """For each different photo. All its versions go with it, or they would give it away."""
    held_out, rng = np.zeros(len(learner.owners), bool), np.random.default_rng(0)
    for owner in range(learner.classes):
        is_own = learner.owners == owner
        count = min(is_own.sum() // _HELD_OUT_EVERY, _MOST_HELD_OUT)
        held_out[rng.permutation(np.flatnonzero(is_own & learner.is_fresh))[:count]] = True
    return held_out
