"""Photos to rows, a batch at a time: for `predict`, jobs, `evaluate`, `sort` and `serve`."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dynfew.backbones.embedder import Embedder
from dynfew.backbones.loading import Embedded, Loaded, Source
from dynfew.base.machine import one_blas_thread
from dynfew.base.storage import Arrays
from dynfew.features import Array, Features
from dynfew.model import rows
from dynfew.model.classifier import Answers, Classifier


class Scored(NamedTuple):
    """Some images. All but `items` is of the readable ones, and empty if there are none."""

    items: list[Embedded]
    columns: Arrays  # `rows.columns`, and an inspection's `product`
    features: Features | None = None  # `compact`, and without tiles: what an explanation needs
    described: Any = None  # see `Head.describe`


class Scorer:
    """A backbone and a classifier. On a GPU, they are one graph."""

    def __init__(self, classifier: Classifier, embedder: Embedder) -> None:
        self.classifier, self.embedder = classifier, embedder

    def __call__(
        self,
        sources: Iterable[Source],
        count: int,
        asked: int | None = None,
        top_k: int = rows.TOP,
        cached: bool = False,
        pictures: bool = False,
    ) -> Iterator[Scored]:
        """Of `count` sources, in order. `match_probability` is for the class `asked`."""
        on_gpu = self.embedder.runner(count).on_gpu
        # A GPU embeds an image as fast as the cache gives it.
        cache = self.embedder.cache(count) if cached and not on_gpu else None
        graph = self._graph if on_gpu else None

        @one_blas_thread()
        def score(loaded: Loaded) -> Scored:
            if not (readable := [item for item in loaded.items if not item.error]):
                return Scored(loaded.items, {})
            classes = [] if asked is None else [np.full(len(readable), asked, np.int32)]
            if graph:
                found = graph(loaded.pixels(), *classes)
                for item, *parts in zip(readable, *found[0], strict=True):
                    item.features = Features(*parts)
            else:
                embedded = (item.features for item in self.embedder.embed(loaded, cache))
                found = _answered(
                    self.classifier, Features.stack([*filter(None, embedded)]), *classes
                )
            return self._scored(loaded.items, top_k, *found)

        return self.embedder.map(score, sources, count, cache, pictures)

    def of_features(self, features: Features, asked: Array = None, top_k: int = rows.TOP) -> Scored:
        """For images that are embedded already. `asked` [Q] has a class for each."""
        return self._scored([], top_k, *_answered(self.classifier, features, asked))

    def _scored(
        self, items: list[Embedded], top_k: int, images: Features, described: Any, answers: Answers
    ) -> Scored:
        columns = rows.columns(self.classifier, answers, top_k)
        if "spot" in columns:
            columns["product"] = np.array(self.classifier.labels, object)[described.product]
        kept = images.without_patches() if self.classifier.head.uses_tiles else images
        return Scored(items, columns, kept.compact(), described)

    @functools.cached_property
    def _graph(self) -> Callable[..., tuple[Features, Any, Answers]]:
        from dynfew.backbones.runners.graphs import Graphs
        from dynfew.base.runtime import tf

        runner, on_device = self.embedder.runner(), self.classifier.converted(tf.constant)
        assert isinstance(runner, Graphs)
        return runner.followed_by(functools.partial(_answered, on_device))


def _answered(
    classifier: Classifier, images: Features, asked: Array = None
) -> tuple[Features, Any, Answers]:
    described = classifier.head.describe(images)
    return images, described, classifier(images, asked, described)
