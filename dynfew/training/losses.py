"""What episodic training minimises."""

from collections.abc import Sequence

from dynfew.base.arrays import products, unit
from dynfew.base.runtime import tf
from dynfew.model.relational import Relational
from dynfew.settings import TrainSettings
from dynfew.training.distortion import as_in_a_gallery, distorted

# A gallery's few classes show their usual distance only roughly.
_RESCALING_IF_MEASURED = 0.25
# In a gallery, a member that lies this many usual distances from every example is given up. Such
# outliers are rare, and allowing for them would leave the network unsure of any unrelated photo.
_OUTLIER = 1.25


def episode_loss(logits: tf.Tensor, target: tf.Tensor, settings: TrainSettings) -> tf.Tensor:
    """For the papers' heads: logits [T, Q, N] and targets [T, Q] to a scalar.

    A softmax cannot see an offset that all classes share. The yes/no term, in which members and
    non-members weigh half each, is what gives a lone logit its meaning.
    """
    ways = tf.shape(logits)[2]
    member = tf.one_hot(target, ways)
    yes_no = tf.nn.sigmoid_cross_entropy_with_logits(member, logits)
    if settings.ways == 1:
        return tf.reduce_mean(yes_no)
    loss = -tf.reduce_sum(member * tf.nn.log_softmax(logits), 2)
    if settings.one_way_loss:
        weights = (member + (1 - member) / tf.cast(ways - 1, tf.float32)) / 2
        loss += tf.reduce_sum(weights * yes_no, 2)
    return tf.reduce_mean(loss)


def prototype_loss(
    support: tf.Tensor, query: tf.Tensor, target: tf.Tensor, scale: tf.Tensor
) -> tf.Tensor:
    """For a backbone: a softmax over cosines from queries [T, Q, d] to classes [T, N, n, d]."""
    cosines = products(unit(query), unit(tf.reduce_mean(unit(support), 2)))
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(target, scale * cosines))


def verification_loss(
    networks: Sequence[Relational],
    to_query: tf.Tensor,
    among: tf.Tensor,
    is_member: tf.Tensor,
    usual: tf.Tensor,
    noise: tf.Tensor,
    rescaling: float,
) -> tf.Tensor:
    """The yes/no loss of the network on vectors, plus that of the one on patches too.

    Takes the similarities of queries [B, Q, n, 2] and `among` the examples [B, n, n, 2], the truth
    [B, Q], the `usual` distances [B, 2] of each task's own domain, and what `distorted` takes.
    """
    used, loss = tf.ones_like(among[:, :1, :, 0]), 0.0
    is_measured = as_in_a_gallery(noise)[:, None, None, None]
    stretch = tf.where(is_measured, networks[-1].usual / usual[:, None, None], 1.0)
    to_query, among = (1 - (1 - each) * stretch for each in (to_query, among))
    spread = tf.where(is_measured[..., 0, 0], _RESCALING_IF_MEASURED, rescaling)
    for size, network in enumerate(networks, 1):
        asked, pairs = distorted(to_query[..., :size], among[..., :size], is_member, noise, spread)
        told = network._replace(is_measured=tf.cast(is_measured[..., None], tf.float32))
        logits = told(asked, pairs[:, None], used)
        nearest = tf.reduce_min(tf.reduce_mean((1 - asked) / network.usual, -1), -1)
        truth = is_member & ~(is_measured[..., 0, 0] & (nearest > _OUTLIER))
        loss += tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(truth, tf.float32), logits)
    return tf.reduce_mean(loss)
