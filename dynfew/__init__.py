"""Few-shot image classification for classes of unequal size.

The names listed here are the public API. Everything else may change between releases.
"""

import importlib
from typing import TYPE_CHECKING, Any

import wrapt

from dynfew.api.gallery import Gallery
from dynfew.api.networks import embed, evaluate, export, pretrain, train
from dynfew.api.piles import list_images, suggest
from dynfew.api.serving import serve
from dynfew.errors import DynfewError
from dynfew.gallery.answers import Prediction, Suggestion
from dynfew.images.thumbnails import thumbnail
from dynfew.sources.datasets.named import Dataset
from dynfew.training.batcher import Batcher

if TYPE_CHECKING:
    from dynfew.api.blocks import BiAttention, RelationalEncoder
    from dynfew.api.estimator import FewShotClassifier
    from dynfew.model.graph_cache import GraphCache

__all__ = [
    "Batcher",
    "BiAttention",
    "Dataset",
    "DynfewError",
    "FewShotClassifier",
    "Gallery",
    "GraphCache",
    "Prediction",
    "RelationalEncoder",
    "Suggestion",
    "embed",
    "evaluate",
    "export",
    "list_images",
    "pretrain",
    "serve",
    "suggest",
    "thumbnail",
    "train",
]

# These need TensorFlow or scikit-learn, which take seconds to import.
_ON_FIRST_USE = {
    "BiAttention": "api.blocks",
    "RelationalEncoder": "api.blocks",
    "FewShotClassifier": "api.estimator",
    "GraphCache": "model.graph_cache",
}

# Keras loads a saved model only if its layers are registered. That must not cost programs
# without Keras its import, so it happens when Keras is imported, or now if it has been.
wrapt.register_post_import_hook(lambda _: importlib.import_module("dynfew.api.blocks"), "keras")


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'dynfew' has no attribute {name!r}")
    return getattr(importlib.import_module(f"dynfew.{_ON_FIRST_USE[name]}"), name)
