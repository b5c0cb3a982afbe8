"""Stops where a folder has other labels than those that were read from it."""

import contextlib
import os
import re
import string
from collections.abc import Callable, Collection
from pathlib import Path

from dynfew.errors import DynfewError, some
from dynfew.images.reading import SUFFIXES, Region
from dynfew.sources.found import Found
from dynfew.sources.label_files.annotations import split_in, split_listed_in
from dynfew.sources.label_files.columns import is_manifest
from dynfew.sources.label_files.exported import is_exported
from dynfew.sources.label_files.peeking import may_hold_labels
from dynfew.sources.label_files.tools import NAMES
from dynfew.sources.labels import NO_CLASS, UNKNOWN_FOLDER, UNSURE_FOLDER
from dynfew.sources.layout import split_of
from dynfew.sources.masks import is_mask_folder
from dynfew.sources.walking import files_in

TableReader = Callable[[Path], Found]
_IMAGE_FOLDERS = "images", "img", "imgs", "jpegimages", "data"  # of exports
_LABEL_FOLDERS = re.compile("(?i)label|annot|anns?$|imagesets")


def require_no_other_labels(
    root: Path, found: Found, known: Collection[str], table: TableReader
) -> None:
    """A table may lie among class folders if it says the same, or is a gallery's own."""
    files, labels = may_hold_labels(files_in(root)), {label for _, label in found.pairs}
    if len(labels) == 1 and labels.isdisjoint(known):
        files += _around_an_image_folder(root, found.alone)
    own = {os.path.abspath(file): label for file, label in found.pairs}

    def agrees(file: Path) -> bool:
        with contextlib.suppress(DynfewError):
            return is_exported(file) or all(
                own.get(os.path.abspath(x), label) == label and not isinstance(x, Region)
                for x, label in table(file).pairs
            )
        return False

    if files := [file for file in files if not (is_manifest(file) and agrees(file))]:
        raise DynfewError(
            f"dynfew does not read {some([*map(str, files)], 3)} with the folders of {root}. "
            f"Give the whole of an export ({NAMES}), a table with the header `path,label`, "
            "or --noannotations to take the labels from the folders"
        )


def require_no_rival_table(root: Path, export: Found, table: TableReader) -> None:
    labels = {label for _, label in export.pairs}
    for file in may_hold_labels(root.glob("*.[ct]sv")):
        try:
            theirs = {label for _, label in table(file).pairs}
        except DynfewError:
            continue
        if theirs.isdisjoint(labels) and not is_exported(file):
            raise DynfewError(
                f"{file} has other classes than the {export.format} annotations beside it: "
                "give the file or folder of one"
            )


def require_meant(path: Path, export: Found, known: Collection[str]) -> None:
    """Stray annotation files must not take the place of class folders or of a table."""
    pairs = export.pairs
    advice = "give the annotation file or its folder, or --noannotations to pass over it"
    photos = [file for file in files_in(path) if file.suffix.lower() in SUFFIXES]
    names, annotated = {file.parent.name for file in photos}, {Path(file) for file, _ in pairs}
    are_plain = any(split_in([x]) or x.lower() in _IMAGE_FOLDERS for x in names)
    has_labels = (len(names) > 1 and not are_plain) or any(path.glob("*.[ct]sv"))
    if has_labels and 2 * len(annotated) < len(photos):
        raise DynfewError(
            f"only {len(annotated)} of the {len(photos)} images in {path} are annotated: {advice}"
        )
    classes = {*known, *(label for _, label in pairs)}
    in_classes = [(x, label) for file, label in pairs if (x := Path(file).parent.name) in classes]
    # `sort` takes annotation files along, and what they say is older than its folders.
    if (path / UNSURE_FOLDER).is_dir() or (path / UNKNOWN_FOLDER).is_dir():
        in_classes = [(Path(file).parent.name, label) for file, label in pairs]
    if 2 * sum(folder != label for folder, label in in_classes) > len(pairs):
        raise DynfewError(f"the class folders of {path} disagree with its annotations: {advice}")


def require_all_annotated(path: Path, export: Found, good_folder: str | None) -> None:
    """Photos without annotations are passed over, unless they have labels of another kind."""
    files = files_in(root := Path(os.path.abspath(path)))
    annotated = {Path(os.path.abspath(file)) for file, _ in export.pairs}
    others = [x for x in files if x.suffix.lower() in SUFFIXES and x not in annotated]
    label_files = [file for file in may_hold_labels(files) if not split_listed_in(file)]
    # If annotated photos have such files too, the export was converted from them.
    folders, stems = {x.parent for x in annotated}, {x.stem for x in annotated}
    kinds = {file.suffix for file in label_files if file.stem in stems}
    stems = {photo.stem for photo in others if photo.parent in folders}
    if foreign := [x.name for x in label_files if x.stem in stems and x.suffix not in kinds]:
        raise DynfewError(
            f"{path} is {export.format}, but some photos have only labels of another kind "
            f"({some(foreign, 3)}): convert those, or move them"
        )
    if export.split or any(Path(file).parent.name != label for file, label in export.pairs):
        return
    seen, spared = (
        {x.with_suffix("") for x in label_files},
        {*NO_CLASS, (good_folder or "").lower()},
    )
    bare = {x.parent for x in others if x.with_suffix("") not in seen} - folders - {root}
    if names := sorted(x.name for x in bare if not (x.name.lower() in spared or is_mask_folder(x))):
        raise DynfewError(
            f"among the class folders of {path}, {some(names)} has no annotation: annotate or move "
            "it, or give --noannotations for whole photos"
        )


def _around_an_image_folder(folder: Path, is_flat: bool) -> list[Path]:
    """The label files of the export whose photos a folder holds. It must not become a class."""
    folder = Path(os.path.abspath(folder))
    is_subset = split_in([folder.name]) or folder.name == "default"  # CVAT's only subset
    if is_subset and folder.parent.name.lower() in _IMAGE_FOLDERS:
        folder = folder.parent
    is_a_split = is_flat and split_of(folder.name.rstrip(string.digits))  # as COCO's `train2017`
    if not (is_a_split or folder.name.lower() in _IMAGE_FOLDERS):
        return []
    beside = [x for x in folder.parent.glob("*/") if _LABEL_FOLDERS.match(x.name)]
    files = [*folder.parent.glob("*.*"), *(f for x in beside for f in files_in(x))]
    return may_hold_labels(x for x in files if not is_a_split or split_in([x.stem]))
