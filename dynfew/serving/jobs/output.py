"""A job's rows, in a file that a kill cannot spoil.

Rows are appended, a line each. While the job is unfinished, a marker beside the file says which job
it is. The same job then keeps the whole lines and goes on, and any other starts anew.
"""

import contextlib
import csv
import hashlib
import io
import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from dynfew.base import disk
from dynfew.base.escaping import as_cell
from dynfew.base.storage import Json
from dynfew.base.streams import chunks
from dynfew.errors import DynfewError, log
from dynfew.serving.jobs.scoring import CORNERS, are_columns

_VERSION = 1
_SUFFIXES = ".csv", ".jsonl", ".parquet"
_ROWS_A_GROUP = 20_000


class Written(NamedTuple):
    """Of the `rows`, `resumed` are from an earlier run, and `errors` are of unreadable photos."""

    rows: int
    resumed: int
    errors: int


class Output:
    """Parquet cannot be appended to, so its rows wait as JSON lines until the last one."""

    def __init__(self, path: Path, columns: dict[str, type], job: Json) -> None:
        if (suffix := path.suffix.lower()) not in _SUFFIXES:
            raise DynfewError(
                f"the output's name must end in {', '.join(_SUFFIXES)}, and {path} does not"
            )
        self._path, self._columns, self._job = path, columns, {"version": _VERSION, **job}
        self._is_csv, self._marker = suffix == ".csv", path.with_name(f"{path.name}.unfinished")
        self._lines = path.with_name(f"{path.name}.rows") if suffix == ".parquet" else path
        # SQLite's own temporary database, which spills to the disk.
        self._seen = sqlite3.connect("", check_same_thread=False)
        self._seen.execute("CREATE TABLE seen (key BLOB PRIMARY KEY, is_listed) WITHOUT ROWID")
        self.written = Written(0, 0, 0)

    @contextlib.contextmanager
    def opened(self) -> Iterator["Output"]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self._path.with_name(f".{self._path.name}.lock"), timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout as error:
            raise DynfewError(f"another job is writing {self._path}") from error
        try:
            self._begin()
            with self._lines.open("ab") as self._file:
                yield self
            self._drop_unlisted()
            if self._lines != self._path:
                self._write_parquet()
            self._marker.unlink()
            if self._lines != self._path:
                self._lines.unlink()
        finally:
            with contextlib.suppress(OSError):
                Path(lock.lock_file).unlink()
            lock.release()

    def claim(self, row: Json) -> bool:
        """Whether the photo of this row has none yet. From now on it has."""
        key = _key({name: as_cell(x) for name, x in row.items()} if self._is_csv else row)
        is_new = not self._seen.execute("UPDATE seen SET is_listed = 1 WHERE key = ?", key).rowcount
        self._seen.execute("INSERT OR IGNORE INTO seen VALUES (?, 1)", key)
        return is_new

    def append(self, rows: list[Json]) -> None:
        if self._is_csv:
            text = _as_csv([as_cell(row[name]) for name in self._columns] for row in rows)
        else:
            text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        self._file.write(text.encode())
        self._file.flush()
        count, resumed, errors = self.written
        self.written = Written(
            count + len(rows), resumed, errors + sum(bool(x["error"]) for x in rows)
        )

    def _begin(self) -> None:
        marker = json.dumps(self._job).encode()
        if self._path.exists() and not self._is_ours():
            raise DynfewError(
                f"{self._path} was not written by `dynfew predict`, or its columns were changed: "
                "choose another name"
            )
        if self._marker.exists() and self._lines.exists():
            if self._marker.read_bytes() == marker:
                self._resume()
                return
            log.warning(
                f"{self._path} was begun with another gallery state or arguments: starting anew"
            )
        # In this order, no kill leaves another job's rows under this one's marker.
        with disk.replacing(self._lines) as file:
            file.write(_as_csv([self._columns]).encode() if self._is_csv else b"")
        with disk.replacing(self._marker) as file:
            file.write(marker)

    def _is_ours(self) -> bool:
        """A column that a user has added makes it theirs."""
        if not self._path.stat().st_size:
            return True
        with contextlib.suppress(ValueError, TypeError), self._path.open("rb") as file:
            if self._lines != self._path:
                import pyarrow.parquet as parquet

                return are_columns(parquet.read_schema(file).names)
            line = file.readline(100_000)
            if not line.endswith(b"\n") and self._marker.exists():  # The first row was cut short.
                return True
            return are_columns(
                line.decode().strip().split(",") if self._is_csv else json.loads(line)
            )
        return False

    def _resume(self) -> None:
        """A photo that could not be read is tried again: it may have been half copied."""

        def stays(row: Json) -> bool:
            query = "INSERT OR IGNORE INTO seen VALUES (?, 0)"
            return not row["error"] and bool(self._seen.execute(query, _key(row)).rowcount)

        count = self._keep(stays)
        self.written = Written(count, count, 0)
        log.info(f"resuming after {count} row(s)")

    def _drop_unlisted(self) -> None:
        """An earlier run may have had photos that are gone, or another list on standard input."""
        query = "SELECT 1 FROM seen WHERE NOT is_listed"
        if self._seen.execute(query).fetchone():
            rows, resumed, errors = self.written
            count = self._keep(
                lambda row: not self._seen.execute(f"{query} AND key = ?", _key(row)).fetchone()
            )
            self.written = Written(count, resumed - (rows - count), errors)

    def _keep(self, stays: Callable[[Json], bool]) -> int:
        """Rewrites the file with the whole rows that stay, and counts them."""
        count = 0
        with disk.replacing(self._lines) as kept, self._lines.open("rb") as lines:
            kept.write(lines.readline() if self._is_csv else b"")
            for line in lines:
                if (row := self._parsed(line)) and stays(row):
                    kept.write(line)
                    count += 1
        return count

    def _parsed(self, line: bytes) -> Json | None:
        with contextlib.suppress(ValueError, csv.Error):
            if line.endswith(b"\n") and self._is_csv:
                return dict(zip(self._columns, *csv.reader([line.decode()]), strict=True))
            return json.loads(line) if line.endswith(b"\n") else None
        return None

    def _write_parquet(self) -> None:
        import pyarrow as arrow
        import pyarrow.parquet as parquet

        types = {str: arrow.string(), float: arrow.float64(), bool: arrow.bool_()}
        schema = arrow.schema([(name, types[kind]) for name, kind in self._columns.items()])
        with (
            self._lines.open("rb") as lines,
            disk.replacing(self._path) as file,
            parquet.ParquetWriter(file, schema) as writer,
        ):
            for rows in chunks(map(json.loads, lines), _ROWS_A_GROUP):
                writer.write_table(arrow.Table.from_pylist(rows, schema))


def _key(row: Json) -> tuple[bytes]:
    """Of the row's photo, as a query's parameters."""
    cells = ("" if row[name] is None else str(row[name]) for name in ("path", *CORNERS))
    return (hashlib.sha256("\0".join(cells).encode()).digest()[:16],)


def _as_csv(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()
