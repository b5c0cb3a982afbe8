"""Finds a backbone by name, and stores and restores one."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dynfew.backbones.networks.base import Backbone
from dynfew.backbones.networks.small import Conv4, MnistCnn, ResNet12
from dynfew.backbones.spec import BackboneSpec
from dynfew.backbones.weights import catalogue, pretrained
from dynfew.base import disk, storage
from dynfew.base.storage import Arrays, Json
from dynfew.errors import DynfewError

BACKBONE_FILE = "backbone.npz"

# name: (constructor, default image size)
_SMALL: dict[str, tuple[Callable[[BackboneSpec, np.random.Generator], Backbone], int]] = {
    "conv4": (Conv4, 28),
    "mnist_cnn": (MnistCnn, 28),
    "resnet12": (ResNet12, 84),
}


def load_backbone(
    name: str,
    *,
    image_size: int | None = None,
    width: float = 1.0,
    feature_map: bool = False,
    seed: int = 0,
) -> Backbone:
    """A backbone by its name, KerasHub handle, preset folder or `pretrain` directory."""
    if name in _SMALL:
        build, size = _SMALL[name]
        # Conv-4's features are its map: averaging it would forget where each stroke is.
        spec = BackboneSpec(name, image_size or size, width, feature_map or name == "conv4")
        return build(spec, np.random.default_rng(seed))
    folder = Path(name)
    if name in catalogue.RECORDS:
        backbone = pretrained.load_pretrained(catalogue.RECORDS[name].source, image_size)
    elif not folder.is_dir():
        backbone = pretrained.load_pretrained(name, image_size)
    elif (folder / BACKBONE_FILE).exists():
        disk.warn_if_unfinished(folder)
        backbone = restore_backbone(*storage.unpack(folder / BACKBONE_FILE))
        if image_size not in (None, backbone.spec.image_size):
            raise DynfewError(f"{name} was trained on {backbone.spec.image_size}-pixel images")
    elif (folder / "config.json").exists():
        backbone = pretrained.load_pretrained(str(folder.resolve()), image_size)
    else:
        raise DynfewError(
            f"{name} is neither a KerasHub preset nor a `pretrain` directory "
            "(a directory from `train` is given as --model)"
        )
    if feature_map:
        backbone.spec = dataclasses.replace(backbone.spec, feature_map=True)
    return backbone


def store_backbone(backbone: Backbone) -> tuple[Json, Arrays]:
    """Unchanged pretrained weights are stored as a reference to their source."""
    weights = {} if backbone.spec.source_hash else backbone.get_weights()
    return dataclasses.asdict(backbone.spec), weights


def restore_backbone(meta: Json, weights: Arrays) -> Backbone:
    """The inverse of `store_backbone`."""
    spec = BackboneSpec(**meta)
    if weights and spec.kind in pretrained.LEAN:
        return pretrained.LEAN[spec.kind](spec, storage.under("weights", weights))
    if spec.source is None:
        backbone = _SMALL[spec.kind][0](spec, np.random.default_rng(0))
    else:
        # The usual size is asked for as None, so that both find the same prepared file.
        backbone = pretrained.load_pretrained(spec.source)
        if backbone.spec.image_size != spec.image_size:
            backbone = pretrained.load_pretrained(spec.source, spec.image_size)
        if spec.source_hash not in (None, backbone.spec.source_hash):
            raise DynfewError(f"the weights at {spec.source} have changed since they were used")
        backbone.spec = spec
    if weights:
        backbone.set_weights(weights)
    return backbone
