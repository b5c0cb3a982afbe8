"""A backbone with its head, and the file that stores them."""

import dataclasses
import os
from pathlib import Path

from dynfew import storage
from dynfew.backbones.base import Backbone
from dynfew.backbones.registry import (
    DEFAULT,
    load_backbone,
    restore_backbone,
    store_backbone,
)
from dynfew.errors import DynfewError
from dynfew.layers import Module
from dynfew.model.head import Head
from dynfew.settings import FROM_SCRATCH, Architecture

MODEL_FILE = "model.npz"


class Network(Module):
    """`trained_on` lists the classes that it has seen. Without a `head` it is plain cosine."""

    def __init__(
        self, backbone: Backbone, head: Head | None = None, trained_on: tuple[str, ...] = ()
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head or Head(
            backbone.feature_shape, Architecture(encoder="mean", comparator="cosine")
        )
        self.trained_on = trained_on

    def to_bytes(self) -> bytes:
        backbone, weights = store_backbone(self.backbone)
        meta = {
            "backbone": backbone,
            "architecture": dataclasses.asdict(self.head.architecture),
            "trained_on": list(self.trained_on),
        }
        head = storage.prefixed("head", self.head.get_weights())
        return storage.pack(meta, storage.prefixed("backbone", weights) | head)

    @classmethod
    def load(cls, source: Path | bytes, backbone: Backbone | None = None) -> "Network":
        """Reads what `to_bytes` gave. A `backbone` takes the place of the stored one."""
        meta, weights = storage.unpack(source)
        backbone = backbone or restore_backbone(
            meta["backbone"], storage.under("backbone", weights)
        )
        architecture = Architecture(**meta["architecture"])
        directions = len(weights.get("head/domain/gains", ()))
        head = Head(backbone.feature_shape, architecture, directions=directions)
        head.set_weights(storage.under("head", weights))
        return cls(backbone, head, tuple(meta["trained_on"]))


def open_network(model: str | os.PathLike[str] | None, backbone: str | None) -> Network:
    """The model in a work directory, or else an untrained one on a trained backbone."""
    if model is None:
        if backbone in FROM_SCRATCH:
            raise DynfewError(
                f"{backbone} has no pretrained weights: run `dynfew train --backbone={backbone}` "
                "and give its work directory as --model"
            )
        return Network(load_backbone(backbone or DEFAULT))
    if backbone is not None:
        raise DynfewError("a model brings its own backbone: give one or the other")
    if not Path(model, MODEL_FILE).is_file():
        raise DynfewError(f"{model} holds no {MODEL_FILE}: give a work directory of `dynfew train`")
    storage.warn_if_unfinished(Path(model))
    return Network.load(Path(model, MODEL_FILE))
