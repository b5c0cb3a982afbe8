"""The gallery's SQLite file. Nothing here needs TensorFlow."""

import contextlib
import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dynfew import storage
from dynfew.errors import DynfewError, some
from dynfew.metric.groups import Groups

VERSION = 1
_APPLICATION_ID = int.from_bytes(b"dynf")
_WAIT_SECONDS = 900  # for another writer, whose transaction includes a refit
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value)",
    """CREATE TABLE examples (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        digest TEXT NOT NULL UNIQUE,
        label TEXT NOT NULL,
        path TEXT,
        features BLOB NOT NULL,
        thumbnail BLOB NOT NULL
    )""",
    "CREATE INDEX by_label ON examples (label, digest)",
)
# By content, so that a fit depends on what is enrolled and not on when.
_ORDER = "ORDER BY label, digest"


class Example(NamedTuple):
    """An enrolled image. `path` is where it came from, if that was a file."""

    id: int
    label: str
    path: str | None


class Store:
    """One transaction on a gallery.

    Its settings are `network`, `backbone` (a fingerprint), `accept_rate`, `fit` (absent while
    stale) and `revision` (new whenever the fit goes stale).
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run = connection.execute

    def get(self, name: str) -> Any:
        row = self._run("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
        return row and row[0]

    def set(self, name: str, value: object) -> None:
        self._run("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, value))

    def mark_stale(self) -> None:
        self._run("DELETE FROM settings WHERE name = 'fit'")
        self.set("revision", uuid.uuid4().hex)

    def counts(self) -> dict[str, int]:
        return dict(self._run("SELECT label, count(*) FROM examples GROUP BY label ORDER BY label"))

    def labels_by_digest(self) -> dict[str, str]:
        return dict(self._run("SELECT digest, label FROM examples"))

    def examples(self, label: str | None = None) -> list[Example]:
        """In the order of `features`."""
        return [Example(*row) for row in self._select("id, label, path", label)]

    def features(self, label: str | None = None) -> Groups:
        counts = list(self.counts().values()) if label is None else [len(self.examples(label))]
        data = bytearray()
        for (features,) in self._select("features", label):
            data += features
        return Groups(np.frombuffer(data, "<f4").reshape(sum(counts), -1), np.array(counts))

    def thumbnail(self, example: int) -> bytes:
        return bytes(
            self._run("SELECT thumbnail FROM examples WHERE id = ?", (example,)).fetchone()[0]
        )

    def add(
        self, digest: str, label: str, path: str | None, features: np.ndarray, thumbnail: bytes
    ) -> None:
        self._run(
            "INSERT INTO examples VALUES (NULL, ?, ?, ?, ?, ?)",
            (digest, label, path, features.astype("<f4").tobytes(), thumbnail),
        )

    def relabel(self, digest: str, label: str, path: str | None) -> None:
        self._run("UPDATE examples SET label = ?, path = ? WHERE digest = ?", (label, path, digest))

    def drop(self, digest: str) -> None:
        self._run("DELETE FROM examples WHERE digest = ?", (digest,))

    def remove(self, label: str, ids: Sequence[int] | None) -> int:
        """Removes a class or some of its examples, and says how many went."""
        members = {example.id for example in self.examples(label)}
        doomed = members if ids is None else {*ids}
        if unknown := sorted(map(str, doomed - members)):
            raise DynfewError(f"{label!r} has no example with the id {some(unknown)}")
        for example in doomed:
            self._run("DELETE FROM examples WHERE id = ?", (example,))
        if doomed:
            self.mark_stale()
        return len(doomed)

    def _select(self, columns: str, label: str | None) -> sqlite3.Cursor:
        if label is None:
            return self._run(f"SELECT {columns} FROM examples {_ORDER}")
        if not self._run("SELECT 1 FROM examples WHERE label = ?", (label,)).fetchone():
            raise no_such_class(label, list(self.counts()))
        return self._run(f"SELECT {columns} FROM examples WHERE label = ? {_ORDER}", (label,))


class NoGalleryError(DynfewError):
    """The file is missing, or is what a kill left of a first enrolment."""


def no_such_class(label: str, labels: Sequence[str]) -> DynfewError:
    return DynfewError(f"the gallery has no class {label!r}; it has: {some(labels) or 'none'}")


@contextlib.contextmanager
def transaction(
    path: Path, *, write: bool = False, create: bool = False, wait: bool = True
) -> Iterator[Store]:
    """All of the block's changes land, or none. Writers take turns."""
    missing = NoGalleryError(f"there is no gallery at {path}: make one with `dynfew enroll`")
    if create:
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not path.exists():
        raise missing
    try:
        connection = sqlite3.connect(path, _WAIT_SECONDS if wait else 0, isolation_level=None)
        with contextlib.closing(connection):  # Closing without a commit rolls back.
            connection.execute("PRAGMA secure_delete = ON")  # A removed photo leaves no thumbnail.
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            owner, version, schema = (
                connection.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("application_id", "user_version", "schema_version")
            )
            if owner == _APPLICATION_ID:
                storage.check_version(version, VERSION, path)
            elif owner or schema:
                raise DynfewError(f"{path} is a database, but not a dynfew gallery")
            elif create:
                for statement in _SCHEMA:
                    connection.execute(statement)
            else:
                raise missing
            yield Store(connection)
            connection.commit()
    except sqlite3.Error as error:
        raise DynfewError(f"cannot use the gallery {path}, which is unchanged: {error}") from error
