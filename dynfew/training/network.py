"""A model as TensorFlow variables, for training."""

import dataclasses

import numpy as np

from dynfew.backbones.networks.base import Backbone
from dynfew.base import storage
from dynfew.base.layers import Module, parameter, statistic
from dynfew.model.model import Model
from dynfew.model.papers.head import PaperHead
from dynfew.model.relational import SETTINGS, Verifier
from dynfew.model.tuning import tuning_of
from dynfew.model.whitening import MOST_DIRECTIONS, Whitening
from dynfew.settings import TrainSettings

# Logits for each unit of cosine, when training starts.
_FIRST_SCALE = 15.0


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
        self.log_scale = parameter(np.log(_FIRST_SCALE))  # of `losses.prototype_loss`

    def __call__(self) -> Verifier:
        """Over the variables."""
        return self._assembled(self.verifier)

    def snapshot(self) -> Verifier:
        """As arrays."""
        return self._assembled({name: each.numpy() for name, each in self.verifier.items()})

    def assign(self, verifier: Verifier) -> None:
        """A whitening may have fewer directions than there is room for."""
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

    def model(self, trained_on: tuple[str, ...], validated_on: tuple[str, ...]) -> Model:
        """With the present weights."""
        return dataclasses.replace(
            Model.of(self.backbone),
            architecture=self._architecture,
            head_weights={name: np.asarray(x) for name, x in self.head.get_weights().items()},
            trained_on=trained_on,
            validated_on=validated_on,
        )
