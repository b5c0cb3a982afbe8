"""Labelled images to the batches of plain classification."""

import functools
import math

import numpy as np

from dynfew.settings import PretrainSettings
from dynfew.training.augment import noise_for
from dynfew.training.examples import Examples
from dynfew.training.feed import Drawn

# Small images are cheap, so they take most of the steps: the size is halfway at 84% of the run.
_GROWTH_POWER = 4
_GROWTH_PIXELS = 8  # Each size needs a trace of its own.


class Shuffler:
    """Goes through the rows numbered in `training` by epochs, which depend only on the seed."""

    def __init__(
        self, examples: Examples, training: np.ndarray, batch_size: int, settings: PretrainSettings
    ) -> None:
        self.labels, self._batch_size = examples.owners(), batch_size
        self._settings, self._steps = settings, max(1, len(training) // batch_size)
        self._order = functools.lru_cache(2)(
            lambda epoch: np.random.default_rng([settings.seed, epoch]).permutation(training)
        )
        last = int(examples.rows.shape[1])
        first = settings.early_size or last
        stages = math.ceil(abs(last - first) / _GROWTH_PIXELS)
        # Pixels a side. They grow in a few stages, from `early_size` to the backbone's.
        self.sizes = [first + (last - first) * stage // stages for stage in range(stages)] + [last]

    def draw(self, step: int) -> Drawn:
        """The image size, and row numbers [B] with their classes and their noise."""
        settings, count = self._settings, self._batch_size
        epoch, position = divmod(step, self._steps)
        rows = self._order(epoch).take(position * count + np.arange(count), mode="wrap")
        rng = np.random.default_rng([settings.seed, step, 1])
        # A mirrored character is another one, and here it would keep its label.
        mirror = bool(settings.mirror) and settings.augmentation == "photos"
        noise = noise_for((count,), mirror, rng)
        stage = round((len(self.sizes) - 1) * ((step + 1) / settings.last_step) ** _GROWTH_POWER)
        return self.sizes[stage], rows, (self.labels[rows], noise)
