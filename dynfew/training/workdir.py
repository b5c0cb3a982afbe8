"""A run's directory: its settings, its checkpoint and its result."""

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from dynfew.base import disk, storage
from dynfew.base.storage import Arrays, Json
from dynfew.errors import DynfewError
from dynfew.settings import RunSettings
from dynfew.sources.folders import ImageSet
from dynfew.sources.inputs import path_of
from dynfew.training.pixels import digests

_VERSION = 3
_SETTINGS = "settings.json"
_CHECKPOINT = "checkpoint.npz"
_LOCK = ".lock"
# These say where a step runs, not what it computes, so a run may resume under others.
_MAY_CHANGE = "distribute", "mixed_precision", "xla", "resident_gigabytes"
# These have no effect on the default head, which earlier releases stored them beside.
_OF_THE_PAPERS = "encoder", "comparator", "hidden"


class Workdir:
    """Opening it refuses another run's directory. Only the chief writes."""

    def __init__(
        self, path: Path, result: str, settings: RunSettings, data: ImageSet, chief: bool
    ) -> None:
        self.path = path
        self.chief = chief
        self.result = path / result
        self._data = data
        contents = digests(data)
        self.photos, self._steps = frozenset(filter(None, contents)), settings.last_step
        found = _fingerprint(data, (digest or None for digest in contents))
        asked = {"version": _VERSION, "result": result, "data": found}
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
                if self._steps_taken() != self._steps:
                    (self.path / disk.UNFINISHED_FILE).touch()
                with disk.replacing(self.path / _SETTINGS) as file:
                    file.write(json.dumps(self._settings, indent=2).encode())
            yield
            if self.chief:
                (self.path / disk.UNFINISHED_FILE).unlink(missing_ok=True)

    def restore(self) -> tuple[Json, Arrays] | None:
        path = self.path / _CHECKPOINT
        return storage.unpack(path) if path.exists() else None

    def _steps_taken(self) -> int:
        """By the checkpoint. Without one, -1."""
        path = self.path / _CHECKPOINT
        return int(storage.unpack(path, arrays=False)[0]["step"]) if path.exists() else -1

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
        sizes = (os.path.exists(x) and os.path.getsize(x) for y in self._data.values() for x in y)
        if found["version"] == 1 and found.get("data") == _fingerprint(self._data, sizes):
            found["data"] = self._settings["data"]  # Version 1 knew images by name and size.
        free = ["version", *_MAY_CHANGE, *(_OF_THE_PAPERS if found.get("residual") else ())]
        free += ["steps"] if self._steps > self._steps_taken() else []  # A run may go on.
        changes = [
            "other images" if name == "data" else f"{name}={found[name]}, not {value}"
            for name, value in self._settings.items()
            if found.get(name, value) != value and name not in free
        ]
        if changes:
            raise DynfewError(
                f"{self.path} was made with other settings ({'; '.join(changes)}): "
                "repeat those to resume, or choose a new work directory"
            )


def as_begun(path: Path, given: Json) -> Json:
    """The `given` settings. A run in `path` keeps the defaults that its checkpoint depends on."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        found = json.loads((path / _SETTINGS).read_bytes())
        kept = {"optimizer": found["optimizer"]}
        if found["version"] < 3 and "residual" in found:
            kept |= {"as_written": not found["residual"], "adapters": False, "backbone_rate": 1}
            if found["residual"]:
                given = {name: x for name, x in given.items() if name not in _OF_THE_PAPERS[:2]}
        elif "residual" in found:
            kept |= {name: found[name] for name in ("as_written", "adapters", "backbone_rate")}
        return kept | given
    return given


def _fingerprint(data: ImageSet, contents: Iterator[object]) -> str:
    """Changes with labels, names and each image's `contents`, but not when the set is moved."""
    listing = {
        label: [(os.path.basename(path_of(image) or ""), next(contents)) for image in images]
        for label, images in data.items()
    }
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:16]
