"""Works out what an enrolment changes."""

import dataclasses
import os
from collections.abc import Mapping, Sequence

from dynfew.data.folders import as_text
from dynfew.data.images import ImageLike


@dataclasses.dataclass
class Offer:
    """An image that is offered for a class. It has an `error` if it cannot be read."""

    label: str
    image: ImageLike
    position: int
    digest: str = ""
    error: str | None = None

    @property
    def path(self) -> str | None:
        is_file = isinstance(self.image, str | os.PathLike)
        return as_text(os.path.abspath(str(self.image))) if is_file else None

    @property
    def name(self) -> str:
        return self.path or f"image {self.position}"


@dataclasses.dataclass(frozen=True)
class Enrolment:
    """What `enroll` did: counts of images, and a line for each that it could not take."""

    added: int
    unchanged: int
    relabelled: int
    removed: int
    conflicts: list[str]
    unreadable: list[str]


@dataclasses.dataclass
class Plan:
    add: list[Offer] = dataclasses.field(default_factory=list)
    relabel: list[Offer] = dataclasses.field(default_factory=list)
    drop: list[str] = dataclasses.field(default_factory=list)
    conflicts: list[str] = dataclasses.field(default_factory=list)
    unreadable: list[str] = dataclasses.field(default_factory=list)
    unchanged: int = 0

    def summary(self) -> Enrolment:
        counts = len(self.add), self.unchanged, len(self.relabel), len(self.drop)
        return Enrolment(*counts, self.conflicts, self.unreadable)


def plan(enrolled: Mapping[str, str], offers: Sequence[Offer], mirrored: frozenset[str]) -> Plan:
    """`enrolled` gives the label of each digest. An image keeps the first label that it got.

    To sync, `mirrored` names the classes that must end up as the offers have them.
    """
    result = Plan(unreadable=[f"{offer.name}: {offer.error}" for offer in offers if offer.error])
    by_digest: dict[str, list[Offer]] = {}
    for offer in offers:
        if not offer.error:
            by_digest.setdefault(offer.digest, []).append(offer)
    for digest, copies in by_digest.items():
        label = enrolled.get(digest)
        if label is None or (label in mirrored and all(c.label != label for c in copies)):
            (result.add if label is None else result.relabel).append(copies[0])
            label, copies = copies[0].label, copies[1:]
        result.unchanged += sum(copy.label == label for copy in copies)
        result.conflicts += [
            f"{copy.name} is not enrolled as {copy.label!r}: the same image is in {label!r}"
            for copy in copies
            if copy.label != label
        ]
    # A file that cannot be read may be an example that is already there, so its class keeps all.
    droppable = mirrored - {offer.label for offer in offers if offer.error}
    result.drop = [d for d, label in enrolled.items() if label in droppable and d not in by_digest]
    return result
