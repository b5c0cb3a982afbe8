"""A model as TensorFlow variables, for training."""

import dataclasses

import numpy as np

from dynfew.backbones.networks.base import Backbone
from dynfew.base import storage
from dynfew.base.layers import Module, parameter, statistic
from dynfew.base.storage import Arrays
from dynfew.model.model import Model
from dynfew.model.papers.head import PaperHead
from dynfew.model.relational import SETTINGS, Verifier
from dynfew.model.tuning import tuning_of
from dynfew.model.whitening import MOST_DIRECTIONS, Whitening
from dynfew.settings import TrainSettings

# Logits for each unit of cosine, when training starts.
FIRST_SCALE = 15.0


class SimilarityHead(Module):
    """dynfew's own head. Gradients reach the two networks, and the rest is set in closed form."""

    def __init__(self, start: Verifier) -> None:
        super().__init__()
        # Workers crash when they share a variable that is empty, so those stay arrays.
        self.verifier = {
            name: (statistic if "similarity/" in name or name.endswith(SETTINGS) else parameter)(
                array
            )
            for name, array in storage.flattened(start).items()
            if array.size
        }
        self.log_scale = parameter(np.log(FIRST_SCALE))  # of `losses.prototype_loss`

    def __call__(self) -> Verifier:
        """Over the variables."""
        return self._assembled(self.verifier)

    def snapshot(self) -> Verifier:
        """As arrays."""
        return self._assembled({name: each.numpy() for name, each in self.verifier.items()})

    def assign(self, verifier: Verifier) -> None:
        """A whitening may have fewer directions than there is room for. Without room, it goes."""
        arrays = storage.flattened(verifier)
        for name, variable in self.verifier.items():
            array = np.asarray(arrays[name], np.float32)
            room = [
                (0, have - need) for have, need in zip(variable.shape, array.shape, strict=True)
            ]
            variable.assign(np.pad(array, room) if room else array)

    def _assembled(self, arrays: storage.Arrays) -> Verifier:
        empty = storage.prefixed("similarity/whitening", Whitening.none()._asdict())
        return storage.unflattened(Verifier, empty | dict(arrays))


class Network(Module):
    """A backbone and a head."""

    def __init__(self, backbone: Backbone, settings: TrainSettings) -> None:
        super().__init__()
        self.backbone, self._architecture = backbone, settings.architecture
        self.head: SimilarityHead | PaperHead
        if not settings.residual:
            self.head = PaperHead(backbone.feature_shape, settings.architecture, settings.seed)
            return
        start = tuning_of(backbone.spec).verifier(backbone.patch_shape)
        size, directions = backbone.feature_size, MOST_DIRECTIONS if settings.adapts else 0
        whitening = Whitening(np.zeros(size), np.zeros((size, directions)), np.zeros(directions))
        similarity = start.similarity._replace(whitening=whitening)
        self.head = SimilarityHead(start._replace(similarity=similarity))

    def start_from(self, earlier: Model) -> None:
        """Takes the head of a model of the same architecture."""
        if isinstance(self.head, SimilarityHead):
            self.head.assign(earlier.verifier(self.backbone.patch_shape))
            self.head.log_scale.assign(earlier.head_weights.get("log_scale", self.head.log_scale))
        else:
            self.head.set_weights(earlier.head_weights)

    def model(self, weights: Arrays, like: Model) -> Model:
        """Of this network's `weights`, and trained on the classes and photos of `like`."""
        spec, stored = self.backbone.stored(storage.under("backbone", weights))
        head = {name: np.asarray(x) for name, x in storage.under("head", weights).items()}
        return dataclasses.replace(
            like,
            spec=spec,
            backbone_weights=stored,
            architecture=self._architecture,
            head_weights=head,
        )
