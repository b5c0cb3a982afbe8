"""Opens a gallery's SQLite file: transactions, waiting for other writers, and old formats."""

import contextlib
import functools
import sqlite3
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from dynfew.base import storage
from dynfew.errors import DynfewError, log
from dynfew.gallery.store import schema

# A setting that asks for the files to be rewritten, once the transaction has ended.
NEEDS_VACUUM = "needs_vacuum"
_WAIT_MINUTES = 15
_QUIET_SECONDS = 1
# SQLite does not notice Ctrl-C while it waits, so it waits only this long at a time.
_TRY_SECONDS = 0.1


class NoGalleryError(DynfewError):
    """The file is missing, or is what a kill left of a first enrolment."""

    def __init__(self, path: object) -> None:
        super().__init__(f"there is no gallery at {path}: make one with `dynfew enroll`")


def dropped_file(gallery: Path) -> Path:
    """Where examples that left the gallery wait for `undo` or `redo`."""
    real = gallery.resolve()
    return real.with_name(f"{real.name}-dropped")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """One transaction in today's format. An older file is read through an upgraded copy."""
    with _begun(path, "BEGIN", create=False, wait=True) as (database, version):
        if version == schema.VERSION:
            yield database
        else:
            database.rollback()
            yield _upgraded_copy(path.resolve(), path.stat().st_mtime_ns)


@contextlib.contextmanager
def writing(path: Path, create: bool, wait: bool) -> Iterator[sqlite3.Connection]:
    """One transaction, which first upgrades the file. Writers take turns."""
    with _begun(path, "BEGIN IMMEDIATE", create, wait) as (database, version):
        schema.migrate(database, version)
        if dropped_file(path).exists():
            attach_dropped(database, path)
        request = _vacuum_request(database)
        yield database
        if database.in_transaction:
            request = _vacuum_request(database)
            _run_when_free(database, "COMMIT", path, wait)
    try:
        _tidy_files(path, request, wait)
    except (sqlite3.Error, OSError) as error:  # The next writer tries again.
        if request:
            log.warning(f"{path} holds traces of what was removed until its next change: {error}")


def has_dropped(database: sqlite3.Connection) -> bool:
    return any(name == "dropped" for _, name, _ in database.execute("PRAGMA database_list"))


def attach_dropped(database: sqlite3.Connection, gallery: Path) -> None:
    """Only under the gallery's write lock, because the file is deleted whenever it is empty."""
    file = dropped_file(gallery)
    with contextlib.suppress(OSError):  # It holds photos, so it is as private as the gallery.
        mode = stat.S_IMODE(gallery.stat().st_mode)
        if not file.exists():
            file.touch(mode)
            file.chmod(mode)  # Beyond the umask, for a gallery that a team shares.
        file.chmod(mode & file.stat().st_mode)
    try:
        database.execute("ATTACH ? AS dropped", (str(file),))
        application, version, tables = (
            database.execute(f"PRAGMA dropped.{name}").fetchone()[0]
            for name in ("application_id", "user_version", "schema_version")
        )
    except sqlite3.Error as error:
        raise DynfewError(
            f"cannot use {file}: {error}. It holds only photos that wait for `undo` or `redo`, and "
            "the gallery works without it"
        ) from error
    if tables and application != schema.DROPPED_APPLICATION_ID:
        raise DynfewError(f"{file} is in the way: the gallery keeps dropped examples by that name")
    storage.check_version(version, schema.VERSION, file)
    schema.migrate_dropped(database, version)


@contextlib.contextmanager
def _begun(
    path: Path, begin: str, create: bool, wait: bool
) -> Iterator[tuple[sqlite3.Connection, int]]:
    """A connection in a transaction, and the file's format."""
    if create:
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not path.exists():
        raise NoGalleryError(path)
    try:
        with _open(path) as database:
            _run_when_free(database, "PRAGMA secure_delete = ON", path, wait)
            _run_when_free(database, begin, path, wait)
            application, version, tables = (
                _run_when_free(database, f"PRAGMA {name}", path, wait).fetchone()[0]
                for name in ("application_id", "user_version", "schema_version")
            )
            if application == schema.APPLICATION_ID:
                storage.check_version(version, schema.VERSION, path)
            elif application or version or tables:
                raise DynfewError(f"{path} is a database, but not a dynfew gallery")
            elif not create:
                raise NoGalleryError(path)
            yield database, version
    except sqlite3.Error as error:
        raise DynfewError(f"cannot use the gallery {path}, which is unchanged: {error}") from error


def _vacuum_request(database: sqlite3.Connection) -> tuple[str] | None:
    return database.execute("SELECT value FROM settings WHERE name = ?", (NEEDS_VACUUM,)).fetchone()


def _tidy_files(path: Path, request: tuple[str] | None, wait: bool) -> None:
    """Rewrites the files after a removal, and deletes a file of dropped examples that is empty.

    `secure_delete` overwrites a row, but not the stale copies that SQLite leaves behind when it
    moves rows between pages. Only VACUUM ends those. The request is stored, to outlast a kill.
    """
    file = dropped_file(path)
    if not request and not file.exists():
        return
    with _open(path) as database:
        if request:
            _run_when_free(database, "VACUUM", path, wait)
        _run_when_free(database, "BEGIN IMMEDIATE", path, wait)
        if file.exists():
            with _open(file) as dropped:
                is_empty = not (
                    file.stat().st_size and dropped.execute("SELECT 1 FROM examples").fetchone()
                )
                if request and not is_empty:
                    dropped.execute("VACUUM")
            if is_empty:
                file.unlink()
        if request:  # Another removal may have made a new request meanwhile.
            database.execute(
                "DELETE FROM settings WHERE name = ? AND value = ?", (NEEDS_VACUUM, *request)
            )
        _run_when_free(database, "COMMIT", path, wait)


def _open(path: Path) -> contextlib.closing[sqlite3.Connection]:
    """Closing without a commit rolls back."""
    return contextlib.closing(sqlite3.connect(path, _TRY_SECONDS, isolation_level=None))


def _run_when_free(
    database: sqlite3.Connection, statement: str, path: Path, wait: bool
) -> sqlite3.Cursor:
    start, announced = time.monotonic(), False
    while True:
        try:
            return database.execute(statement)
        except sqlite3.OperationalError as error:
            waited = time.monotonic() - start
            is_busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            if not (is_busy and wait and waited < 60 * _WAIT_MINUTES):
                raise
        if waited > _QUIET_SECONDS and not announced:
            log.warning(
                f"another process is using {path}: waiting up to {_WAIT_MINUTES} minutes "
                "(Ctrl-C stops, and changes nothing)"
            )
            announced = True


@functools.lru_cache(2)
def _upgraded_copy(path: Path, modified: int) -> sqlite3.Connection:
    """Lets a reader use an old file that it may not be able to write.

    The copy is SQLite's own temporary database. That has no name on disk, so no kill leaves it.
    """
    copy = sqlite3.connect("", isolation_level=None, check_same_thread=False, cached_statements=0)
    with _open(path) as old:
        old.backup(copy)
    copy.execute("BEGIN")
    schema.migrate(copy, copy.execute("PRAGMA user_version").fetchone()[0])
    copy.commit()
    return copy
