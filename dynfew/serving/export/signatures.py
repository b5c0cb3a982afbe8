"""The signatures of an export. In each, every row of a batch stands alone."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from dynfew.base import storage
from dynfew.base.pieces import in_pieces
from dynfew.base.runtime import tf
from dynfew.features import Features
from dynfew.model.classifier import Answers, Classifier
from dynfew.model.graph_cache import GraphCache
from dynfew.model.model import Model
from dynfew.model.relational import Verifier
from dynfew.model.rows import SERVED, columns
from dynfew.serving.export.decoding.pixels import decode
from dynfew.serving.export.n_way import n_way
from dynfew.serving.export.rows import (
    Outputs,
    blank_unless,
    checked,
    finite,
    in_use,
    require,
    traced,
)

# In `n_way`, every example of a row is matched with every other, so the cost grows with the square.
MOST_PATCH_EXAMPLES = 256
_PATCH_ROWS_AT_ONCE = 8
_PIXELS_AT_ONCE = 4 * 224 * 224
_IMAGES = tf.TensorSpec([None], tf.string, "images")
_LABEL = tf.TensorSpec([None], tf.string, "label")
_COUNT = tf.TensorSpec([None], tf.int32, "count")
_CLASSES = tf.TensorSpec([None], tf.int32)
_SUPPORT_IMAGES = tf.TensorSpec([None, None], tf.string, "support")
_SUPPORT_LABELS = tf.TensorSpec([None, None], tf.string, "support_labels")
_QUERY_IMAGES = tf.TensorSpec([None], tf.string, "query")


class Servable:
    """A model, or with a `classifier` a gallery, as functions to export."""

    def __init__(self, model: Model, classifier: Classifier | None = None) -> None:
        self.model, self.classifier = model, classifier
        self.labels = classifier.labels if classifier else ()
        self.backbone = backbone = model.backbone()
        self._size, self._patches = backbone.feature_size, backbone.patch_shape
        self._paper_head = None if classifier else model.paper_head()
        self.variables = [*backbone.variables]
        if self._paper_head:
            self.variables += self._paper_head.variables
        self._gallery = classifier and classifier.converted(self._tensor)
        if self._gallery:
            self._verifier = self._gallery.verifier
        else:
            arrays = storage.flattened(model.verifier(self._patches)).items()
            self._verifier = storage.unflattened(Verifier, {n: self._tensor(x) for n, x in arrays})
        self._at_once = min(64, max(1, _PIXELS_AT_ONCE // backbone.spec.image_size**2))
        self._embed_some = traced(self._decode_and_embed, _IMAGES)
        self._features = traced(lambda x: in_pieces(self._embed_some, x, self._at_once), _IMAGES)
        self._answers = traced(self._answer, _IMAGES, _CLASSES)
        self._match = traced(self._patch_shot_any, *self._patch_specs(None), _COUNT)
        self._compare = traced(self._shot_any, *self._vector_specs(None), _COUNT)
        self._choose = traced(self._choose_class, *self._patch_specs(None), _SUPPORT_LABELS)
        self.graphs = GraphCache(self._shot, self._vector_specs)
        self.patch_graphs = GraphCache(self._patch_shot, self._patch_specs)

    def signatures(self, shots: Sequence[int]) -> dict[str, Any]:
        functions = {
            "embed": traced(self._embed, _IMAGES),
            "embed_patches": traced(self._embed_patches, _IMAGES),
            "shot_any": self._compare,
            "patch_shot_any": self._match,
            "n_way": traced(self._n_way, _SUPPORT_IMAGES, _SUPPORT_LABELS, _QUERY_IMAGES),
            "patch_n_way": self._choose,
        }
        if self.classifier is None:
            inputs = _SUPPORT_IMAGES, _COUNT, _QUERY_IMAGES
            functions["serving_default"] = traced(self._compare_images, *inputs)
        else:
            functions["serving_default"] = traced(self._classify, _IMAGES)
            functions["verify"] = traced(self._verify, _IMAGES, _LABEL)
        fixed = {f"shot_{count}": self.graphs[count] for count in shots}
        fixed |= {f"patch_shot_{count}": self.patch_graphs[count] for count in shots}
        return fixed | {name: f.get_concrete_function() for name, f in functions.items()}

    def _tensor(self, array: np.ndarray) -> tf.Variable | tf.Tensor:
        """A variable is stored once, however many graphs read it."""
        if array.dtype.kind != "f" or not array.size:
            return tf.constant(array)
        self.variables.append(tf.Variable(array, trainable=False))
        return self.variables[-1]

    def _vector_specs(self, count: int | None) -> list[tf.TensorSpec]:
        shapes = {"support": [None, count, self._size], "query": [None, self._size]}
        return [tf.TensorSpec(shape, name=name) for name, shape in shapes.items()]

    def _patch_specs(self, count: int | None) -> list[tf.TensorSpec]:
        support, query = self._vector_specs(count)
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
        features, ok = self._features(*checked([images], [_IMAGES]))
        return blank_unless(ok, {"features": features.vector})

    def _embed_patches(self, images: tf.Tensor) -> Outputs:
        features, ok = self._features(*checked([images], [_IMAGES]))
        return blank_unless(ok, {"features": features.vector, "patches": features.patches})

    def _shot(self, support: tf.Tensor, query: tf.Tensor) -> Outputs:
        support, query = checked([support, query], self._vector_specs(support.shape[1]))
        return self._by_vectors(finite(support), tf.ones_like(support[..., 0]), finite(query))

    def _shot_any(self, support: tf.Tensor, query: tf.Tensor, count: tf.Tensor) -> Outputs:
        specs = [*self._vector_specs(None), _COUNT]
        support, query, count = checked([support, query, count], specs)
        used = in_use(count, support)
        return self._by_vectors(finite(support, used), tf.cast(used, tf.float32), finite(query))

    def _patch_shot(self, *inputs: tf.Tensor) -> Outputs:
        features = [*map(finite, checked(inputs, self._patch_specs(inputs[0].shape[1])))]
        used = tf.ones_like(features[0][..., 0])
        return self._by_patches(Features(*features[:2]), used, Features(*features[2:]))

    def _patch_shot_any(self, *inputs: tf.Tensor) -> Outputs:
        *features, count = checked(inputs, [*self._patch_specs(None), _COUNT])
        used = in_use(count, features[0])
        support, query = _finite_features(features, used)
        return self._by_patches(support, tf.cast(used, tf.float32), query)

    def _by_vectors(self, support: tf.Tensor, used: tf.Tensor, query: tf.Tensor) -> Outputs:
        """Is each query [B, d] of the class of its examples [B, n, d], where `used` is 1?"""
        if self._paper_head:
            logits = self._paper_head(support[:, None], query[:, None], False, used=used[:, None])
            return _yes_or_no(logits[:, 0, 0])
        examples, asked = map(Features.of_vectors, (support, query[:, None]))
        return _yes_or_no(self._verifier(examples, used, asked)[:, 0])

    def _by_patches(self, support: Features, used: tf.Tensor, query: Features) -> Outputs:
        """The same question with bi-attention, for a few rows at a time to bound memory."""
        rows = support, used, Features(*(part[:, None] for part in query))
        logits = in_pieces(lambda some: self._verifier(*some), rows, _PATCH_ROWS_AT_ONCE)
        return _yes_or_no(logits[:, 0])

    def _choose_class(self, *inputs: tf.Tensor) -> Outputs:
        *features, labels = checked(inputs, [*self._patch_specs(None), _SUPPORT_LABELS])
        [labels] = require(tf.reduce_any(labels != "", 1), "a row needs a labelled example", labels)
        support, query = _finite_features(features, labels != "")
        return n_way(self.model, self._verifier.similarity, support, labels, query)

    def _compare_images(self, support: tf.Tensor, count: tf.Tensor, query: tf.Tensor) -> Outputs:
        support, count, query = checked(
            [support, count, query], [_SUPPORT_IMAGES, _COUNT, _QUERY_IMAGES]
        )
        examples, asked, ok = self._embed_rows(support, in_use(count, support), query)
        if self._paper_head:
            return blank_unless(ok, self._compare(examples.vector, asked.vector, count))
        return blank_unless(ok, self._match(*examples[:2], *asked[:2], count))

    def _n_way(self, support: tf.Tensor, support_labels: tf.Tensor, query: tf.Tensor) -> Outputs:
        specs = _SUPPORT_IMAGES, _SUPPORT_LABELS, _QUERY_IMAGES
        support, labels, query = checked([support, support_labels, query], specs)
        examples, asked, ok = self._embed_rows(_within_limit(support), labels != "", query)
        return blank_unless(ok, self._choose(*examples[:2], *asked[:2], labels))

    def _embed_rows(
        self, support: tf.Tensor, used: tf.Tensor, query: tf.Tensor
    ) -> tuple[Features, Features, tf.Tensor]:
        """Padding is never decoded. A row is usable if all of its other images are."""
        places, rows = tf.where(used), tf.shape(query)[0]
        features, ok = self._features(tf.concat([query, tf.gather_nd(support, places)], 0))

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
        [images] = checked([images], [_IMAGES])
        answers, ok = self._answers(images, tf.zeros_like(images, tf.int32))
        found = columns(self.classifier, answers)
        return blank_unless(ok, {name: found[name] for name in SERVED if name in found})

    def _verify(self, images: tf.Tensor, label: tf.Tensor) -> Outputs:
        images, label = checked([images, label], [_IMAGES, _LABEL])
        assert self.classifier is not None
        # macOS takes accents apart, and keyboards do not.
        labels = self.classifier.verifiable
        apart = [unicodedata.normalize("NFD", each) for each in labels]
        asked = (label[:, None] == tf.constant(labels)) | (label[:, None] == tf.constant(apart))
        [images] = require(tf.reduce_any(asked, 1), "label is not a class of the gallery", images)
        answers, ok = self._answers(images, tf.argmax(tf.cast(asked, tf.int32), 1, tf.int32))
        return blank_unless(ok, {"match_probability": answers.match_probability})


def _yes_or_no(logit: tf.Tensor) -> Outputs:
    return {"logit": logit, "probability": tf.sigmoid(logit)}


def _within_limit(support: tf.Tensor) -> tf.Tensor:
    message = f"a row may have at most {MOST_PATCH_EXAMPLES} examples"
    return require(tf.shape(support)[1] <= MOST_PATCH_EXAMPLES, message, support)[0]


def _finite_features(inputs: Sequence[tf.Tensor], used: tf.Tensor) -> tuple[Features, Features]:
    support = Features(*(finite(_within_limit(part), used) for part in inputs[:2]))
    return support, Features(*map(finite, inputs[2:]))
