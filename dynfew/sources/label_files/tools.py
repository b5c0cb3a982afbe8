"""The exports of annotation tools.

A format is a module with its `NAME`, the `FLAGS` that it takes, `own_files` and `read`.
"""

import collections
import csv
from pathlib import Path

from dynfew.errors import DynfewError
from dynfew.sources.found import Found
from dynfew.sources.label_files import coco, label_studio, tfrecords, voc, yolo
from dynfew.sources.label_files.annotations import Annotation, as_pairs
from dynfew.sources.label_files.peeking import may_hold_labels
from dynfew.sources.layout import COLUMN_FLAGS, Layout, chosen_split
from dynfew.sources.walking import files_in

_FORMATS = coco, label_studio, tfrecords, voc, yolo
NAMES = ", ".join(tool.NAME for tool in _FORMATS)


def read_export(path: Path, layout: Layout, usual_split: str) -> Found | None:
    """From a tool's folder, or one of its files. None if `path` is neither."""
    if layout.get("annotations") is False:
        return None
    try:
        files = may_hold_labels(files_in(path)) if path.is_dir() else yolo.with_its_rows(path)
        found = {tool: own for tool in _FORMATS if (own := tool.own_files(files))}
        if len(found) > 1:
            kinds = " and ".join(f"{tool.NAME} ({own[0].name})" for tool, own in found.items())
            raise ValueError(f"it has the labels of both {kinds}: give the file or folder of one")
        for tool, own in found.items():
            for flag in COLUMN_FLAGS:
                if layout.get(flag) and flag not in tool.FLAGS:
                    raise ValueError(f"--{flag} does not go with {tool.NAME}")
            annotations = tool.read(own, path if path.is_dir() else path.parent, layout)
            return _of_split(annotations, layout, usual_split, Found([], tool.NAME, path))
    except (ValueError, csv.Error) as error:
        raise DynfewError(f"{path}: {error}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise DynfewError(
            f"{path}: its annotations are incomplete or damaged ({error!r})"
        ) from error
    return None


def _of_split(annotations: list[Annotation], layout: Layout, usual: str, found: Found) -> Found:
    splits, asked = {each.split for each in annotations}, layout.get("split")
    if asked is None and len(splits) == 2 and None in splits:
        # `train/` may be a split, or a class beside `bus/`. So may `test_tube/`.
        raise ValueError(
            f"only some of it seems to be in a split ({next(filter(None, splits))}): give "
            "--split=all to read everything, or name that split"
        )
    split = chosen_split({*filter(None, splits)}, asked, usual, found.label_file)
    reasons = [
        x.left_out if split in (None, "all", x.split) else f"of split {x.split or 'none'}"
        for x in annotations
    ]
    if not (kept := [x for x, reason in zip(annotations, reasons, strict=True) if not reason]):
        raise ValueError(f"its {found.format} annotations label nothing")
    notes = [f"left out {n} {why}" for why, n in collections.Counter(reasons).items() if why]
    return found._replace(pairs=as_pairs(kept, layout), split=split, notes=notes)
