"""Finds the model that a user names: a work directory, or a backbone."""

import os
from pathlib import Path

from dynfew.backbones.weights import catalogue
from dynfew.backbones.weights.keras_files import name_of
from dynfew.base import disk
from dynfew.errors import DynfewError
from dynfew.model.model import Model
from dynfew.settings import DEFAULT_BACKBONE, FROM_SCRATCH

MODEL_FILE = "model.npz"


def open_model(workdir: str | os.PathLike[str] | None, backbone: str | None) -> Model:
    """The model in a work directory, or else an untrained one on a trained backbone."""
    if workdir is None:
        return _untrained(name_of(backbone or DEFAULT_BACKBONE))
    if backbone is not None:
        raise DynfewError("a model brings its own backbone: give one or the other")
    if not Path(workdir, MODEL_FILE).is_file():
        raise DynfewError(
            f"{workdir} holds no {MODEL_FILE}: give a work directory of `dynfew train`"
        )
    disk.warn_if_unfinished(Path(workdir))
    return Model.load(Path(workdir, MODEL_FILE))


def _untrained(backbone: str) -> Model:
    if backbone in FROM_SCRATCH:
        raise DynfewError(
            f"{backbone} has no pretrained weights: run `dynfew train --backbone={backbone}` "
            "and give its work directory as --model"
        )
    if spec := catalogue.prepared_spec(backbone):
        return Model(spec)
    from dynfew.backbones.weights.registry import load_backbone

    return Model.of(load_backbone(backbone))
