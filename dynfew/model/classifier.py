"""A head fitted to enrolled examples: the scoring that galleries, exports and validation share."""

import dataclasses

import numpy as np

from dynfew import storage
from dynfew.layers import unit
from dynfew.metric import fitting
from dynfew.metric.calibration import Calibration
from dynfew.metric.groups import Groups, merge_duplicates
from dynfew.metric.whitening import Whitening
from dynfew.model.graph_cache import LARGEST_STATIC_COUNT, GraphCache
from dynfew.model.head import Classes, Head
from dynfew.model.whitener import Whitener
from dynfew.runtime import tf

# These bound memory: pairs of examples encoded, and pairs of query and class compared, at once.
_EXAMPLE_PAIRS = 20_000
_COMPARISONS = 4_000
# Few enough that many queries share each pass over these classes' keys.
_CLASSES = 250


@dataclasses.dataclass(frozen=True)
class Enrolled:
    """A fit, and the C classes that it was fitted to, encoded."""

    fit: fitting.Fit
    classes: Classes

    def to_bytes(self) -> bytes:
        meta = dataclasses.asdict(self.fit)
        arrays = {name: meta["whitening"].pop(name) for name in ("centre", "basis", "gains")}
        return storage.pack(meta, arrays | self.classes._asdict())

    @classmethod
    def from_bytes(cls, data: bytes) -> "Enrolled":
        meta, arrays = storage.unpack(data)
        classes = Classes(*(arrays.pop(name) for name in Classes._fields))
        meta["whitening"] = Whitening(**{**arrays, **meta["whitening"]})
        meta["calibration"] = Calibration(**meta["calibration"])
        return cls(fitting.Fit(**meta), classes)


class Enroller:
    """Encodes classes of unequal size, each through the graph for its count."""

    def __init__(self, head: Head, trained: bool) -> None:
        self._head, self._trained = head, trained
        self.graphs = GraphCache(head.encode, lambda n: [tf.TensorSpec([None, n, head.size])])
        self._correction = tf.function(
            lambda queries, keys: _correction(head, queries, keys),
            input_signature=[
                tf.TensorSpec([None, head.size]),
                tf.TensorSpec([None, head.key_size]),
            ],
            autograph=False,
        )

    def __call__(self, examples: Groups, accept_rate: float) -> Enrolled:
        merged, _ = self.prepared(examples)
        fit = fitting.fit(merged, accept_rate, self.correction if self._trained else None)
        classes = self.encode(merged)
        return Enrolled(fit, classes if fit.weight else classes._replace(keys=classes.keys[:, :0]))

    def prepared(self, examples: Groups) -> tuple[Groups, np.ndarray]:
        """The examples as the fit and the head take them, and the row that each became."""
        merged, merged_into = merge_duplicates(examples)
        parts = np.array_split(merged.rows, -(-len(merged.rows) // _COMPARISONS))
        rows = np.concatenate([self._head.prepared(tf.constant(part)) for part in parts])
        return Groups(rows, merged.counts), merged_into

    def encode(self, examples: Groups) -> Classes:
        order: list[int] = []
        parts, starts = [], examples.starts
        for count in np.unique(examples.counts):
            members = np.flatnonzero(examples.counts == count)
            pairs = len(members) * count * min(count, LARGEST_STATIC_COUNT)
            for some in np.array_split(members, min(len(members), -(-pairs // _EXAMPLE_PAIRS))):
                support = examples.rows[starts[some, None] + np.arange(count)]
                parts.append(self.graphs[count](tf.constant(support)))
                order.extend(some)
        return Classes(
            *(np.concatenate(part)[np.argsort(order)] for part in zip(*parts, strict=True))
        )

    def correction(self, queries: np.ndarray, examples: Groups) -> np.ndarray:
        """[Q, d] to [Q, C]."""
        keys = self.encode(examples).keys
        blocks = np.array_split(keys, -(-len(keys) // _CLASSES))
        return np.concatenate([self._correction(queries, block) for block in blocks], 1)


class Classifier(tf.Module):
    """Features to answers, in TensorFlow ops that run eagerly or are traced into an export."""

    def __init__(self, head: Head, enrolled: Enrolled) -> None:
        super().__init__()
        fit, classes = enrolled.fit, enrolled.classes
        self.head = head
        self.calibration = fit.calibration
        self._noise, self._weight = fit.whitening.noise, fit.weight
        self._whiten = Whitener(*fit.whitening.basis.shape)
        self._whiten.assign(fit.whitening)
        self._prototypes = tf.Variable(self._prototype(classes))
        self._keys = tf.Variable(classes.keys)
        self._traced = tf.function(
            self.__call__, [tf.TensorSpec([None, head.size])], autograph=False
        )

    def whitened(self, features: tf.Tensor) -> tf.Tensor:
        """[Q, d] to unit-length rows whose products are the fitted cosine."""
        return self._whiten(unit(self.head.prepared(features)))

    def scores(self, features: tf.Tensor) -> tf.Tensor:
        """[Q, d] to [Q, C]."""
        features = self.head.prepared(features)
        scores = tf.matmul(self._whiten(unit(features)), self._prototypes, transpose_b=True)
        if self._weight:
            scores += self._weight * _correction(self.head, features, self._keys)
        return scores

    def __call__(self, features: tf.Tensor) -> dict[str, tf.Tensor]:
        """[Q, d] to `probabilities` and `match_probabilities` [Q, C], and the rest [Q]."""
        scores = self.scores(features)
        best = tf.reduce_max(scores, 1)
        return {
            "probabilities": tf.nn.softmax(self.calibration.temperature * scores),
            "match_probabilities": tf.sigmoid(_line(self.calibration.match, scores)),
            "known": best >= self.calibration.threshold,
            "known_probability": tf.sigmoid(_line(self.calibration.known, best)),
        }

    def answer(self, features: np.ndarray) -> dict[str, np.ndarray]:
        """`__call__` through a graph, which pays for itself over many calls."""
        return {name: value.numpy() for name, value in self._traced(features).items()}

    def row_logits(self, query: tf.Tensor, classes: Classes) -> tf.Tensor:
        """Each prepared query [B, d] against its own class [B, ...], enrolled or not: [B]."""
        scores = tf.reduce_sum(self._whiten(unit(query)) * self._prototype(classes), 1)
        if self._weight:
            correction = self.head.correction(query[:, None], classes.keys[:, None], False)
            scores += self._weight * correction[:, 0, 0] / Head.TYPICAL_SCALE
        return _line(self.calibration.match, scores)

    def _prototype(self, classes: Classes) -> tf.Tensor:
        return self._whiten(classes.mean) * tf.sqrt(1 + self._noise / classes.count)[:, None]


def _line(line: tuple[float, float], x: tf.Tensor) -> tf.Tensor:
    return line[0] * x + line[1]


def _correction(head: Head, queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """[Q, d] and [C, k] to [Q, C], on the scale of a cosine, a few queries at a time."""
    count, keys = tf.shape(queries)[0], tf.convert_to_tensor(keys)[None]
    size = tf.clip_by_value(_COMPARISONS // tf.shape(keys)[1], 1, tf.maximum(count, 1))
    padded = tf.pad(queries, [[0, -count % size], [0, 0]])
    logits = tf.map_fn(
        lambda some: head.correction(some[None], keys, False)[0],
        tf.reshape(padded, [-1, size, head.size]),
        parallel_iterations=1,
    )
    return tf.reshape(logits, [-1, tf.shape(keys)[1]])[:count] / Head.TYPICAL_SCALE
