"""What a gallery says of an image."""

import dataclasses
from typing import Any, NamedTuple


class Candidate(NamedTuple):
    label: str
    probability: float


@dataclasses.dataclass(frozen=True)
class Prediction:
    """`label` is always the best class, and `known` is false if it is probably none of them.

    An image that cannot be read has only `path` and `error`. `path` is None unless it was a file.
    """

    path: str | None
    label: str | None = None
    probability: float | None = None
    known: bool | None = None
    known_probability: float | None = None
    top: tuple[Candidate, ...] = ()
    match_probability: float | None = None
    error: str | None = None

    def as_dict(self) -> dict[str, Any]:
        """The fields that are set, ready for JSON."""
        fields = vars(self) | {"top": [candidate._asdict() for candidate in self.top] or None}
        return {"path": self.path} | {k: v for k, v in fields.items() if v is not None}
