"""Is it this class? The network of Hilliard et al. (2017), on similarities in place of features.

On raw features, that network learns its training classes by heart. Similarities mean the same in
any domain, and those between a class's own examples tell it how narrow the class is.
"""

from typing import NamedTuple

import numpy as np

from dynfew.base.arrays import dense, namespace, outer_sizes, pick, products
from dynfew.features import Array, Features
from dynfew.model.domain import Domain
from dynfew.model.similarity import Similarity

# Pairs grow with the square of the count, and more examples than this add next to nothing.
MOST_EXAMPLES = 16
# The fields of `Relational` that are set, and not learnt.
SETTINGS = "usual", "is_measured"
# Keeps the logarithm of a copy's distance finite. It is a share of the usual distance.
_LEAST_DISTANCE = 0.01


class Relational(NamedTuple):
    """logit = f_φ(mean over pairs i ≠ j of g_θ(query to i, query to j, i to j), 1 / n).

    g_θ and f_φ have two layers each, H wide. They see a similarity s as log((1 − s) / usual).
    """

    usual: Array  # [S]: the distance 1 − s between images of different classes
    is_measured: Array  # []: 1 if `usual` is this very domain's, and 0 if it is only typical
    g_first: Array  # [S, H]
    g_second: Array  # [S, H]
    g_pair: Array  # [S, H]
    g_measured: Array  # [H]
    g_bias: Array  # [H]
    g_out: Array  # [H, H]
    g_out_bias: Array  # [H]
    f_mean: Array  # [H, H]
    f_count: Array  # [H]
    f_bias: Array  # [H]
    f_out: Array  # [H]
    f_out_bias: Array  # []

    @classmethod
    def untrained(cls, usual: np.ndarray, hidden: int, rng: np.random.Generator) -> "Relational":
        first = rng.normal(0, (2 / 3 / len(usual)) ** 0.5, (3, len(usual), hidden))
        g_out, f_mean = rng.normal(0, (2 / hidden) ** 0.5, (2, hidden, hidden))
        zero, f_out = np.zeros(hidden), rng.normal(0, 1 / hidden, hidden)
        weights = usual, 0, *first, zero, zero, g_out, zero, f_mean, zero, zero, f_out, 0
        return cls(*(np.asarray(each, np.float32) for each in weights))

    def __call__(self, to_query: Array, among: Array, used: Array) -> Array:
        """Logits [...] that each query is of the class of n examples.

        Takes similarities from the query to the examples [..., n, S] and `among` the examples
        [..., n, n, S]. `used` [..., n] is 1 for an example and 0 for padding.
        """
        xp = namespace(to_query)
        same = xp.eye(outer_sizes(used, 0)[-1], dtype=xp.float32)
        relations = self.g_theta(1 - to_query, (1 - among) * (1 - same[..., None]))
        # Both orders of each pair count, and a lone example pairs with itself.
        count = xp.sum(used, -1, keepdims=True)
        pairs = (
            xp.where(count[..., None] > 1, 1 - same, same) * used[..., None] * used[..., None, :]
        )
        weights = pairs / xp.sum(pairs, (-2, -1), keepdims=True)
        return self.f_phi(xp.sum(relations * weights[..., None], (-3, -2)), count)

    def g_theta(self, to_query: Array, among: Array) -> Array:
        """Distances [..., n, S] and [..., n, n, S] to a relation for each pair: [..., n, n, H]."""
        xp, query = namespace(to_query), self._log_distances(to_query)
        bias = self.g_measured * self.is_measured + self.g_bias
        hidden = (
            dense(query, self.g_first)[..., :, None, :]
            + dense(query, self.g_second)[..., None, :, :]
            + (dense(self._log_distances(among), self.g_pair) + bias)
        )
        return xp.maximum(dense(xp.maximum(hidden, 0.0), self.g_out) + self.g_out_bias, 0.0)

    def f_phi(self, mean: Array, count: Array) -> Array:
        """The `mean` relation [..., H] and the `count` of examples [..., 1] to logits [...]."""
        xp = namespace(mean)
        hidden = xp.maximum(dense(mean, self.f_mean) + self.f_count / count + self.f_bias, 0.0)
        return xp.sum(hidden * self.f_out, -1) + self.f_out_bias

    def on_scale(self, domain: Domain, to_query: Array, among: Array, used: Array) -> Array:
        """Logits for similarities that the `domain` has rescaled."""
        modes = (self._replace(usual=1.0, is_measured=each) for each in (0.0, 1.0))
        doubted, trusted = (network(to_query, among, used) for network in modes)
        return domain.logits(doubted, trusted, namespace(used).sum(used, -1), among.shape[-1])

    def in_domain(self, distances: np.ndarray, is_measured: bool) -> "Relational":
        """For classes that lie these `distances` [S] apart: typically, or as measured on them."""
        usual = np.maximum(distances, 1e-3).astype(np.float32)
        return self._replace(usual=usual, is_measured=np.asarray(is_measured, np.float32))

    def rescaled(self, slope: float, offset: float) -> "Relational":
        """Gives slope · logit + offset."""
        bias = np.asarray(slope * self.f_out_bias + offset, np.float32)
        return self._replace(f_out=np.float32(slope) * self.f_out, f_out_bias=bias)

    def _log_distances(self, distances: Array) -> Array:
        xp = namespace(distances)
        return xp.log(xp.maximum(distances, 0.0) / self.usual + _LEAST_DISTANCE)


def representatives(cosines: Array, used: Array) -> tuple[Array, Array]:
    """Of a large class, the examples that the network sees: indices [B, K], and which are in use.

    They are at even steps from the nearest to the farthest, by their `cosines` [B, n] to the query.
    The nearest alone would make every query look like a member.
    """
    xp = namespace(cosines)
    order = xp.argsort(xp.where(used > 0, -cosines, 2.0))
    count = xp.astype(xp.sum(used, -1, keepdims=True), xp.int32)
    steps = xp.arange(MOST_EXAMPLES)[: outer_sizes(used, 0)[-1]]
    places = steps * xp.maximum(count, MOST_EXAMPLES) // MOST_EXAMPLES
    return pick(order, places), xp.astype(steps < count, xp.float32)


class Verifier(NamedTuple):
    """Answers for tasks that bring their own examples, from their features."""

    similarity: Similarity
    by_vectors: Relational
    by_patches: Relational

    def network(self, similarities: int) -> Relational:
        """The network for one similarity, or for two."""
        return self.by_vectors if similarities == 1 else self.by_patches

    def __call__(
        self, support: Features, used: Array, query: Features, domain: Domain | None = None
    ) -> Array:
        """Logits [B, Q] that the queries [B, Q] are of the class of their row's examples [B, n].

        `used` [B, n] is 1 for an example and 0 for padding.
        """
        xp, shape, similarity = namespace(used), outer_sizes(query.vector, 1), self.similarity
        if (used.shape[1] or np.inf) > MOST_EXAMPLES:
            vectors = (similarity.prepared(x.without_patches()).vector for x in (query, support))
            support, used, query = _cut_down(support, used, query, products(*vectors))
        examples, asked = similarity.prepared(support), similarity.prepared(query)
        to_query, among = similarity(asked, examples), similarity(examples, examples)
        network = self.network(among.shape[-1])
        if domain is None:
            return xp.reshape(network(to_query, among[:, None], used[:, None]), shape)
        own = domain.scales(similarity, support, examples)
        other = domain.scales(similarity, query, asked)
        to_query = 1 - domain.rescaled(1 - to_query, other[:, :, None], own[:, None])
        among = 1 - domain.rescaled(1 - among, own[:, :, None], own[:, None])
        return xp.reshape(network.on_scale(domain, to_query, among[:, None], used[:, None]), shape)


def _cut_down(
    support: Features, used: Array, query: Features, cosines: Array
) -> tuple[Features, Array, Features]:
    """Examples [B, n] and queries [B, Q] to `representatives` [B · Q, K] and queries [B · Q, 1]."""
    xp, (rows, queries) = namespace(used), outer_sizes(query.vector, 1)
    pairs = rows * queries
    flat = (
        xp.reshape(x, [pairs, xp.shape(used)[1]])
        for x in (cosines, used[:, None] + xp.zeros_like(cosines))
    )
    chosen, used = representatives(*flat)
    kept = outer_sizes(chosen, 0)[1]
    chosen = xp.reshape(chosen, [rows, queries * kept])
    support = Features(*(xp.reshape(pick(x, chosen), [pairs, kept, *x.shape[2:]]) for x in support))
    return support, used, Features(*(xp.reshape(x, [pairs, 1, *x.shape[2:]]) for x in query))
