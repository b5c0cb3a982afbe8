"""The signatures of an export. In each, every row of a batch stands alone."""

from collections.abc import Callable, Sequence
from typing import Any

from dynfew.model.classifier import Classifier
from dynfew.model.graph_cache import GraphCache
from dynfew.model.head import Classes
from dynfew.model.network import Network
from dynfew.runtime import tf
from dynfew.serving.decoding import decode

Outputs = dict[str, tf.Tensor]

_TOP = 5
_IMAGES = tf.TensorSpec([None], tf.string, "images")
_COUNT = tf.TensorSpec([None], tf.int32, "count")


def _traced(function: Callable[..., Any], *inputs: tf.TensorSpec) -> Any:
    return tf.function(function, input_signature=inputs, autograph=False)


def _require(condition: tf.Tensor, message: str, *values: tf.Tensor) -> list[tf.Tensor]:
    """Passes `values` on, or fails the request as an invalid argument."""
    with tf.control_dependencies(
        [tf.raw_ops.Assert(condition=tf.reduce_all(condition), data=[message])]
    ):
        return [tf.identity(value) for value in values]


def _rows(*pairs: tuple[tf.Tensor, Sequence[int | None]]) -> list[tf.Tensor]:
    """Checks each input's shape, which the server does not, and that all have as many rows."""
    values = [tf.ensure_shape(value, shape) for value, shape in pairs]
    sizes = tf.stack([tf.shape(value)[0] for value in values])
    return _require(sizes == sizes[0], "all inputs must have the same number of rows", *values)


def _counted(count: tf.Tensor, support: tf.Tensor) -> tf.Tensor:
    in_range = (count >= 1) & (count <= tf.shape(support)[1])
    return _require(in_range, "count must be from 1 to the number of examples sent", count)[0]


def _blank_unless(ok: tf.Tensor, outputs: Outputs) -> Outputs:
    """An unusable row holds zeros and empty strings, never a plausible answer."""
    return {"ok": ok} | {
        name: tf.where(ok if value.shape.rank == 1 else ok[:, None], value, tf.zeros_like(value))
        for name, value in outputs.items()
    }


class Servable:
    """A network, or with `classifier` and `labels` a gallery, as functions to export.

    The signatures call a few shared functions, so one more count adds only a few kilobytes.
    """

    def __init__(
        self, network: Network, classifier: Classifier | None = None, labels: Sequence[str] = ()
    ) -> None:
        self.network, self.classifier, self.labels = network, classifier, tuple(labels)
        self._size = size = network.head.size
        self._query = tf.TensorSpec([None, size], name="query")
        self._features = _traced(self._decode_and_embed, _IMAGES)
        self._compare = _traced(self._compare_rows, self._support(None), _COUNT, self._query)
        self._compare_all = _traced(self._compare_whole, self._support(None), self._query)
        self.graphs = GraphCache(self._shot, lambda n: [self._support(n), self._query])

    def variables(self) -> list[tf.Variable]:
        fitted = self.classifier.variables if self.classifier else ()
        return list({v.ref(): v for v in (*self.network.variables, *fitted)}.values())

    def signatures(self, shots: Sequence[int]) -> dict[str, Any]:
        functions = {
            "shot_any": _traced(self._shot_any, self._support(None), _COUNT, self._query),
            "embed": _traced(self._embed, _IMAGES),
        }
        if self.classifier is None:
            support, query = (
                tf.TensorSpec([None, None], tf.string, "support"),
                tf.TensorSpec([None], tf.string, "query"),
            )
            functions["serving_default"] = _traced(self._compare_images, support, _COUNT, query)
        else:
            label = tf.TensorSpec([None], tf.string, "label")
            functions["serving_default"] = _traced(self._classify, _IMAGES)
            functions["verify"] = _traced(self._verify, _IMAGES, label)
        fixed = {f"shot_{count}": self.graphs[count] for count in shots}
        return fixed | {name: f.get_concrete_function() for name, f in functions.items()}

    def logits(self, support: tf.Tensor, count: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        """[B, m, d], [B] and [B, d] to [B]."""
        head = self.network.head
        classes, query = head.encode(head.prepared(support), count), head.prepared(query)
        if self.classifier is not None:
            return self.classifier.row_logits(query, classes)
        alone = Classes(*(part[:, None] for part in classes))
        return head.logits(query[:, None], alone, training=False)[:, 0, 0]

    def _support(self, count: int | None) -> tf.TensorSpec:
        return tf.TensorSpec([None, count, self._size], name="support")

    def _decode_and_embed(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        backbone = self.network.backbone
        pixels, ok = decode(tf.ensure_shape(images, [None]), backbone.spec.image_size)
        return backbone(pixels, training=False), ok

    def _compare_rows(self, support: tf.Tensor, count: tf.Tensor, query: tf.Tensor) -> Outputs:
        size = self._size
        support, count, query = _rows(
            (support, [None, None, size]), (count, [None]), (query, [None, size])
        )
        count = _counted(count, support)
        padding = ~tf.sequence_mask(count, tf.shape(support)[1])

        def finite(features: tf.Tensor) -> tf.Tensor:
            return tf.math.is_finite(tf.reduce_sum(tf.square(features), -1))

        sound = tf.reduce_all(finite(support) | padding, 1) & finite(query)
        logit = self.logits(*_require(sound, "features must be finite", support, count, query))
        return {"logit": logit, "probability": tf.sigmoid(logit)}

    def _compare_whole(self, support: tf.Tensor, query: tf.Tensor) -> Outputs:
        shape = tf.shape(support)
        return dict(self._compare(support, tf.fill(shape[:1], shape[1]), query))

    def _shot(self, support: tf.Tensor, query: tf.Tensor) -> Outputs:
        return dict(self._compare_all(tf.ensure_shape(support, support.shape), query))

    def _shot_any(self, support: tf.Tensor, count: tf.Tensor, query: tf.Tensor) -> Outputs:
        return dict(self._compare(support, count, query))

    def _embed(self, images: tf.Tensor) -> Outputs:
        features, ok = self._features(images)
        return _blank_unless(ok, {"features": features})

    def _compare_images(self, support: tf.Tensor, count: tf.Tensor, query: tf.Tensor) -> Outputs:
        support, count, query = _rows((support, [None, None]), (count, [None]), (query, [None]))
        count = _counted(count, support)
        used = tf.where(tf.sequence_mask(count, tf.shape(support)[1]))  # Padding is never decoded.
        features, ok = self._features(tf.concat([query, tf.gather_nd(support, used)], 0))
        rows, shape = tf.shape(query)[0], tf.shape(support, tf.int64)
        examples = tf.scatter_nd(used, features[rows:], tf.concat([shape, [self._size]], 0))
        usable = tf.reduce_sum(tf.scatter_nd(used, tf.cast(ok[rows:], tf.int32), shape), 1)
        examples = tf.ensure_shape(examples, [None, None, self._size])
        return _blank_unless(
            ok[:rows] & (usable == count), self._compare(examples, count, features[:rows])
        )

    def _classify(self, images: tf.Tensor) -> Outputs:
        assert self.classifier is not None
        features, ok = self._features(images)
        answers = self.classifier(features)
        shares, order = tf.math.top_k(answers["probabilities"], min(_TOP, len(self.labels)))
        labels = tf.gather(tf.constant(self.labels), order)
        outputs = {name: answers[name] for name in ("known", "known_probability")}
        outputs |= {"label": labels[:, 0], "probability": shares[:, 0]}
        return _blank_unless(ok, outputs | {"top_labels": labels, "top_probabilities": shares})

    def _verify(self, images: tf.Tensor, label: tf.Tensor) -> Outputs:
        assert self.classifier is not None
        images, label = _rows((images, [None]), (label, [None]))
        asked = label[:, None] == tf.constant(self.labels)
        [images] = _require(tf.reduce_any(asked, 1), "label is not a class of the gallery", images)
        features, ok = self._features(images)
        matches = tf.where(asked, self.classifier(features)["match_probabilities"], 0.0)
        return _blank_unless(ok, {"match_probability": tf.reduce_sum(matches, 1)})
