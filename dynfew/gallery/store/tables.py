"""Reads and writes a gallery's tables. Nothing here needs TensorFlow."""

import contextlib
import dataclasses
import datetime
import json
import sqlite3
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dynfew.errors import DynfewError, log, some
from dynfew.features import Features
from dynfew.gallery.store.database import reading, writing
from dynfew.gallery.store.records import (
    CLASSIFIER,
    STRANGERS,
    UNLABELLED,
    Example,
    StoredExample,
    Summary,
    spoken,
)
from dynfew.gallery.store.schema import with_defect_boxes
from dynfew.images.reading import Box
from dynfew.images.reading import digest as digest_of
from dynfew.settings import Targets

Ids = Iterable[int] | int

FIT = "fit"
# Each table that holds something of an example, and its column for the example's id.
EXAMPLE_TABLES = {"examples": "id", "pictures": "example", "embeddings": "example"}
_EXAMPLES = "examples JOIN classes ON class = classes.id"
# Of a row of `classes`. A class may have a description in place of photos.
IN_USE = "(description IS NOT NULL OR EXISTS (SELECT 1 FROM examples WHERE class = classes.id))"
_DEFAULTS = dataclasses.asdict(Targets()) | {
    "names": False,
    "rotation": False,
    "kind": CLASSIFIER,
    "threshold": "",
}
_HASHED_TARGETS = "accept_rate", "max_error", "stranger_share"
_PART_BYTES = 1 << 24  # SQLite refuses a single value above a gigabyte.


class StoredNetwork(NamedTuple):
    id: int
    backbone: str  # its fingerprint
    backbone_name: str
    model_name: str | None

    @property
    def archive(self) -> str:
        return f"network {self.id}"


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")


def no_such_class(label: str, labels: Sequence[str]) -> DynfewError:
    if label in (UNLABELLED, STRANGERS):
        return DynfewError(f"the gallery has no {'counter-examples' if label else 'pile'}")
    return DynfewError(f"the gallery has no class {label!r}; it has: {some(labels) or 'none'}")


def chosen(label: str, members: Collection[int], ids: Ids | None) -> list[int]:
    """All `members` of a class, or the given `ids` if every one is among them."""
    wanted = {*members} if ids is None else {*ids} if isinstance(ids, Iterable) else {ids}
    if unknown := sorted(map(str, wanted - {*members})):
        raise DynfewError(f"there is no example with the id {some(unknown)} in {spoken(label)}")
    # The members' own numbers, because SQLite would take NumPy's integers for bytes.
    return sorted(example for example in members if example in wanted)


def as_box(stored: Any) -> Box | None:
    return tuple(json.loads(stored)) if stored else None


class Store:
    """One transaction on a gallery. Examples, classes and settings change through a `Recorder`.

    The settings are `kind`, `rotation`, `network` (an id), the fields of `Targets`, `names`,
    `threshold`, `created`, `changed` and `revision`, which is new after every change.
    """

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self.connection, self.run, self.path = connection, connection.execute, path

    def get(self, name: str) -> Any:
        value = self.value("SELECT value FROM settings WHERE name = ?", name)
        return _DEFAULTS.get(name) if value is None else value

    def set(self, name: str, value: object) -> None:
        self.run("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, value))

    def value(self, query: str, *values: object) -> Any:
        """The first cell of the first row, if there is one."""
        row = self.run(query, values).fetchone()
        return row and row[0]

    def column(self, query: str, *values: object) -> list[Any]:
        return [cell for (cell,) in self.run(query, values)]

    def mark_stale(self) -> None:
        self.delete_archive(FIT)
        self.set("revision", uuid.uuid4().hex)
        self.set("changed", now())

    def targets(self) -> Targets:
        return Targets(*(self.get(field.name) for field in dataclasses.fields(Targets)))

    def state(self, labels: bool = True) -> str:
        """A hash of all that a fit follows from. Unlike the revision, `undo` brings it back.

        Without `labels`, a renaming changes it only where the labels' meanings count.
        """
        query = f"SELECT digest, {'label' if labels else 'class'}, role FROM {_EXAMPLES} ORDER BY 1"
        settings = [self.get(name) for name in ("network", "kind", "names", "rotation")]
        words = self.texts() if self.get("names") else self.descriptions()
        # A stored threshold holds this hash, so the text is a part of the format.
        aims = ", ".join(f"{name}={self.get(name)}" for name in _HASHED_TARGETS)
        text = f"({self.run(query).fetchall()}, {words}, Aims({aims}), {settings})"
        return with_defect_boxes(self.connection, digest_of(text.encode()))

    def answering_state(self) -> str:
        """As `state`, with the threshold and the weights, which also shape the answers."""
        weights = self.value("SELECT digest FROM networks WHERE id = ?", self.get("network"))
        return digest_of(repr((self.state(), self.threshold(), weights)).encode())

    def threshold(self) -> float | None:
        """One that held-out photos set holds only for the state that they were asked of."""
        value, _, state = self.get("threshold").partition(" ")
        return float(value) if value and state == self.state(labels=False) else None

    def summary(self) -> Summary:
        _, _, backbone, model = self.network()
        query = f"SELECT count(*) FROM {_EXAMPLES} WHERE label = ?"
        return Summary(
            kind=self.get("kind"),
            backbone=backbone,
            model=model,
            **dataclasses.asdict(self.targets()),
            threshold=self.threshold(),
            names=bool(self.get("names")),
            rotation=bool(self.get("rotation")),
            unlabelled=self.value(query, UNLABELLED),
            strangers=self.value(query, STRANGERS),
            created=to_the_second(self.get("created")),
            changed=to_the_second(self.get("changed")),
            state=public_state(self.answering_state()),
        )

    def counts(self) -> dict[str, int]:
        """Of the classes or, in an inspection, of the products."""
        query = f"""SELECT label, (SELECT count(*) FROM examples WHERE class = classes.id)
            FROM classes WHERE role NOT IN ('pile', 'strangers', 'defect') AND {IN_USE}
            ORDER BY 1"""
        return dict(self.run(query))

    def defects(self) -> dict[str, int]:
        query = (
            f"SELECT label, count(*) FROM {_EXAMPLES} WHERE role = 'defect' GROUP BY 1 ORDER BY 1"
        )
        return dict(self.run(query))

    def roles(self) -> dict[str, str]:
        """By label, for every class that is in use."""
        return dict(self.run(f"SELECT label, role FROM classes WHERE {IN_USE}"))

    def descriptions(self) -> dict[str, str]:
        query = "SELECT label, description FROM classes WHERE description IS NOT NULL ORDER BY 1"
        return dict(self.run(query))

    def texts(self) -> dict[str, str]:
        """The words that stand for each class: its description, or else its label."""
        return {label: label for label in self.counts()} | self.descriptions()

    def text_vectors(self, backbone: str) -> dict[str, np.ndarray]:
        rows = self.run("SELECT text, vector FROM texts WHERE backbone = ?", (backbone,))
        return {text: np.frombuffer(vector, "<f4") for text, vector in rows}

    def put_text_vector(self, text: str, backbone: str, vector: np.ndarray) -> None:
        row = text, backbone, vector.astype("<f4").tobytes()
        self.run("INSERT OR REPLACE INTO texts VALUES (?, ?, ?)", row)

    def all_examples(self) -> list[StoredExample]:
        """With the pile and the counter-examples. In order of content, and not of arrival."""
        query = f"""SELECT examples.id, label, path, box, digest, listed_in FROM {_EXAMPLES}
            ORDER BY label, digest"""
        rows = (StoredExample(*row) for row in self.run(query))
        return [row._replace(box=as_box(row.box)) if row.box else row for row in rows]

    def examples(self, label: str) -> list[Example]:
        query = f"SELECT examples.id, path, box FROM {_EXAMPLES} WHERE label = ? ORDER BY 1"
        if not (rows := self.run(query, (label,)).fetchall()) and label not in self.counts():
            raise no_such_class(label, [*self.counts(), *self.defects()])
        return [Example(example, label, path, as_box(box)) for example, path, box in rows]

    def place(self, example: int) -> str:
        """Where an example's photo is, as JSON: its path, its box and any label file."""
        query = "SELECT path, box, listed_in FROM examples WHERE id = ?"
        path, box, listed_in = self.run(query, (example,)).fetchone()
        return json.dumps([path, as_box(box), listed_in], ensure_ascii=False)

    def relocate(
        self, example: int, path: str | None, box: Box | None, listed_in: str | None
    ) -> None:
        query = "UPDATE examples SET path = ?, box = ?, listed_in = ? WHERE id = ?"
        self.run(query, (path, box and json.dumps(box), listed_in, example))

    def picture(self, example: int) -> bytes | None:
        return self.value("SELECT data FROM pictures WHERE example = ?", example)

    def embeddable_picture(self, example: int) -> bytes:
        """Empty if there is none, or only a thumbnail."""
        query = "SELECT data FROM pictures WHERE example = ? AND NOT is_thumbnail"
        return self.value(query, example) or b""

    def by_picture(self, sizes: Collection[int]) -> dict[str, str]:
        """From the digest of each stored picture of one of these `sizes` to its example's."""
        query = "SELECT id, digest, length(data) FROM pictures JOIN examples ON id = example"
        return {
            digest_of(self.picture(example) or b""): digest
            for example, digest, size in self.run(query).fetchall()
            if size in sizes
        }

    def put_picture(self, example: int, data: bytes) -> None:
        self.run("INSERT OR REPLACE INTO pictures VALUES (?, 0, ?)", (example, data))

    def embedded(self, backbone: str, label: str | None = None) -> dict[int, int]:
        """The number of patches of each example, or of a class's, that has these features."""
        query = f"""SELECT example, patch_count FROM {_EXAMPLES}
            JOIN embeddings ON example = examples.id WHERE backbone = :backbone"""
        if label is not None:
            query += " AND label = :label"
        return dict(self.run(query, {"backbone": backbone, "label": label}))

    def features(self, examples: Sequence[int], backbone: str) -> Features:
        """[len(examples), ...]. Patches are left out unless every example has them."""
        query = """SELECT vector, patch_count, patches FROM embeddings
            WHERE example = ? AND backbone = ?"""
        vectors, patches, counts = bytearray(), bytearray(), set()
        for example in examples:
            vector, count, grid = self.run(query, (example, backbone)).fetchone()
            vectors += vector
            patches += grid
            counts.add(count)
        rows = np.frombuffer(vectors, "<f4").reshape(len(examples), -1)
        if 0 in counts:
            return Features.of_vectors(rows)
        return Features(rows, np.frombuffer(patches, np.int8).reshape(len(rows), *counts, -1))

    def put_features(self, example: int, backbone: str, features: Features) -> None:
        vector, patches, _ = features.compact()
        self.run(
            "INSERT OR REPLACE INTO embeddings VALUES (?, ?, ?, ?, ?)",
            (example, backbone, vector.astype("<f4").tobytes(), len(patches), patches.tobytes()),
        )

    def network(self, number: int | None = None) -> StoredNetwork:
        """By default, the one in use."""
        query = f"SELECT {', '.join(StoredNetwork._fields)} FROM networks WHERE id = ?"
        return StoredNetwork(*self.run(query, (number or self.get("network"),)).fetchone())

    def add_network(self, data: bytes, backbone: str, name: str, model: str | None) -> int:
        values = backbone, name, model, digest_of(data)
        row = self.run("INSERT INTO networks VALUES (NULL, ?, ?, ?, ?)", values)
        network = self.network(row.lastrowid)
        self.put_archive(network.archive, data)
        return network.id

    def archive(self, name: str) -> bytes:
        """Empty if there is none."""
        parts = self.run("SELECT data FROM archives WHERE name = ? ORDER BY part", (name,))
        return b"".join(part for (part,) in parts)

    def has_archive(self, name: str) -> bool:
        return bool(self.value("SELECT 1 FROM archives WHERE name = ?", name))

    def put_archive(self, name: str, data: bytes) -> None:
        self.delete_archive(name)
        for part, start in enumerate(range(0, len(data), _PART_BYTES)):
            piece = memoryview(data)[start : start + _PART_BYTES]
            self.run("INSERT INTO archives VALUES (?, ?, ?)", (name, part, piece))

    def delete_archive(self, name: str) -> None:
        self.run("DELETE FROM archives WHERE name = ?", (name,))

    def delete_example(self, example: int) -> None:
        for table, key in EXAMPLE_TABLES.items():
            self.run(f"DELETE FROM main.{table} WHERE {key} = ?", (example,))


def public_state(state: str) -> str:
    """A release that fits in another way gives other answers, and so names another state."""
    from dynfew.model.classifier import EDITION

    return digest_of(f"{state} {EDITION}".encode())[:16]


def to_the_second(time: str | None) -> str | None:
    return time and datetime.datetime.fromisoformat(time).isoformat(timespec="seconds")


@contextlib.contextmanager
def transaction(
    path: Path,
    *,
    write: bool = False,
    create: bool = False,
    wait: bool = True,
    discard: bool = False,
) -> Iterator[Store]:
    """All of the block's changes land, or none. With `discard`, it is only a rehearsal."""
    with writing(path, create, wait) if write else reading(path) as connection:
        store = Store(connection, path)
        had_threshold = write and store.threshold() is not None
        yield store
        if discard:
            connection.rollback()
        elif had_threshold and store.threshold() is None:
            log.warning(
                "this change ends the threshold that held-out photos set: to renew it, run "
                "`dynfew evaluate --set_threshold` again"
            )
