"""What a gallery says of its contents and its changes."""

import dataclasses
from typing import NamedTuple

from dynfew.images.reading import Box

# A pile's photos and the counter-examples are each a class whose label no user can give, because
# labels are stripped of spaces.
UNLABELLED, STRANGERS = "", " strangers"
PILE = 1  # the id of the first
CLASSIFIER, INSPECTION = "classifier", "inspection"
# The roles of classes that only one kind of gallery has. The others are "pile" and "strangers".
KIND_OF_ROLE = {"ordinary": CLASSIFIER, "good": INSPECTION, "defect": INSPECTION}


def spoken(label: str) -> str:
    """A class's name in a message."""
    return {UNLABELLED: "the pile", STRANGERS: "the counter-examples"}.get(label, repr(label))


class Example(NamedTuple):
    """An enrolled image. `path` is the file that it came from, and `box` its part of that."""

    id: int
    label: str
    path: str | None
    box: Box | None


class StoredExample(NamedTuple):
    """An `Example` with the digest of its image, and the label file that named it."""

    id: int
    label: str
    path: str | None
    box: Box | None
    digest: str
    listed_in: str | None


class Quality(NamedTuple):
    """By cross-validation. None where a gallery is too small to show it."""

    accuracy: float | None
    strangers_accepted: float | None


@dataclasses.dataclass(frozen=True)
class EnrolResult:
    """What `enroll` did: counts of images, and a line for each that it could not take.

    `kept` says what a sync did not drop, and why. `before` and `after` are set when the model or
    the backbone changed.
    """

    added: int
    unchanged: int
    relabelled: int
    removed: int
    conflicts: list[str]
    unreadable: list[str]
    kept: list[str]
    unlabelled: int = 0
    strangers: int = 0
    defects: int = 0
    before: Quality | None = None
    after: Quality | None = None


@dataclasses.dataclass(frozen=True)
class Change:
    """One line of the history. `time` is ISO 8601, in UTC. `state` is what the change led to."""

    id: int
    time: str
    action: str
    description: str
    undoable: bool
    state: str | None


@dataclasses.dataclass(frozen=True)
class Summary:
    """A gallery's settings. `kind` is "classifier" or "inspection".

    `threshold` is the least confidence of a sure answer, if held-out photos have set it. `state`
    names all that its answers depend on, as the server's header and a job's rows do.
    """

    kind: str
    backbone: str
    model: str | None
    accept_rate: float
    max_error: float
    stranger_share: float
    threshold: float | None
    names: bool
    rotation: bool
    unlabelled: int
    strangers: int
    created: str | None
    changed: str | None
    state: str
