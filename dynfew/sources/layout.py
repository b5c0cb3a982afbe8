"""How to read a folder or a label file, where it cannot be told."""

import os
import re
from collections.abc import Collection
from typing import Any, TypedDict, cast

from dynfew.errors import DynfewError, log


class Layout(TypedDict, total=False):
    """Keywords of every call that takes images, and flags of every command that does."""

    split: str | None  # train, validation, test or all
    path_column: str | None
    label_column: str | None
    image_root: str | os.PathLike[str] | None  # where a label file's paths start
    keep_spellings: bool  # labels that differ only in case or end punctuation are classes
    annotations: bool  # False passes over annotation tools' files, and a table's boxes
    good_folder: str | None  # among an inspection's defects or test parts; by default `good`


COLUMN_FLAGS = "path_column", "label_column"
TABLE_FLAGS = *COLUMN_FLAGS, "image_root"
_SPLITS = {
    "train": "train(ing)?",
    "validation": "val(id(ation)?)?|dev",
    "test": "test(ing)?",
}


def split_of(name: str) -> str | None:
    """The split that a folder's name or a cell stands for, as in `Valid` or `seg_train`."""
    affix = r"(set|data|images|seg)"
    for split, pattern in _SPLITS.items():
        if re.fullmatch(rf"({affix}[_ -])?({pattern})([_ -]?{affix})?", name, re.IGNORECASE):
            return split
    return None


def chosen_split(
    splits: Collection[str], asked: str | None, usual: str, source: object
) -> str | None:
    """The one that is `asked` for, or else the `usual` one, validation or the only one."""
    if not splits:
        if asked not in (None, "all"):
            log.warning(f"{source} has no splits, so all of it is read")
        return None
    if asked == "all":
        return asked
    for wanted in [split_of(asked)] if asked else [usual, "validation", *sorted(splits)]:
        if wanted in splits:
            return wanted
    raise DynfewError(f"{source} has no {asked} split, only {' and '.join(sorted(splits))}")


def warn_of_unused(layout: Layout, flags: Collection[str], source: object) -> None:
    for flag in filter(layout.get, flags):
        log.warning(f"--{flag} does nothing for {source}")


def checked(layout: Layout) -> Layout:
    """Python does not check the names of such keywords."""
    for name in layout.keys() - Layout.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument {name!r}")
    if (split := layout.get("split")) not in (None, "all") and not split_of(str(split)):
        raise DynfewError(f"split must be train, validation, test or all, not {split!r}")
    return layout


def taken_from(settings: dict[str, Any]) -> Layout:
    return cast(
        Layout, {name: settings.pop(name) for name in Layout.__annotations__ if name in settings}
    )
