"""Images to features: decoding, the cache and the backbone, a batch at a time."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from dynfew.backbones import loading
from dynfew.backbones.cache import FeatureCache
from dynfew.backbones.loading import Embedded as Embedded
from dynfew.backbones.loading import Loaded, Source
from dynfew.backbones.runners.choice import WORTH_A_GPU, Runner, choose_runner, has_working_gpu
from dynfew.backbones.spec import BackboneSpec
from dynfew.base.progress import progress
from dynfew.base.streams import chunks, map_ahead
from dynfew.features import Features
from dynfew.images import reading

if TYPE_CHECKING:
    from dynfew.backbones.networks.base import Backbone

T = TypeVar("T")

# While the backbone has one batch, Python finishes the one before and prepares the one after.
_BATCHES_IN_WORK = 3


class Unloaded(NamedTuple):
    """A stored backbone, which the fast path may never need to `load`."""

    spec: BackboneSpec
    fingerprint: Callable[[], str]
    load: Callable[[], "Backbone"]


class Embedder:
    """Embeds with a backbone whose weights no longer change.

    `exact` turns off the fast paths, and computes as an export does. `tiles` gives the features
    of `Backbone.tiled`.
    """

    def __init__(
        self,
        backbone: "Backbone | Unloaded",
        *,
        exact: bool = False,
        tiles: bool = False,
        runner: Runner | None = None,
    ) -> None:
        self._backbone, self._tiles = backbone, tiles
        size = backbone.spec.image_size * (2 if tiles else 1)
        at_least = None if exact else max(2 * size, reading.PICTURE_SIDE)
        self._recipe = loading.Recipe(size, backbone.spec.resample, at_least)
        load = backbone.load if isinstance(backbone, Unloaded) else lambda: backbone
        self._choose = functools.partial(choose_runner, backbone.spec, load, exact, tiles)
        self._runner, self._choosing = runner, threading.Lock()

    @classmethod
    def in_training(cls, backbone: "Backbone") -> "Embedder":
        """One that follows the backbone's variables, where a converted copy would not."""
        from dynfew.backbones.runners.graphs import Graphs

        return cls(backbone, runner=Graphs(backbone, exact=False, tiles=False))

    def runner(self, count: int = 0) -> Runner:
        """For a job of `count` images. Once a GPU has been started, it takes all later ones."""
        with self._choosing:
            is_slow = self._runner is not None and self._runner.precision == "int8"
            if self._runner is None or (is_slow and count >= WORTH_A_GPU and has_working_gpu()):
                self._runner = self._choose(count)
            return self._runner

    def __call__(
        self,
        sources: Sequence[Source],
        *,
        cached: bool,
        pictures: bool = False,
        quiet: bool = False,
    ) -> Iterator[Embedded]:
        """One result for each source, in order. Features that are `cached` are also `compact`."""
        reading.note_stacks(sources)
        cache = self.cache(len(sources)) if cached else None
        embed = functools.partial(self.embed, cache=cache)
        batches = self.map(embed, sources, len(sources), cache, pictures)
        items = itertools.chain.from_iterable(batches)
        return iter(progress(items, "embedding", len(sources), quiet=quiet))

    def cache(self, count: int) -> FeatureCache:
        """For the precision in which a job of `count` images runs."""
        precision = self.runner(count).precision + ("-fine" if self._tiles else "")
        return FeatureCache(f"{self._backbone.fingerprint()}-{precision}")

    def map(
        self,
        work: Callable[[Loaded], T],
        sources: Iterable[Source],
        count: int,
        cache: FeatureCache | None,
        pictures: bool,
    ) -> Iterator[T]:
        """`work` on each decoded batch of the `count` sources, in order."""
        runner = self.runner(count)
        recipe = self._recipe._replace(picture=pictures, cache=cache.name if cache else "")
        batches = loading.batches(sources, recipe, runner.batch, count, runner.precision != "int8")
        if count <= runner.batch:
            return map(work, batches)
        return map_ahead(work, batches, _BATCHES_IN_WORK - 1, _BATCHES_IN_WORK)

    def embed(self, loaded: Loaded, cache: FeatureCache | None = None) -> list[Embedded]:
        """Its items, with features for all that could be read."""
        if new := loaded.new():
            batch = self.of_pixels(loaded.pixels())
            for item, *parts in zip(new, *(batch.compact() if cache else batch), strict=True):
                item.features = Features(*parts)
                if cache:
                    cache.put(item.digest, item.features)
        return loaded.items

    def of_pixels(self, pixels: np.ndarray) -> Features:
        """Decoded images [B, S, S, 3] to features [B]."""
        return self.runner()(pixels)

    def of_table(
        self, pixels: np.ndarray, rows: np.ndarray | None = None, patches: bool = True
    ) -> Features:
        """Any number of decoded images, or only the given `rows` of them, to `compact` features."""
        batches = chunks(np.arange(len(pixels)) if rows is None else rows, self.runner().batch)
        kept = Features.compact if patches else Features.without_patches
        return Features.concatenate([kept(self.of_pixels(pixels[each])) for each in batches])
