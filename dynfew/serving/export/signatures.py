"""The signatures of an export. In each, every row of a batch stands alone."""

import functools
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dynfew.base.pieces import in_pieces
from dynfew.base.runtime import tf
from dynfew.errors import DynfewError, log
from dynfew.features import Features
from dynfew.model.classifier import Answers, Classifier
from dynfew.model.domain_photos import DomainPhotos, domain_of
from dynfew.model.graph_cache import LARGEST_STATIC_COUNT, GraphCache
from dynfew.model.model import Model
from dynfew.model.rows import SERVED, columns
from dynfew.serving.export.decoding.pixels import decode
from dynfew.serving.export.n_way import n_way
from dynfew.serving.export.rows import (
    Outputs,
    blank_unless,
    checked,
    in_use,
    of_photos,
    require,
    signature,
    traced,
)

# In `n_way`, every example of a row is matched with every other, so the cost grows with the square.
MOST_PATCH_EXAMPLES = 256
_PATCH_ROWS = 8
_PIXELS_AT_ONCE = 4 * 224 * 224
_IMAGES = tf.TensorSpec([None], tf.string, "images")
_LABEL = tf.TensorSpec([None], tf.string, "label")
_COUNT = tf.TensorSpec([None], tf.int32, "count")
_CLASSES = tf.TensorSpec([None], tf.int32)
_SUPPORT_IMAGES = tf.TensorSpec([None, None], tf.string, "support")
_SUPPORT_LABELS = tf.TensorSpec([None, None], tf.string, "support_labels")
_QUERY_IMAGES = tf.TensorSpec([None], tf.string, "query")


class Servable:
    """A model, or with a `classifier` a gallery, as functions to export or to serve."""

    def __init__(
        self, model: Model, classifier: Classifier | None = None, photos: DomainPhotos | None = None
    ) -> None:
        self.model, self.classifier, self.photos = model, classifier, photos
        self.labels = classifier.labels if classifier else ()
        self.backbone = backbone = model.backbone()
        self._size, self._patches = backbone.feature_size, backbone.patch_shape
        self._paper_head = None if classifier else model.paper_head()
        self.variables = [*backbone.variables]
        if self._paper_head:
            self.variables += self._paper_head.variables
        self._gallery = classifier and classifier.converted(self._tensor)
        if not (photos or self._paper_head):
            log.warning(
                "`shot` answers are far more accurate in a known domain: give some 20 photos of "
                "several of its classes as --unlabelled"
            )
        verifier = model.verifier(self._patches)
        parts = verifier, domain_of(model, verifier.similarity, photos)
        self._verifier, self._domain = tf.nest.map_structure(self._tensor, parts)
        self._at_once = min(64, max(1, _PIXELS_AT_ONCE // backbone.spec.image_size**2))
        self._embed_some = traced(self._decode_and_embed, _IMAGES)
        self._features = traced(lambda x: in_pieces(self._embed_some, x, self._at_once), _IMAGES)
        self._answers = traced(self._answer, _IMAGES, _CLASSES)
        self._by_vectors = traced(self._compare, *self._specs(None), _COUNT)
        self._by_patches = traced(self._compare, *self._patch_specs(None), _COUNT)
        self._choose = traced(self._choose_class, *self._patch_specs(None), _SUPPORT_LABELS)
        self.graphs = GraphCache(self._shot, self._specs)
        self.patch_graphs = GraphCache(self._shot, self._patch_specs)

    def signatures(self, shots: Sequence[int]) -> dict[str, Callable[[], Any]]:
        """Each traces its concrete function when it is first called."""
        if not all(1 <= count <= LARGEST_STATIC_COUNT for count in shots):
            raise DynfewError(
                f"a shot signature takes 1 to {LARGEST_STATIC_COUNT} examples; `shot_any`, which "
                "is always there, takes any number"
            )
        defined = {
            "embed": (self._embed, _IMAGES),
            "embed_patches": (self._embed_patches, _IMAGES),
            "shot_any": (self._shot_any, *self._specs(None), _COUNT),
            "patch_shot_any": (self._shot_any, *self._patch_specs(None), _COUNT),
            "n_way": (self._n_way, _SUPPORT_IMAGES, _SUPPORT_LABELS, _QUERY_IMAGES),
            "patch_n_way": (self._patch_n_way, *self._patch_specs(None), _SUPPORT_LABELS),
            "serving_default": (self._compare_images, _SUPPORT_IMAGES, _COUNT, _QUERY_IMAGES),
        }
        if self.classifier:
            defined["serving_default"] = self._classify, _IMAGES
            defined["verify"] = self._verify, _IMAGES, _LABEL
        found = {name: signature(*each).get_concrete_function for name, each in defined.items()}
        for prefix, graphs in (("", self.graphs), ("patch_", self.patch_graphs)):
            found |= {f"{prefix}shot_{n}": functools.partial(graphs.__getitem__, n) for n in shots}
        return found

    def _tensor(self, array: np.ndarray | None) -> tf.Variable | tf.Tensor | None:
        """A variable is stored once, however many graphs read it."""
        if array is None or array.dtype.kind != "f" or not array.size:
            return None if array is None else tf.constant(array)
        self.variables.append(tf.Variable(array, trainable=False))
        return self.variables[-1]

    def _specs(self, count: int | None) -> list[tf.TensorSpec]:
        shapes = {"support": [None, count, self._size], "query": [None, self._size]}
        return [tf.TensorSpec(shape, name=name) for name, shape in shapes.items()]

    def _patch_specs(self, count: int | None) -> list[tf.TensorSpec]:
        support, query = self._specs(count)
        support_patches = tf.TensorSpec([None, count, *self._patches], name="support_patches")
        return [
            support,
            support_patches,
            query,
            tf.TensorSpec([None, *self._patches], name="query_patches"),
        ]

    def _decode_and_embed(self, images: tf.Tensor) -> tuple[Features, tf.Tensor]:
        spec = self.backbone.spec
        pixels, ok = decode(images, spec.image_size, spec.resample)
        return self.backbone(pixels, training=False), ok

    def _embed(self, images: tf.Tensor) -> Outputs:
        features, ok = self._features(images)
        return blank_unless(ok, {"features": features.vector})

    def _embed_patches(self, images: tf.Tensor) -> Outputs:
        features, ok = self._features(images)
        return blank_unless(ok, {"features": features.vector, "patches": features.patches})

    def _shot(self, *inputs: tf.Tensor) -> Outputs:
        """One graph for each count."""
        specs = self._specs if len(inputs) == 2 else self._patch_specs
        support, query = map(of_photos, _sides(checked(inputs, specs(inputs[0].shape[1]))))
        return self._yes_or_no(support, tf.ones_like(support.vector[..., 0]), query)

    def _shot_any(self, *inputs: tf.Tensor) -> Outputs:
        *features, count = inputs
        support, query = _sides(features)
        support, query = of_photos(support, in_use(count, support.vector)), of_photos(query)
        if support.has_patches:
            return self._by_patches(*support[:2], *query[:2], count)
        return self._by_vectors(support.vector, query.vector, count)

    def _compare(self, *inputs: tf.Tensor) -> Outputs:
        support, query = _sides(inputs[:-1])
        used = tf.cast(in_use(inputs[-1], support.vector), tf.float32)
        return self._yes_or_no(support, used, query)

    def _yes_or_no(self, support: Features, used: tf.Tensor, query: Features) -> Outputs:
        """Is each query [B] of the class of its examples [B, n], where `used` is 1?"""
        rows = support, used, query.take((slice(None), None))
        if support.has_patches:  # A few rows at a time bound the memory of bi-attention.
            logits = in_pieces(lambda x: self._verifier(*x, self._domain), rows, _PATCH_ROWS)
        elif self._paper_head:
            examples, asked = support.vector[:, None], query.vector[:, None]
            logits = self._paper_head(examples, asked, False, used=used[:, None])[:, 0]
        else:
            logits = self._verifier(*rows, self._domain)
        return {"logit": logits[:, 0], "probability": tf.sigmoid(logits[:, 0])}

    def _patch_n_way(self, *inputs: tf.Tensor) -> Outputs:
        (support, query), labels = _sides(inputs[:-1]), inputs[-1]
        return self._choose(*of_photos(support, labels != "")[:2], *of_photos(query)[:2], labels)

    def _choose_class(self, *inputs: tf.Tensor) -> Outputs:
        (support, query), labels = _sides(inputs[:-1]), inputs[-1]
        [labels] = require(tf.reduce_any(labels != "", 1), "a row needs a labelled example", labels)
        return n_way(self.model, self._verifier.similarity, support, labels, query)

    def _compare_images(self, support: tf.Tensor, count: tf.Tensor, query: tf.Tensor) -> Outputs:
        examples, asked, ok = self._embed_rows(support, in_use(count, support), query)
        if self._paper_head:
            return blank_unless(ok, self._by_vectors(examples.vector, asked.vector, count))
        return blank_unless(ok, self._by_patches(*examples[:2], *asked[:2], count))

    def _n_way(self, support: tf.Tensor, labels: tf.Tensor, query: tf.Tensor) -> Outputs:
        examples, asked, ok = self._embed_rows(support, labels != "", query)
        return blank_unless(ok, self._choose(*examples[:2], *asked[:2], labels))

    def _embed_rows(
        self, support: tf.Tensor, used: tf.Tensor, query: tf.Tensor
    ) -> tuple[Features, Features, tf.Tensor]:
        """Padding is never decoded. A row is usable if all of its other images are."""
        places, rows = tf.where(used), tf.shape(query)[0]
        features, ok = self._features(
            tf.concat([query, tf.gather_nd(_within_limit(support), places)], 0)
        )

        def in_place(x: tf.Tensor) -> tf.Tensor:
            shape = tf.concat([tf.shape(support, tf.int64), tf.shape(x, tf.int64)[1:]], 0)
            return tf.ensure_shape(
                tf.scatter_nd(places, x[rows:], shape), [None, None, *x.shape[1:]]
            )

        failures = tf.reduce_sum(in_place(tf.cast(~ok, tf.int32)), 1)
        return (
            Features(*map(in_place, features[:2])),
            features.take(slice(rows)),
            ok[:rows] & (failures == 0),
        )

    def _answer(self, images: tf.Tensor, asked: tf.Tensor) -> tuple[Answers, tf.Tensor]:
        gallery, spec = self._gallery, self.backbone.spec
        assert gallery is not None

        def some(rows: tuple[tf.Tensor, tf.Tensor]) -> tuple[Answers, tf.Tensor]:
            files, classes = rows
            if gallery.head.uses_tiles:
                pixels, ok = decode(files, 2 * spec.image_size, spec.resample)
                return gallery(self.backbone.tiled(pixels), classes), ok
            features, ok = self._embed_some(files)
            return gallery(features, classes), ok

        return in_pieces(some, (images, asked), 1 if gallery.head.uses_tiles else self._at_once)

    def _classify(self, images: tf.Tensor) -> Outputs:
        assert self.classifier is not None
        answers, ok = self._answers(images, tf.zeros_like(images, tf.int32))
        found = columns(self.classifier, answers)
        return blank_unless(ok, {name: found[name] for name in SERVED if name in found})

    def _verify(self, images: tf.Tensor, label: tf.Tensor) -> Outputs:
        assert self.classifier is not None
        # macOS takes accents apart, and keyboards do not.
        labels = self.classifier.verifiable
        apart = [unicodedata.normalize("NFD", each) for each in labels]
        asked = (label[:, None] == tf.constant(labels)) | (label[:, None] == tf.constant(apart))
        [images] = require(tf.reduce_any(asked, 1), "label is not a class of the gallery", images)
        answers, ok = self._answers(images, tf.argmax(tf.cast(asked, tf.int32), 1, tf.int32))
        return blank_unless(ok, {"match_probability": answers.match_probability})


def _within_limit(support: tf.Tensor) -> tf.Tensor:
    message = f"a row may have at most {MOST_PATCH_EXAMPLES} examples"
    return require(tf.shape(support)[1] <= MOST_PATCH_EXAMPLES, message, support)[0]


def _sides(inputs: Sequence[tf.Tensor]) -> tuple[Features, Features]:
    """The examples and the queries, from their vectors or from their vectors and patches."""
    if len(inputs) == 2:
        return Features.of_vectors(inputs[0]), Features.of_vectors(inputs[1])
    return Features(*map(_within_limit, inputs[:2])), Features(*inputs[2:])
