"""Finds a backbone by name, and restores a stored one."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dynfew.backbones.networks.base import Backbone
from dynfew.backbones.networks.small import Conv4, MnistCnn, ResNet12
from dynfew.backbones.networks.vit import ViT
from dynfew.backbones.spec import BackboneSpec
from dynfew.backbones.weights import catalogue, keras_files, pretrained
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
    """By name, KerasHub handle, preset folder, .keras file or `pretrain` directory."""
    if name in _SMALL:
        build, size = _SMALL[name]
        # Conv-4's features are its map: averaging it would forget where each stroke is.
        spec = BackboneSpec(name, image_size or size, width, feature_map or name == "conv4")
        return build(spec, np.random.default_rng(seed))
    folder = Path(name)
    if name in catalogue.RECORDS:
        backbone = pretrained.load_pretrained(catalogue.RECORDS[name].source, image_size)
    elif folder.suffix == ".keras":
        with pretrained.explained(f"the backbone {name}", None, is_local=True):
            backbone = keras_files.load(folder.read_bytes(), image_size)
    elif not folder.is_dir():
        backbone = pretrained.load_pretrained(name, image_size)
    elif (folder / BACKBONE_FILE).exists():
        disk.warn_if_unfinished(folder)
        meta, weights = storage.unpack(folder / BACKBONE_FILE)
        backbone = restore_backbone(meta, weights)
        backbone.photos = storage.unpacked_digests(weights.get("photos"))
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


def restore_backbone(meta: Json, weights: Arrays) -> Backbone:
    """From its spec and its `stored_weights`."""
    spec = BackboneSpec(**meta)
    if spec.adapters and not storage.under("weights", weights):
        adapted = restore_backbone(meta | {"adapters": None}, {})
        assert isinstance(adapted, ViT)
        adapted.spec = spec
        adapted.merge(weights)
        return adapted
    if weights and spec.kind in pretrained.LEAN:
        return pretrained.LEAN[spec.kind](spec, storage.under("weights", weights))
    if spec.kind == keras_files.KIND:
        backbone = keras_files.load(weights[keras_files.KIND].tobytes(), spec.image_size)
        backbone.spec, weights = (
            spec,
            storage.prefixed("weights", storage.under("weights", weights)),
        )
    elif spec.source is None:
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
