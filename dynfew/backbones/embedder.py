"""Images to features: decoding on threads, the cache, and the backbone in batches."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from dynfew.backbones.cache import FeatureCache
from dynfew.backbones.runners.choice import WORTH_A_GPU, Runner, choose_runner, has_working_gpu
from dynfew.backbones.spec import BackboneSpec
from dynfew.base import machine
from dynfew.base.progress import progress
from dynfew.base.streams import chunks, map_ahead
from dynfew.features import Features
from dynfew.images import decoding, reading

if TYPE_CHECKING:
    from dynfew.backbones.networks.base import Backbone


class Unloaded(NamedTuple):
    """A stored backbone, which the fast path may never need to `load`."""

    spec: BackboneSpec
    fingerprint: Callable[[], str]
    load: Callable[[], "Backbone"]


@dataclasses.dataclass
class Embedded:
    """One image on its way through. It ends with either `features` or an `error`."""

    digest: str = ""
    pixels: np.ndarray | None = None
    features: Features | None = None
    picture: bytes = b""
    error: str | None = None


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
        self._size = backbone.spec.image_size * (2 if tiles else 1)
        self._at_least = None if exact else max(2 * self._size, reading.PICTURE_SIDE)
        load = backbone.load if isinstance(backbone, Unloaded) else lambda: backbone
        self._choose = functools.partial(choose_runner, backbone.spec, load, exact, tiles)
        self._runner = runner or self._choose()

    def __call__(
        self,
        sources: Sequence[reading.ImageLike],
        *,
        cached: bool,
        pictures: bool = False,
        quiet: bool = False,
        many: bool = False,
    ) -> Iterator[Embedded]:
        """One result for each source, in order. Features that are `cached` are also `compact`.

        `many` says that these are a part of a large job.
        """
        reading.note_stacks(sources)
        if (
            (many or len(sources) >= WORTH_A_GPU)
            and self._runner.precision == "int8"
            and has_working_gpu()
        ):
            self._runner = self._choose(many=True)
        _, size, precision = self._runner
        precision += "-fine" if self._tiles else ""
        cache = FeatureCache(self._backbone.fingerprint(), precision) if cached else None
        loaded = map_ahead(
            lambda source: self._load(source, cache, pictures),
            sources,
            ahead=max(8, 2 * size),
            threads=max(min(8, machine.cores()), machine.cores() // 4),
        )
        for chunk in chunks(progress(loaded, "embedding", len(sources), quiet=quiet), size):
            if new := [item for item in chunk if item.pixels is not None]:
                batch = self.of_pixels(np.array([item.pixels for item in new]))
                batch = batch.compact() if cache else batch
                for row, item in enumerate(new):
                    item.features, item.pixels = batch.take(row), None
                    if cache:
                        cache.put(item.digest, item.features)
            yield from chunk

    def of_pixels(self, pixels: np.ndarray) -> Features:
        """Decoded images [B, S, S, 3] to features [B]."""
        return self._runner.run(pixels)

    def of_table(self, pixels: np.ndarray, rows: np.ndarray | None = None) -> Features:
        """Any number of decoded images, or only the given `rows` of them, to `compact` features."""
        batches = chunks(np.arange(len(pixels)) if rows is None else rows, self._runner.batch)
        return Features.concatenate([self.of_pixels(pixels[each]).compact() for each in batches])

    def _load(
        self, source: reading.ImageLike, cache: FeatureCache | None, picture: bool
    ) -> Embedded:
        try:
            data = reading.encoded(source)
            item = Embedded(reading.digest(data))
            item.features = cache.get(item.digest) if cache else None
            if item.features is None or picture:
                decoding.read(data, self._at_least, functools.partial(self._fill, item, picture))
        except reading.UnreadableImageError as error:
            return Embedded(error=str(error))
        return item

    def _fill(self, item: Embedded, picture: bool, image: Image.Image) -> None:
        item.picture = reading.picture(image) if picture else b""
        if item.features is None:
            item.pixels = reading.pixels(image, self._size, self._backbone.spec.resample)
