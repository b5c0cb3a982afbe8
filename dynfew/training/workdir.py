"""A run's directory: its settings, its checkpoint and its result."""

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from dynfew.base import disk, storage
from dynfew.base.storage import Arrays, Json
from dynfew.errors import DynfewError
from dynfew.images import reading
from dynfew.settings import RunSettings
from dynfew.sources.folders import ImageSet

_VERSION = 2
_SETTINGS = "settings.json"
_CHECKPOINT = "checkpoint.npz"
_LOCK = ".lock"
# These say where a step runs, not what it computes, so a run may resume under others.
_MAY_CHANGE = ("distribute", "xla")


class Workdir:
    """Opening it refuses another run's directory. Only the chief writes."""

    def __init__(
        self, path: Path, result: str, settings: RunSettings, data: ImageSet, chief: bool
    ) -> None:
        self.path = path
        self.chief = chief
        self.result = path / result
        self._data = data
        asked = {"version": _VERSION, "result": result, "data": _fingerprint(data, _content)}
        self._settings: Json = json.loads(json.dumps(asked | dataclasses.asdict(settings)))
        if path.exists() and not path.is_dir():
            raise DynfewError(f"{path} is a file, not a work directory")
        # Checked again by `claimed`. Here it spares a run that will be refused its slow start.
        with self._locked() if (path / _LOCK).exists() else contextlib.nullcontext():
            self._require_ours()

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other runs out. Until now, a mistake in the settings leaves nothing behind."""
        with self._locked():
            self._require_ours()
            if self.chief:
                if not (self.path / _CHECKPOINT).exists():
                    (self.path / disk.UNFINISHED_FILE).touch()
                with disk.replacing(self.path / _SETTINGS) as file:
                    file.write(json.dumps(self._settings, indent=2).encode())
            yield
            if self.chief:
                (self.path / disk.UNFINISHED_FILE).unlink(missing_ok=True)

    def restore(self) -> tuple[Json, Arrays] | None:
        path = self.path / _CHECKPOINT
        return storage.unpack(path) if path.exists() else None

    def checkpoint(self, progress: Json, weights: Arrays) -> None:
        storage.save(self.path / _CHECKPOINT, progress, weights)

    def keep(self, result: bytes) -> None:
        with disk.replacing(self.result) as file:
            file.write(result)

    def has_whole_result(self) -> bool:
        with contextlib.suppress(FileNotFoundError, storage.DamagedError):
            return bool(storage.unpack(self.result))
        return False

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """The system frees the lock when its process ends, so a kill leaves none behind."""
        with contextlib.ExitStack() as stack:
            if self.chief:
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(filelock.FileLock(self.path / _LOCK, blocking=False))
                except filelock.Timeout as error:
                    raise DynfewError(
                        f"another run is using {self.path}: wait for it, or choose a new work "
                        "directory"
                    ) from error
            yield

    def _require_ours(self) -> None:
        has_checkpoint = (self.path / _CHECKPOINT).exists()
        if (self.path / _SETTINGS).exists():
            self._require_same(self.path / _SETTINGS)
        elif self.result.exists() or has_checkpoint:
            raise DynfewError(
                f"{self.path} holds weights from another run: choose a new work directory"
            )
        is_finished = self.result.exists() and not (self.path / disk.UNFINISHED_FILE).exists()
        if is_finished and not has_checkpoint:
            raise DynfewError(
                f"{self.path} holds a finished run without its {_CHECKPOINT}, and starting again "
                f"would overwrite {self.result.name}: use it, or choose a new work directory"
            )

    def _require_same(self, file: Path) -> None:
        try:
            found = json.loads(file.read_bytes())
            storage.check_version(found["version"], _VERSION, file)
        except (ValueError, KeyError, TypeError) as error:
            raise DynfewError(f"{file} was not written by dynfew") from error
        if found["version"] == 1 and found.get("data") == _fingerprint(self._data, _size):
            found["data"] = self._settings["data"]  # Version 1 knew images by name and size.
        changes = [
            "other images" if name == "data" else f"{name}={found[name]}, not {value}"
            for name, value in self._settings.items()
            if found.get(name, value) != value and name not in ("version", *_MAY_CHANGE)
        ]
        if changes:
            raise DynfewError(
                f"{self.path} was made with other settings ({'; '.join(changes)}): "
                "repeat those to resume, or choose a new work directory"
            )


def begun_with(path: Path, name: str) -> Json:
    """That setting of the run in `path`, by name. Empty if there is no run."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return {name: json.loads((path / _SETTINGS).read_bytes())[name]}
    return {}


def _fingerprint(data: ImageSet, describe: Callable[[reading.File], object]) -> str:
    """Changes with labels, names and what `describe` sees, but not when the set is moved."""
    listing = {label: [(Path(p).name, describe(p)) for p in paths] for label, paths in data.items()}
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:16]


def _content(path: reading.File) -> str | None:
    with contextlib.suppress(reading.UnreadableImageError):
        return reading.digest(reading.encoded(path))
    return None


def _size(path: reading.File) -> int:
    return os.path.exists(path) and os.path.getsize(path)
