"""Where dynfew writes, and how a write survives a kill."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from dynfew.errors import DynfewError, log

UNFINISHED_FILE = "unfinished"  # in a work directory, until the last step
_OPEN_FILES = "/proc/self/fd"


def cache_dir() -> Path:
    """Where dynfew keeps what it can always make again."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("DYNFEW_CACHE") or base / "dynfew")


def local(name: str | os.PathLike[str]) -> Path:
    """A place to write to. As a path, `s3://bucket/x` would be a folder called `s3:`."""
    if re.match(r"\w{2,}:[/\\]", os.fspath(name)):
        raise DynfewError(f"{name} is an address, and dynfew writes only to disks: give a path")
    return Path(name)


@contextlib.contextmanager
def replacing(
    path: Path, *, durable: bool = True, dated_as: Path | None = None, like: Path | None = None
) -> Iterator[BinaryIO]:
    """Opens a file that takes the place of `path` only once it is whole.

    Where the system allows it, the file has no name until then, so that a kill leaves nothing.
    It keeps the permissions of the file that it replaces, or takes those of the one that is `like`
    it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial, unnamed = path.with_name(f".{uuid.uuid4().hex}.partial"), None
    with contextlib.suppress(AttributeError, OSError):
        os.stat(_OPEN_FILES)
        unnamed = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    try:
        with open(partial if unnamed is None else unnamed, "wb") as file:
            with contextlib.suppress(OSError):  # Nothing is replaced, or the disk has no modes.
                shutil.copymode(
                    like or path, partial if unnamed is None else f"{_OPEN_FILES}/{unnamed}"
                )
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
            if unnamed is not None:
                # Only with a `src_dir_fd`, here unused, does Python let `link` follow the symlink.
                os.link(f"{_OPEN_FILES}/{unnamed}", partial, src_dir_fd=unnamed)
        if dated_as:
            status = dated_as.stat()
            os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def warn_if_unfinished(workdir: Path) -> None:
    if (workdir / UNFINISHED_FILE).exists():
        log.warning(f"training in {workdir} has not finished: these are its best weights so far")
