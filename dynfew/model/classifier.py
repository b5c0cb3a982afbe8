"""A fit, and the answers that it gives. Galleries, evaluation and exports all go through here."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from dynfew.base import storage
from dynfew.base.arrays import namespace, softmax
from dynfew.features import Array, Features
from dynfew.model.calibration.scaling import PlattScaling
from dynfew.model.exclusions import EXCLUDED, Exclusions
from dynfew.model.relational import Verifier

# A stored fit follows from the examples, so it needs no migration: raise this, and an older one
# is fitted again.
EDITION = 5
VERDICTS = "none", "unsure", "sure"
SURE = VERDICTS.index("sure")
NEVER = 2.0  # a threshold that no confidence reaches


class Head(Protocol):
    """Named tuples of arrays, which compute in NumPy or in TensorFlow, whichever they hold."""

    @property
    def uses_tiles(self) -> bool:
        """Whether it takes the features of `Backbone.tiled`."""

    def describe(self, images: Features) -> Any:
        """Q images, in the form that the next two methods take."""

    def scores(self, queries: Any) -> Array:
        """Which class is it? [Q, C + 1], of which the last is for being of none of them."""

    def membership(self, queries: Any, classes: Array) -> Array:
        """Is it this class? One score [Q] for each query and its one of `classes` [Q]."""


def best_class(scores: Array) -> Array:
    """[Q], from `Head.scores`."""
    xp = namespace(scores)
    return xp.astype(xp.argmax(scores[:, :-1], -1), xp.int32)


class Calibration(NamedTuple):
    temperature: Array  # of the softmax over classes
    threshold: Array  # the best class's membership from which a query is accepted
    known: PlattScaling  # "is it any of them?", from the best class's membership
    match: PlattScaling  # "is it this class?", from that class's membership
    member: PlattScaling  # `known`, at the expected share of strangers
    reliability: Array  # [C]: below 1 if a class has only a name, or is like a counter-example
    sure: Array  # the confidence from which a known query is sure

    def verdict(self, known: Array, confidence: Array) -> Array:
        """[Q]: 0 unless known, and then 1, or 2 if it is sure."""
        xp = namespace(confidence)
        return xp.astype(known, xp.int32) * (1 + xp.astype(confidence >= self.sure, xp.int32))


class Answers(NamedTuple):
    probabilities: Array  # [Q, C]
    known: Array  # [Q]
    known_probability: Array  # [Q]
    match_probability: Array  # [Q]
    confidence: Array  # [Q]
    verdict: Array  # [Q], indices into `Classifier.verdicts`
    spot: Array  # [Q, 4] in an inspection, and else [Q, 0]


@dataclasses.dataclass(frozen=True, eq=False)
class Classifier:
    """An immutable value, which threads may share and which pickles.

    It computes in NumPy. `converted` to tensors or variables, it is traced into an export. Each
    kind of head has a subclass, which gives it the name that it is stored under.
    """

    kind: ClassVar[str]
    head_type: ClassVar[type[Head]]
    verdicts: ClassVar[tuple[str, str, str]] = VERDICTS

    labels: tuple[str, ...]
    is_validated: bool  # Without held-out examples, the calibration rests on the prior alone.
    doubt: str  # why it cannot be sure and what would change that, in one line, or else empty
    head: Head
    calibration: Calibration
    exclusions: Exclusions
    verifier: Verifier

    def __init_subclass__(cls, kind: str, head: type[Head]) -> None:
        cls.kind, cls.head_type = kind, head

    def __post_init__(self) -> None:
        for array in self._arrays().values():
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    def __call__(self, images: Features, asked: Array = None, described: Any = None) -> Answers:
        """`match_probability` is for the classes `asked` [Q], or else for each image's best.

        A caller that has `described` the images with the head already spares it that work.
        """
        queries = self.head.describe(images) if described is None else described
        scores, is_excluded = self.head.scores(queries), self.exclusions(images.vector)
        xp = namespace(scores)

        def membership(classes: Array) -> Array:
            return xp.where(is_excluded, EXCLUDED, self.head.membership(queries, classes))

        best = membership(best_class(scores))
        answers = self.answers(scores, best, best if asked is None else membership(asked))
        return answers._replace(spot=queries.spots()) if self.kind == "inspection" else answers

    def answers(self, scores: Array, best: Array, asked: Array) -> Answers:
        """From `Head.scores`, and the memberships [Q] of the best and the asked class.

        The confidence is the chance of being a member, times that of the best class.
        """
        xp, fit, classes = namespace(scores), self.calibration, scores[:, :-1]
        shares = softmax(classes * fit.temperature)
        ours = 1 - softmax(scores * fit.temperature)[:, -1]  # and not like a counter-example
        known = (best >= fit.threshold) & (xp.max(classes, -1) >= scores[:, -1])
        reliability = xp.take(fit.reliability, best_class(scores))
        confidence = fit.member(best) * ours * xp.max(shares, -1) * reliability
        chances = fit.known(best) * ours, fit.match(asked) * ours, confidence
        return Answers(shares, known, *chances, fit.verdict(known, confidence), shares[:, :0])

    @property
    def verifiable(self) -> tuple[str, ...]:
        """The first labels, of which one can ask "is it this?"."""
        return self.labels

    def heat(
        self, query: Features, described: Any, examples: Features, known: bool
    ) -> np.ndarray | None:
        """A square grid from 0 to 1 over one image, given a few `examples` of its class."""
        return None

    def converted(self, convert: Callable[[np.ndarray], Array]) -> "Classifier":
        """With `convert` applied to every array."""
        arrays = {name: convert(np.asarray(array)) for name, array in self._arrays().items()}
        return self.assembled(self._meta(), arrays)

    def to_bytes(self) -> bytes:
        return storage.pack(self._meta(), self._arrays())

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled arrays would come back writable."""
        return self.assembled, (self._meta(), self._arrays())

    def _meta(self) -> storage.Json:
        settings = {"labels": self.labels, "is_validated": self.is_validated, "doubt": self.doubt}
        return {"edition": EDITION, "kind": self.kind, **settings}

    def _arrays(self) -> dict[str, Array]:
        return {
            f"{part}/{name}": array
            for part in ("head", "calibration", "exclusions", "verifier")
            for name, array in storage.flattened(getattr(self, part)).items()
        }

    @classmethod
    def assembled(cls, meta: storage.Json, arrays: dict[str, Array]) -> "Classifier":
        return cls(
            tuple(meta["labels"]),
            meta["is_validated"],
            meta["doubt"],
            storage.unflattened(cls.head_type, storage.under("head", arrays)),
            storage.unflattened(Calibration, storage.under("calibration", arrays)),
            storage.unflattened(Exclusions, storage.under("exclusions", arrays)),
            storage.unflattened(Verifier, storage.under("verifier", arrays)),
        )
