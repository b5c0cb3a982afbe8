"""Which class is it? Kernel ridge regression on the similarities to the examples."""

from typing import NamedTuple

from dynfew.base.arrays import class_means, in_pieces, namespace, outer_sizes, products, unit
from dynfew.features import Array, Features
from dynfew.model.colour import histograms
from dynfew.model.similarity import Similarity

# The weights of a class of n examples hold noise, which would lower a small class's scores. They
# are scaled by √(1 + κ/n) to undo that.
_KAPPA = 1.5
# The mean of this many examples is half signal and half noise. See `KernelRidge.fit`.
_HALF_RELIABLE = 10
_MATCHES_AT_ONCE = 512
# Best matches are not quite a positive kernel. Directions below this eigenvalue are noise.
_LEAST_EIGENVALUE = 0.01


def ridge_for(is_general: bool) -> float:
    """A small ridge damps the directions in which vectors vary most: see `tuning.is_general`."""
    return 1.0 if is_general else 20.0


class KernelFeatures(NamedTuple):
    """Images as rows whose products are their similarities."""

    vector: Array  # [N, d], for the cosine
    coordinates: Array  # [N, M], for the match; M is 0 without patches
    plain: Array  # [N, d], the vector without any whitening, as names need it
    colours: Array  # [N, 81], see `colour.histograms`; empty without miniatures

    def take(self, rows: Array) -> "KernelFeatures":
        return KernelFeatures(*(part[rows] for part in self))

    @property
    def parts(self) -> tuple[Array, ...]:
        """One for each similarity."""
        return (
            (self.vector,) if self.coordinates.shape[-1] == 0 else (self.vector, self.coordinates)
        )

    def joint(self, share: Array, colour_share: Array = None) -> Array:
        """[N, D], whose products are `Similarity.kernel`, with colour if that has a share."""
        rows = self.vector
        for part, weight in ((self.coordinates, share), (self.colours, colour_share)):
            if part.shape[-1] != 0 and weight is not None:
                rows = namespace(rows).concat([rows, part * weight**0.5], -1) / (1 + weight) ** 0.5
        return rows


class Landmarks(NamedTuple):
    """Examples whose patches every image is matched with: in a small gallery, all of them.

    The matches become coordinates whose products give the match back (the Nyström method). So
    a query's cost has a bound, and what follows can treat patches as it treats a vector.
    """

    similarity: Similarity
    patches: Array  # [M, L, k], projected
    basis: Array  # [M, M]

    @classmethod
    def fit(
        cls, similarity: Similarity, images: Features, chosen: Array
    ) -> tuple["Landmarks", KernelFeatures]:
        """The images at the indices `chosen` as landmarks, and the features of all the images."""
        xp = namespace(images.vector)
        if not images.has_patches:
            empty = cls(similarity, images.patches[:0], images.vector[:0, :0])
            return empty, empty(images)
        patches = similarity.attention.projected(xp.take(images.patches, chosen, axis=0))
        matches = _matches(similarity, images.patches, patches)
        values, vectors = xp.linalg.eigh(xp.take(matches, chosen, axis=0))
        scaled = vectors / xp.sqrt(xp.maximum(values, _LEAST_EIGENVALUE))
        basis = xp.where(values > _LEAST_EIGENVALUE, scaled, 0.0)
        return cls(similarity, patches, basis), _described(similarity, images, matches @ basis)

    def __call__(self, images: Features) -> KernelFeatures:
        if self.basis.shape[0] == 0:
            return _described(self.similarity, images, images.vector[:, :0])
        matches = _matches(self.similarity, images.patches, self.patches)
        return _described(self.similarity, images, matches @ self.basis)


class KernelRidge(NamedTuple):
    """Regresses from `KernelFeatures.joint` to the classes. A score reads as a cosine."""

    centre: Array  # [D]
    weights: Array  # [C, D]

    @classmethod
    def fit(
        cls, examples: Array, owners: Array, ridge: float, classes: int | None = None
    ) -> "KernelRidge":
        """From rows [N, D]. No owner after the first `classes` outweighs those in the centre.

        The `ridge` is a multiple of their scatter's mean eigenvalue, and so grows as examples fill
        the space. A small one damps the directions in which examples vary most. A large one leaves
        the cosine to the class's mean.
        """
        xp = namespace(examples)
        rows = examples - xp.mean(examples, 0)
        counts = xp.astype(xp.bincount(owners), examples.dtype)
        # The dual form solves for N numbers a class, and the primal form for D.
        is_dual = rows.shape[0] is None or rows.shape[0] < rows.shape[1]
        gram = xp.astype(products(rows, rows) if is_dual else rows.T @ rows, xp.float64)
        if is_dual:
            targets = owners[:, None] == xp.arange(outer_sizes(counts, 0)[0])
        else:
            targets = class_means(rows, owners).T
        penalty = ridge * xp.astype(xp.mean(xp.sum(rows * rows, 0)), xp.float64) + 1e-9
        identity = xp.eye(outer_sizes(gram, 1)[0], dtype=xp.float64)
        solved = xp.linalg.solve(gram + penalty * identity, xp.astype(targets, xp.float64))
        solved = xp.astype(xp.linalg.matrix_transpose(solved), rows.dtype)
        weights = unit(solved @ rows if is_dual else solved)
        # Scores count from a centre in which each class weighs by how reliable its mean is. In the
        # plain mean of all examples, a large class would sit at the centre and lose its members.
        reliability = (counts / (counts + _HALF_RELIABLE))[:, None]
        reliability = xp.minimum(reliability, xp.max(reliability[:classes]))
        centre = xp.sum(class_means(examples, owners) * reliability, 0) / xp.sum(reliability)
        return cls(centre, weights * xp.sqrt(1 + _KAPPA / counts)[:, None])

    def __call__(self, queries: Array) -> Array:
        """[Q, D] to [Q, C]."""
        return products(self._directions(queries), self.weights)

    def of_one(self, queries: Array, classes: Array) -> Array:
        """Each query's score [Q] for its one of `classes` [Q]."""
        xp = namespace(queries)
        return xp.sum(self._directions(queries) * xp.take(self.weights, classes, axis=0), -1)

    def _directions(self, queries: Array) -> Array:
        xp, centre = namespace(queries), self.centre
        # The squared distance from the centre, including the Nyström residual: a whole query has
        # length 1, and its row is shorter by what the landmarks cannot express.
        squared = 1 - xp.sum((2 * queries - centre) * centre, -1, keepdims=True)
        return (queries - centre) / xp.sqrt(xp.maximum(squared, 1e-6))


def _described(similarity: Similarity, images: Features, coordinates: Array) -> KernelFeatures:
    plain = unit(images.vector)
    colours = histograms(images.miniature) if images.has_miniature else plain[:, :0]
    return KernelFeatures(similarity.whitening(plain), coordinates, plain, colours)


def _matches(similarity: Similarity, patches: Array, landmarks: Array) -> Array:
    """[N, M], in pieces that stay in a CPU's cache."""
    attention, size = similarity.attention, 1 + _MATCHES_AT_ONCE // outer_sizes(landmarks, 2)[0]
    return in_pieces(
        lambda some: attention.match(attention.projected(some), landmarks), patches, size
    )
