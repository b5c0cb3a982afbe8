"""A gallery's ridge, fitted in the graph to the examples that a request brings."""

from dynfew.base.pieces import in_pieces
from dynfew.base.runtime import tf
from dynfew.features import Features
from dynfew.model.model import Model
from dynfew.model.ridge import KernelRidge, Landmarks, ridge_for
from dynfew.model.similarity import Similarity, distance_between_classes
from dynfew.model.tuning import is_general
from dynfew.serving.export.rows import Outputs


def n_way(
    model: Model, similarity: Similarity, support: Features, labels: tf.Tensor, query: Features
) -> Outputs:
    """For each query [B] and its examples [B, m], whose `labels` are empty for padding."""

    def task(row: tuple[Features, tf.Tensor, Features]) -> Outputs:
        support, labels, query = row
        # An empty batch arrives as one row of padding, which must still hold an example.
        used = tf.where((labels[0] != "") | tf.reduce_all(labels[0] == ""))
        images = Features(*(tf.gather_nd(part[0], used) for part in support))
        names, owners = tf.unique(tf.gather_nd(labels[0], used))
        landmarks, examples = Landmarks.fit(similarity, images, tf.range(tf.size(owners)))
        share = similarity.attention.share
        ridge = KernelRidge.fit(examples.joint(share), owners, ridge_for(is_general(model.spec)))
        scores = ridge(landmarks(query).joint(share))[0]
        # A request is not cross-validated, so its temperature is the prior's.
        distances = tf.stack([distance_between_classes(part, owners) for part in examples.parts])
        counts = tf.cast(tf.math.bincount(owners), tf.float32)
        shares = tf.nn.softmax(model.tuning.priors.expected(counts, distances).temperature * scores)
        by_example = tf.scatter_nd(used, tf.gather(shares, owners), tf.shape(labels[0], tf.int64))
        best = tf.argmax(shares)
        outputs = {"label": names[best], "probability": shares[best], "probabilities": by_example}
        return {name: value[None] for name, value in outputs.items()}

    return dict(in_pieces(task, (support, labels, query), 1))
