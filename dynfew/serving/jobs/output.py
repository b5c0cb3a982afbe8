"""A job's rows, in a file that a kill cannot spoil.

Rows are appended, a line each. While the job is unfinished, a marker beside the file says which job
it is. The same job then keeps the whole lines and goes on, and any other starts anew.

A row's `check` has two halves. The first names its photo, and the second shows edits of its text.
"""

import contextlib
import csv
import functools
import io
import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from dynfew.base import disk
from dynfew.base.escaping import as_cell, checksum
from dynfew.base.storage import Json
from dynfew.base.streams import chunks
from dynfew.errors import DynfewError, log
from dynfew.serving.jobs.scoring import are_columns

_VERSION = 2
_SUFFIXES = ".csv", ".jsonl", ".parquet"
_ROWS_A_GROUP = 20_000
# Not the numbers, whose last digits differ between machines.
_CHECKED = "path", "verdict", "label", "known", "product", "error", "state"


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
        self._seen.execute("CREATE TABLE seen (key TEXT PRIMARY KEY, is_listed) WITHOUT ROWID")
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
        key = _key(row)
        is_new = not self._seen.execute("UPDATE seen SET is_listed = 1 WHERE key = ?", key).rowcount
        self._seen.execute("INSERT OR IGNORE INTO seen VALUES (?, 1)", key)
        return is_new

    def append(self, rows: list[Json]) -> None:
        rows = [{name: as_cell(x) for name, x in r.items()} for r in rows] if self._is_csv else rows
        rows = [row | {"check": _check(row)} for row in rows]
        if self._is_csv:
            text = _as_csv([row[name] for name in self._columns] for row in rows)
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
        if self._path.exists():
            self._require_ours()
        if self._marker.exists() and self._lines.exists():
            if self._marker.read_bytes() == marker:
                self._resume()
                return
            log.warning(
                f"{self._path} was begun with another gallery state or arguments: starting anew"
            )
        # In this order, no kill leaves lost rows without a marker, or old ones under this job's.
        header = _as_csv([self._columns]).encode() if self._is_csv else b""
        no_job = json.dumps({"version": _VERSION}).encode()
        for path, data in ((self._marker, no_job), (self._lines, header), (self._marker, marker)):
            with disk.replacing(path, like=self._path) as file:
                file.write(data)

    def _require_ours(self) -> None:
        """A column or a cell that a user has changed makes it theirs."""
        try:
            edited = next((n for n, x in enumerate(self._old_rows(), 1) if _is_edited(x)), None)
        except (ValueError, TypeError, csv.Error) as error:
            raise DynfewError(
                f"{self._path} was not written by `dynfew predict`, or its columns were changed: "
                "choose another name"
            ) from error
        if edited:
            raise DynfewError(f"row {edited} of {self._path} was edited: choose another name")

    def _old_rows(self) -> Iterator[Json]:
        """Any job's. In an unfinished one, a line may have been cut short."""
        if self._lines != self._path and self._path.stat().st_size:
            import pyarrow.parquet as parquet

            with parquet.ParquetFile(self._path) as table:
                _require_columns(tuple(table.schema_arrow.names))
                yield from (row for some in table.iter_batches() for row in some.to_pylist())
            return
        with self._path.open("rb") as file:
            lines = (x.decode() for x in file if x.endswith(b"\n") or not self._marker.exists())
            if self._is_csv and (table := csv.DictReader(lines)).fieldnames:
                _require_columns(tuple(table.fieldnames))
            yield from table if self._is_csv else map(json.loads, filter(str.strip, lines))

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


def _key(row: Json) -> tuple[str]:
    """Of the row's photo, as a query's parameters."""
    return (str(row["check"]).partition("-")[0],)


def _check(row: Json) -> str:
    return f"{_key(row)[0]}-{checksum(map(row.get, _CHECKED))[:9]}"


def _is_edited(row: Json) -> bool:
    _require_columns(tuple(row))
    return "check" in row and row["check"] != _check(row)


@functools.cache
def _require_columns(names: tuple[str, ...]) -> None:
    if not are_columns(names):
        raise ValueError(names)


def _as_csv(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()
