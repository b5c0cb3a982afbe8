"""A gallery's examples as a table or as class folders. Enrolling either back changes nothing."""

import csv
import io
import os
from collections.abc import Sequence
from pathlib import Path

from dynfew.base import disk
from dynfew.base.escaping import as_cell, checksum, from_cell
from dynfew.errors import DynfewError, log, some
from dynfew.gallery.contents import stored_model
from dynfew.gallery.store.handing_on import write_private_copy
from dynfew.gallery.store.records import STRANGERS, UNLABELLED, StoredExample
from dynfew.gallery.store.tables import Store, transaction
from dynfew.images import decoding, reading
from dynfew.labelling.copying import Copier
from dynfew.sources.label_files.exported import COLUMNS, Row, exported_rows, is_exported
from dynfew.sources.labels import DEFECTS_FOLDER, UNKNOWN_FOLDER, folder_names

_WRITTEN = [*COLUMNS, "check"]


def export_examples(gallery: Path, output: Path, format: str) -> Path:
    """As "csv", "folders", or a "gallery" without paths. A file goes into an `output` folder."""
    if format == "folders":
        return write_folders(gallery, output)
    if format == "csv":
        is_file = output.suffix.lower() == ".csv"
        if not is_file and output.suffix[1:].isalpha() and not output.is_dir():
            raise DynfewError(f"{output} must be a folder, or end in .csv")
        return write_table(gallery, output if is_file else output / f"{gallery.stem}.csv")
    with transaction(gallery) as store:
        if Path(source := stored_model(store).spec.source or "").is_absolute():
            log.warning(f"the copy still names {source}, where its backbone is loaded from")
    return write_private_copy(gallery, output / gallery.name if output.is_dir() else output)


def write_table(gallery: Path, output: Path) -> Path:
    """Paths start at the table's folder, and the order follows from the contents alone.

    So the table stays the same when a project is moved, and suits version control.
    """
    if output.exists() and not is_exported(output):
        raise DynfewError(f"{output} was not written by dynfew: choose another name")

    def relative(path: str | None) -> str:
        try:
            return Path(os.path.relpath(path, output.parent.resolve())).as_posix() if path else ""
        except ValueError:  # It is on another drive.
            return str(path)

    with transaction(gallery) as store:
        examples, roles, described = store.all_examples(), store.roles(), store.descriptions()
        if output.exists():
            _require_no_edits(output, store, examples)
    # Release 0.2 stored a region's pixels, but not its box.
    listed = (
        e for e in examples if e.listed_in and e.path and not e.box and os.path.exists(e.path)
    )
    if files := {str(e.listed_in) for e in listed if not reading.has_digest(str(e.path), e.digest)}:
        log.warning(
            "some rows' photos have changed, or their boxes were never stored: enrol "
            f"{some(sorted(files), 3)} again first"
        )
    rows = [
        [
            relative(e.path),
            "" if e.label == STRANGERS else e.label,
            roles[e.label],
            *(f"{value:.10g}" for value in e.box or ()),
            *([] if e.box else [""] * 4),
            relative(e.listed_in),
            e.digest,
            described.get(e.label, ""),
        ]
        for e in examples
        if e.label != UNLABELLED
    ]
    for label in described.keys() - {example.label for example in examples}:
        rows.append(["", label, roles[label], *[""] * 6, described[label]])
    rows.sort(key=lambda row: (row[2], row[1], row))
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
        [_WRITTEN, *([*map(as_cell, row), checksum(map(_as_read, row))] for row in rows)]
    )
    with disk.replacing(output) as file:
        file.write(text.getvalue().encode("utf-8-sig"))  # Excel needs that mark to read UTF-8.
    return output


def _require_no_edits(table: Path, store: Store, examples: Sequence[StoredExample]) -> None:
    """A row may go if it is as dynfew wrote it, or says nothing that the gallery lacks."""
    now = {example.digest: example for example in examples}
    descriptions = {"", *map(_as_read, store.descriptions().values())}
    defects, paths = {*map(_as_read, store.defects())}, {example.path for example in examples}

    def is_edited(row: Row) -> bool:
        cells = row.cells
        if added := [name for name, cell in cells.items() if cell and name not in _WRITTEN]:
            raise DynfewError(f"{table} has a column of yours ({added[0]}): choose another name")
        if cells.get("check") == checksum(cells[name] for name in COLUMNS):
            return False
        if cells["description"] not in descriptions:
            return True
        if not (example := now.get(cells["digest"])):
            path = os.path.normpath(table.parent.resolve() / cells["path"])
            return bool(cells["path"] or cells["digest"]) and path not in paths
        label = STRANGERS if cells["role"] == "strangers" else cells["label"]
        return (
            label not in (example.label, _as_read(example.label))
            or (cells["role"] == "defect" and label not in defects)
            or row.contradicts(example.box)
        )

    if line := next((row.line for row in exported_rows(table) if is_edited(row)), None):
        raise DynfewError(
            f"line {line} of {table} differs from the gallery, and may be an edit of yours. If "
            "it is, enrol the table with --sync first. If not, delete the table"
        )


def _as_read(text: str) -> str:
    """A table spells control codes out."""
    return from_cell(str(as_cell(text)).strip())


def write_folders(gallery: Path, output: Path) -> Path:
    """A photo that is gone or changed, and a region, are given as their stored pictures."""
    if output.exists() and (output.is_file() or any(output.iterdir())):
        # Files from an earlier export would bring back labels that have changed since.
        raise DynfewError(f"{output} is not empty: choose another folder")
    with transaction(gallery) as store:
        examples, roles = store.all_examples(), store.roles()
    folders, copier = folder_names(roles.keys() - {STRANGERS, UNLABELLED}), Copier()
    for example in sorted(x for x in examples if x.label != UNLABELLED):
        above = output / DEFECTS_FOLDER if roles[example.label] == "defect" else output
        data, name, original = _file_of(gallery, example)
        copier.put(data, above / folders.get(example.label, UNKNOWN_FOLDER) / name, original)
    return output


def _file_of(gallery: Path, example: StoredExample) -> tuple[bytes, str, Path | None]:
    original = Path(example.path or f"example-{example.id}")
    if example.path and reading.has_digest(original, example.digest):
        return reading.encoded(original), original.name, original
    with transaction(gallery) as store:
        if (picture := store.picture(example.id)) is None:
            raise DynfewError("the gallery changed while it was being exported: try again")
    suffix = ".png" if decoding.format_of(picture[:16]) == "PNG" else ".jpg"
    return picture, original.stem + suffix, None
