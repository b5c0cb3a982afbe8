"""Plain classification, to give a backbone its first features (Ke et al., section 3.2)."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dynfew.backbones.weights.registry import BACKBONE_FILE, load_backbone
from dynfew.base import storage
from dynfew.base.layers import Dense, Module
from dynfew.base.runtime import tf
from dynfew.base.storage import Arrays
from dynfew.errors import DynfewError
from dynfew.settings import FROM_SCRATCH, PretrainSettings
from dynfew.sources.folders import ImageSet
from dynfew.training import distribution, loop
from dynfew.training.augment import DRAWS, augment
from dynfew.training.feed import Drawn
from dynfew.training.pixels import pixels_for
from dynfew.training.shuffler import Shuffler
from dynfew.training.workdir import Workdir

_MOST_HELD_OUT = 1000


class PretrainJob(loop.Job):
    """Validates on a twentieth of the images, so that every class is trained on."""

    graph_name = "size"

    def __init__(
        self,
        classes: ImageSet,
        photos: frozenset[str],
        settings: PretrainSettings,
        strategy: tf.distribute.Strategy,
    ) -> None:
        batch_size = distribution.global_batch(strategy, settings.batch_size, 64)
        rng = np.random.default_rng(settings.seed)
        self._model = model = Module()
        with strategy.scope():
            model.backbone = load_backbone(
                settings.backbone,
                image_size=settings.image_size,
                width=settings.width,
                seed=settings.seed,
            )
            model.classifier = Dense(model.backbone.feature_size, len(classes), rng, gain=0.1)
        if settings.early_size and model.backbone.spec.kind != "resnet12":
            raise DynfewError(f"{settings.backbone} takes one image size: drop --early_size")
        examples = pixels_for(classes, model.backbone.spec, settings.resident_gigabytes)
        count = np.clip(len(examples.rows) // 20, 1, _MOST_HELD_OUT)
        held_out, training = np.split(rng.permutation(len(examples.rows)), [count])
        self._shuffler = Shuffler(examples, training, batch_size, settings)
        super().__init__(model, examples, len(self._shuffler.sizes), settings, strategy)
        parts = np.array_split(examples.rows[held_out], -(-count // batch_size))
        self._held_out = [*map(tf.constant, parts)], self._shuffler.labels[held_out]
        self._photos = storage.packed_digests(photos | model.backbone.photos)
        self._invert = settings.invert
        self._graphs = functools.cache(self._traced)
        self._classify = tf.function(
            lambda pixels: tf.argmax(self._logits(tf.cast(pixels, tf.float32), False), 1),
            [model.backbone.pixel_spec],
            autograph=False,
        )

    def draw(self, step: int) -> Drawn:
        return self._shuffler.draw(step)

    def graph(self, key: int) -> Callable[..., tf.Tensor]:
        return self._graphs(key)

    def validate(self) -> dict[str, float]:
        parts, labels = self._held_out
        found = tf.concat([*map(self._classify, parts)], 0).numpy()
        return {"accuracy": float(np.mean(found == labels))}

    def result(self, weights: Arrays) -> bytes:
        spec = dataclasses.asdict(self._model.backbone.spec)
        return storage.pack(spec, storage.under("backbone", weights) | {"photos": self._photos})

    def _traced(self, size: int) -> Callable[..., tf.Tensor]:
        def loss(pixels: tf.Tensor, labels: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
            logits = self._logits(augment(self.settings.augmentation, pixels, noise, size), True)
            smoothed = 0.9 * tf.one_hot(labels, logits.shape[1]) + 0.1 / logits.shape[1]
            return tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(smoothed, logits))

        others = tf.TensorSpec([None], tf.int64), tf.TensorSpec([None, DRAWS])
        step = tf.function(self.untraced_step(loss), autograph=False)
        return step.get_concrete_function(tf.TensorSpec([2]), *self.feed.specs([None]), *others)

    def _logits(self, images: tf.Tensor, training: bool) -> tf.Tensor:
        images = 255 - images if self._invert else images
        return self._model.classifier(
            self._model.backbone(images, training, self.mode.dtype).vector
        )


@distribution.explaining_failures()
def pretrain(classes: ImageSet, path: Path, settings: PretrainSettings) -> loop.History:
    """Leaves in `path` the backbone that classifies held-out images best."""
    if len(classes) < 2:
        raise DynfewError(f"pretraining needs at least 2 classes, and there is {len(classes)}")
    if (
        settings.backbone not in FROM_SCRATCH
        and not Path(settings.backbone, BACKBONE_FILE).exists()
    ):
        raise DynfewError(
            f"backbone must be one of {', '.join(FROM_SCRATCH)} or a `pretrain` directory, "
            f"not {settings.backbone!r}"
        )
    strategy = distribution.choose_strategy(settings.distribute)
    workdir = Workdir(path, BACKBONE_FILE, settings, classes, distribution.is_chief(strategy))
    job = PretrainJob(classes, workdir.photos, settings, strategy)
    with workdir.claimed():
        return loop.Run(job, workdir).descend()
