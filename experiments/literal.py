"""The papers' assemblies to the letter, over dynfew's weights: test oracles and speed baselines."""

import itertools

from dynfew.base.runtime import tf
from dynfew.model.papers.hilliard import Relational
from dynfew.model.papers.ke import BiAttention


def algorithm_1(encoder: Relational, examples: tf.Tensor, both_orders: bool = True) -> tf.Tensor:
    """Hilliard et al.: one whole g_θ for each pair of [K, n, d], then their mean [K, d]."""
    first = tf.concat([encoder.left.kernel, encoder.right.kernel], 0)
    pairs = itertools.permutations if both_orders else itertools.combinations
    outputs = [
        encoder.out(tf.nn.relu(tf.concat(pair, 1) @ first + encoder.left.bias))
        for pair in pairs(tf.unstack(examples, axis=1), 2)
    ]
    return tf.add_n(outputs) / len(outputs)


def bi_attention_with_copies(net: BiAttention, queries: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
    """Ke et al., Eq. 2: [M, d] and [N, d] repeated to M·N rows each, then Eq. 3 to 6: [M, N]."""
    queries, classes = (tf.reshape(net._tokenise(x), [x.shape[0], -1]) for x in (queries, classes))
    m, n = queries.shape[0], classes.shape[0]

    def by_head(x: tf.Tensor) -> tf.Tensor:
        return tf.transpose(tf.reshape(x, [m * n, net.tokens, net.HEADS, -1]), [0, 2, 1, 3])

    q = by_head(net.w_q(tf.reshape(tf.repeat(queries, n, 0), [-1, net.WIDTH])))
    c = by_head(net.w_c(tf.reshape(tf.tile(classes, [m, 1]), [-1, net.WIDTH])))
    heads = tf.nn.softmax(tf.matmul(q, c, transpose_b=True) / q.shape[-1] ** 0.5) @ c
    h = net.w_o(tf.reshape(tf.transpose(heads, [0, 2, 1, 3]), [m * n, net.tokens, net.WIDTH]))
    return tf.reshape(net.w_2(tf.sigmoid(net.w_1(h))[..., 0]), [m, n])
