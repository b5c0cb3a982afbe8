"""How to read a folder or a label file, where it cannot be told."""

import os
import re
from typing import Any, TypedDict, cast


class Layout(TypedDict, total=False):
    """Keywords of every call that takes images, and flags of every command that does."""

    split: str | None  # train, validation, test or all
    path_column: str | None
    label_column: str | None
    image_root: str | os.PathLike[str] | None  # where a label file's paths start
    keep_spellings: bool  # labels that differ only in case or end punctuation are classes
    annotations: bool  # False passes over annotation tools' files, and a table's boxes
    good_folder: str | None  # among an inspection's defects or test parts; by default `good`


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


def checked(layout: Layout) -> Layout:
    """Python does not check the names of such keywords."""
    for name in layout.keys() - Layout.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument {name!r}")
    return layout


def taken_from(settings: dict[str, Any]) -> Layout:
    return cast(
        Layout, {name: settings.pop(name) for name in Layout.__annotations__ if name in settings}
    )
