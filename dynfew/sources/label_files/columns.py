"""Makes sense of a table's columns."""

import csv
from collections.abc import Collection, Sequence
from pathlib import Path

from dynfew.errors import DynfewError, log, some
from dynfew.sources.found import Found
from dynfew.sources.label_files import label_studio
from dynfew.sources.label_files.annotations import Annotation, as_pairs, split_in
from dynfew.sources.label_files.box_columns import boxes_in
from dynfew.sources.label_files.cells import one_label_each
from dynfew.sources.label_files.tables import NESTED, NoHeaderError, Row, key_of, read_table
from dynfew.sources.layout import Layout, split_of

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
# The usual names of a column, the surest first.
_PATHS = (
    "path",
    "file filename filepath image imagefile imagename imagepath img imgname imgpath photo",
    "imageid imgid",
    "id",
)
_LABELS = ("label", "class classname labelname labels category choice breed species", "target")
_FLAGS = {"0": False, "0.0": False, "1": True, "1.0": True}


class NoLabelFileError(DynfewError):
    """The file does not list images."""


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and path.is_file()


def read_manifest(
    path: Path,
    layout: Layout,
    *,
    labelled: bool,
    known: Collection[str] = (),
    strict: bool = False,
    is_given: bool = True,
) -> Found:
    """Each row's image and, if `labelled`, its label. Rows without one need not be `strict`.

    Unless the table `is_given`, its name or a column's must say that it holds labels.
    """
    try:
        header, rows, column, classes = _opened(path, layout)
        keys = ["" if index in classes else key_of(name) for index, name in enumerate(header)]
        taken = [column, *classes] if layout.get("annotations", True) else range(len(header))
        boxes, of_boxes = boxes_in(header, rows, taken)
        used = {column, *classes, *of_boxes}
        used |= {index for index, key in enumerate(keys) if key in ("", "split")}
        if "annotationid" in keys and not of_boxes:
            rows = label_studio.newest_rows(header, rows, column)
            used |= {index for index, name in enumerate(header) if name in label_studio.RECORDS}
            is_given = True
        labels = [_marked(header, row, classes) for row in rows]
        if labelled and not classes:
            is_given |= path.stem.lower() in ("labels", "metadata") or bool(split_of(path.stem))
            used.add(own := _label_column(header, used, layout.get("label_column"), is_given))
            cells = {row[0]: _cell(row, own, "label") for row in rows}
            labels = one_label_each(cells, known, layout.get("keep_spellings", False))
        if labelled:
            _require_no_guesses(rows, [] if layout.get("label_column") else keys)
            _report_blank(path, rows, labels, strict)
        annotations = [
            Annotation(path.parent, _cell(row, column, "path"), label, *box)
            for row, label, box in zip(rows, labels, boxes, strict=False)
            if label or not labelled
        ]
        unused = [name for index, name in enumerate(header) if index not in used]
        notes = [f"unused column(s): {some(unused, 20)}"] if unused else []
        split = (layout.get("split") or "all") if "split" in keys else None
        return Found(as_pairs(annotations, layout), "a table", path, split, notes)
    except NoHeaderError as error:
        raise NoLabelFileError(
            f"{path}: no header row names the columns `path` and `label`, or the like. Save it as "
            "CSV with such a first row, or give --path_column and --label_column"
        ) from error
    except (ValueError, csv.Error) as error:
        raise DynfewError(f"{path}: {error}") from error


def _opened(path: Path, layout: Layout) -> tuple[list[str], list[Row], int, list[int]]:
    """The header, the split's rows, the column of the paths, and any that are one class each."""
    given, split = layout.get("path_column"), layout.get("split")
    header, rows = read_table(path, [key_of(given)] if given else " ".join(_PATHS).split())
    classes = [] if layout.get("label_column") else _one_hot(header, rows)
    # A class may be called `photo`, `split` or `left`.
    others = ["" if index in classes else name for index, name in enumerate(header)]
    if (column := _column(others, given, _PATHS, "path")) is None:
        raise NoHeaderError
    if split not in (None, "all"):
        if (splits := _column(others, None, ["split"], "split")) is None:
            log.warning(f"{path} has no `split` column, so all of it is read")
        else:
            rows = [row for row in rows if split_of(row[1][splits]) == split_of(str(split))]
            if not (rows or split_in([path.stem])):  # `train.csv` may have a `test.csv` beside it.
                raise DynfewError(f"{path} has no row of the {split} split")
    if not rows:
        raise NoLabelFileError(f"{path} lists no images")
    return header, rows, column, classes


def _label_column(header: list[str], used: set[int], given: str | None, any_name: bool) -> int:
    if (column := _column(header, given, _LABELS, "label")) is not None:
        return column
    if not any_name:
        raise NoHeaderError
    if len(rest := [index for index in range(len(header)) if index not in used]) != 1:
        choices = f" among {some([header[i] for i in rest], 20)}" if rest else ""
        raise (ValueError if rest else NoHeaderError)(
            f"no column is called `label`: give --label_column{choices}"
        )
    return rest[0]


def _require_no_guesses(rows: list[Row], keys: list[str]) -> None:
    """In a table from `dynfew predict`, even a stranger has a label: that of its nearest class."""
    if {"verdict", "knownprobability"} <= {*keys}:
        verdicts = {line: cells[keys.index("verdict")] for line, cells in rows}
        if lines := [str(line) for line, x in verdicts.items() if x not in ("sure", "good", "")]:
            raise ValueError(
                f"these are dynfew's answers, and {len(lines)} of their labels are only guesses "
                f"(line {some(lines)}). Check those rows, and then delete the column `verdict`"
            )


def _report_blank(path: Path, rows: list[Row], labels: list[str], strict: bool) -> None:
    blank = [str(line) for (line, _), label in zip(rows, labels, strict=False) if not label]
    if blank and (strict or len(blank) == len(rows)):
        raise DynfewError(f"{path}: line {blank[0]} has no label")
    if blank:
        log.warning(f"{path}: passed over {len(blank)} row(s) without a label (line {some(blank)})")


def _column(header: list[str], given: str | None, usual: Sequence[str], role: str) -> int | None:
    for names in [[key_of(given)]] if given else map(str.split, usual):
        found = [index for index, name in enumerate(header) if key_of(name) in names]
        if len({key_of(header[index]) for index in found}) < len(found):
            raise ValueError(f"the header row names `{header[found[0]]}` twice")
        if len(found) > 1:
            choices = " or ".join(header[index] for index in found)
            raise ValueError(f"the {role} could be in {choices}: give --{role}_column")
        if found:
            return found[0]
    if given:
        raise ValueError(f"there is no column {given!r}, only {some(header, 20)}")
    return None


def _cell(row: Row, column: int, role: str) -> str:
    line, cells = row
    if role == "path" and not cells[column]:
        raise ValueError(f"line {line} has no path")
    if cells[column].startswith(NESTED):
        raise ValueError(f"the {role} on line {line} is a list or an object, and must be one text")
    if "\n" in cells[column]:
        raise ValueError(
            f"the {role} that ends on line {line} spans several lines: "
            "look for a quote that is not closed"
        )
    return cells[column]


def _one_hot(header: list[str], rows: list[Row]) -> list[int]:
    """The columns of 0 and 1, if they are one for each class."""
    flags = [
        index
        for index, name in enumerate(header)
        if key_of(name) and all(cells[index] in _FLAGS for _, cells in rows)
    ]
    marks = [sum(_FLAGS[cells[index]] for index in flags) for _, cells in rows]
    usual = [i for i, name in enumerate(header) if key_of(name) in " ".join(_LABELS).split()]
    if usual:  # A column called `class` is itself a class only if exactly one is always marked.
        return flags if {*usual} <= {*flags} and len(flags) > 1 and {*marks} == {1} else []
    rest = {key_of(name) for index, name in enumerate(header) if index not in flags}
    rest -= {"", "split"}
    names_only_images = len(rest) == 1 or rest <= {*" ".join(_PATHS).split()}
    return flags if len(flags) > 1 and rest and names_only_images else []


def _marked(header: list[str], row: Row, classes: list[int]) -> str:
    line, cells = row
    labels = [header[index] for index in classes if _FLAGS[cells[index]]]
    labels = [label for label in labels if key_of(label) not in ("unlabeled", "unlabelled")]
    if len(labels) > 1:
        raise ValueError(f"line {line} has several classes, and an image can have one")
    return "".join(labels)
