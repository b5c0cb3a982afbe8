"""Few-shot image classification for classes of unequal size.

The names listed here are the public API. Everything else may change between releases.
"""

from dynfew.api.gallery import Gallery
from dynfew.api.networks import evaluate, export, pretrain, train
from dynfew.data.named import Dataset
from dynfew.errors import DynfewError
from dynfew.gallery.answers import Prediction

__all__ = [
    "Dataset",
    "DynfewError",
    "Gallery",
    "Prediction",
    "evaluate",
    "export",
    "pretrain",
    "train",
]
