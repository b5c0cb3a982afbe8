"""A run's directory: its settings, its checkpoint and its result."""

import dataclasses
import hashlib
import json
from pathlib import Path

from dynfew import storage
from dynfew.data.folders import ImageSet
from dynfew.errors import DynfewError
from dynfew.settings import RunSettings
from dynfew.storage import Arrays, Json

_VERSION = 1
_SETTINGS = "settings.json"
_CHECKPOINT = "checkpoint.npz"
# These say where a step runs, not what it computes, so a run may resume under others.
_MAY_CHANGE = ("distribute", "xla")


class Workdir:
    """Opening it refuses another run's directory. Only the chief writes."""

    def __init__(
        self, path: Path, result: str, settings: RunSettings, data: ImageSet, chief: bool
    ) -> None:
        self.path = path
        self.chief = chief
        self._result = path / result
        asked = {"version": _VERSION, "result": result, "data": _fingerprint(data)}
        self._settings: Json = json.loads(json.dumps(asked | dataclasses.asdict(settings)))
        if path.exists() and not path.is_dir():
            raise DynfewError(f"{path} is a file, not a work directory")
        if (path / _SETTINGS).exists():
            self._require_same(path / _SETTINGS)
        elif self._result.exists() or (path / _CHECKPOINT).exists():
            raise DynfewError(f"{path} holds weights from another run: choose a new work directory")

    def claim(self) -> None:
        """Records the settings. Until now, a mistake in them leaves nothing behind."""
        if self.chief:
            with storage.replacing(self.path / _SETTINGS) as file:
                file.write(json.dumps(self._settings, indent=2).encode())
            (self.path / storage.UNFINISHED_FILE).touch()

    def finish(self) -> None:
        if self.chief:
            (self.path / storage.UNFINISHED_FILE).unlink(missing_ok=True)

    def restore(self) -> tuple[Json, Arrays] | None:
        path = self.path / _CHECKPOINT
        return storage.unpack(path) if path.exists() else None

    def checkpoint(self, progress: Json, weights: Arrays) -> None:
        storage.save(self.path / _CHECKPOINT, progress, weights)

    def keep(self, result: bytes) -> None:
        with storage.replacing(self._result) as file:
            file.write(result)

    def _require_same(self, file: Path) -> None:
        try:
            found = json.loads(file.read_bytes())
            storage.check_version(found["version"], _VERSION, file)
        except (ValueError, KeyError, TypeError) as error:
            raise DynfewError(f"{file} was not written by dynfew") from error
        changes = [
            "other images" if name == "data" else f"{name}={found[name]}, not {value}"
            for name, value in self._settings.items()
            if found.get(name, value) != value and name not in _MAY_CHANGE
        ]
        if changes:
            raise DynfewError(
                f"{self.path} was made with other settings ({'; '.join(changes)}): "
                "repeat those to resume, or choose a new work directory"
            )


def _fingerprint(data: ImageSet) -> str:
    """Changes with labels, names and sizes, but not when the set is moved."""
    listing = {
        label: [(path.name, path.exists() and path.stat().st_size) for path in paths]
        for label, paths in data.items()
    }
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:16]
