"""Images to features: decoding on threads, the cache, and the backbone in batches."""

import dataclasses
import os
from collections.abc import Iterator, Sequence

import numpy as np

from dynfew.backbones.base import Backbone
from dynfew.backbones.cache import FeatureCache
from dynfew.data import images
from dynfew.data.examples import Examples, collect
from dynfew.data.folders import ImageSet
from dynfew.data.streams import chunks, map_ahead
from dynfew.progress import progress
from dynfew.runtime import fast_dtype, tf

# Small enough for activations to stay in a CPU's cache.
_PIXELS_PER_BATCH = 16 * 224 * 224


@dataclasses.dataclass
class Embedded:
    """One image on its way through. It ends with either `features` [d] or `error`."""

    digest: str = ""
    pixels: np.ndarray | None = None
    features: np.ndarray | None = None
    thumbnail: bytes = b""
    error: str | None = None


class Embedder:
    """Embeds with a backbone whose weights no longer change.

    `exact` turns off bfloat16 and reduced-size JPEG decoding, and computes as an export does.
    """

    def __init__(self, backbone: Backbone, *, exact: bool = False) -> None:
        self._size = backbone.spec.image_size
        self._at_least = None if exact else 2 * self._size
        self._batch = max(1, _PIXELS_PER_BATCH // self._size**2)
        self._backbone = backbone
        dtype = fast_dtype() if backbone.has_fast_path and not exact else tf.float32
        self._precision = "exact" if exact else dtype.name
        self._run = tf.function(
            lambda pixels: backbone(pixels, False, dtype),
            input_signature=[backbone.pixel_spec],
            autograph=False,
        )

    def __call__(
        self, sources: Sequence[images.ImageLike], *, cached: bool, thumbnails: bool = False
    ) -> Iterator[Embedded]:
        """One result for each source, in order."""
        cache = FeatureCache(self._backbone.fingerprint(), self._precision) if cached else None
        loaded = map_ahead(
            lambda source: self._load(source, cache, thumbnails),
            sources,
            ahead=2 * self._batch,
            threads=min(8, os.cpu_count() or 1),
        )
        for chunk in chunks(progress(loaded, "embedding", len(sources)), self._batch):
            if new := [item for item in chunk if item.pixels is not None]:
                batch = self.of_pixels(np.array([item.pixels for item in new]))
                for item, features in zip(new, batch, strict=True):
                    item.features, item.pixels = features, None
                    if cache:
                        cache.put(item.digest, features)
            yield from chunk

    def of_pixels(self, pixels: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Decoded images [B, S, S, 3], or only the given `rows` of them, to features [B, d]."""
        rows = np.arange(len(pixels)) if rows is None else rows
        return np.concatenate([self._run(pixels[part]) for part in chunks(rows, self._batch)])

    def examples(self, classes: ImageSet) -> Examples:
        """The features of a whole image set."""
        results = self([path for paths in classes.values() for path in paths], cached=True)
        return collect(
            classes, (r.features if r.features is not None else str(r.error) for r in results)
        )

    def _load(
        self, source: images.ImageLike, cache: FeatureCache | None, thumbnails: bool
    ) -> Embedded:
        try:
            data = images.encoded(source)
            item = Embedded(images.digest(data))
            item.features = cache.get(item.digest) if cache else None
            if item.features is None or thumbnails:
                image = images.decode(data, self._at_least)
                item.thumbnail = images.thumbnail(image) if thumbnails else b""
                item.pixels = images.pixels(image, self._size) if item.features is None else None
        except images.UnreadableImageError as error:
            return Embedded(error=str(error))
        return item
