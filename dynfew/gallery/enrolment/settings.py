"""The step of an enrolment that changes what a gallery stores beside its photos and its model."""

import dataclasses
from collections.abc import Collection

from dynfew.errors import DynfewError, log
from dynfew.gallery.enrolment.kind import Roles, Standing, kind_after
from dynfew.gallery.store.changes import Recorder
from dynfew.gallery.store.records import INSPECTION
from dynfew.gallery.store.tables import Store
from dynfew.settings import Targets


@dataclasses.dataclass(frozen=True)
class Settings:
    """None leaves one as it is."""

    inspection: bool | None
    rotation: bool | None
    names: bool | None
    accept_rate: float | None
    max_error: float | None
    stranger_share: float | None

    def __post_init__(self) -> None:
        Targets(**self._targets())  # Checks them.

    def __bool__(self) -> bool:
        return any(value is not None for value in dataclasses.astuple(self))

    def kind(self, now: Standing, roles: Roles, merged: Collection[str], force: bool) -> str:
        kind = kind_after(now, roles, self.inspection, merged, force)
        if self.rotation and kind != INSPECTION:
            raise DynfewError("--rotation is for an inspection: give --inspection too")
        return kind

    def commit(self, store: Store, change: Recorder, kind: str) -> None:
        given = {"rotation": self.rotation, "names": self.names, **self._targets()}
        change.set("kind", kind)
        for name, value in given.items():
            if value is not None:
                change.set(name, value)
                store.set(name, value)  # Even a default is stored, to show that it was chosen.

    def explain(self, before: Standing, after: Standing) -> None:
        """Says what kind a gallery has got, where the user may have meant the other."""
        if after.kind == INSPECTION != before.kind:
            products = ", ".join(map(repr, after.classes))
            note = "" if self.inspection else " (--noinspection makes it a classifier)"
            log.info(f"this gallery is an inspection, with the good parts of {products}{note}")
        elif after.kind != INSPECTION and not before.classes and len(after.classes) == 1:
            log.info(
                "a classifier is never sure until it has a second class. To find defects in parts "
                "like these, give --inspection --force"
            )

    def _targets(self) -> dict[str, float]:
        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(Targets)}
        return {name: float(value) for name, value in given.items() if value is not None}
