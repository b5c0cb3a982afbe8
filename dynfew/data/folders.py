"""Finds labelled images in class folders and CSV files."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from dynfew.data.images import FORMAT_NAMES, is_image
from dynfew.data.manifest import read_manifest
from dynfew.errors import DynfewError, log

ImageSet = dict[str, list[Path]]

_SYSTEM_NAMES = {"__macosx", "thumbs.db", "@eadir", "$recycle.bin", "system volume information"}


def as_text(name: str | os.PathLike[str]) -> str:
    """Valid Unicode for a file name, with any undecodable bytes escaped."""
    return os.fsencode(name).decode(errors="backslashreplace")


def as_label(name: str) -> str:
    """One spelling for a label: macOS decomposes accents and keyboards do not."""
    if not isinstance(name, str) or not name.strip():
        raise DynfewError(f"a label must be text that is not empty, not {name!r}")
    return unicodedata.normalize("NFC", as_text(name))


def images_in(path: Path) -> list[Path]:
    """A file itself, or every image below a folder, in name order."""
    if not path.is_dir():
        return [path]
    found = list(_walk(path, frozenset()))
    if not found:
        raise DynfewError(f"{path} holds no images ({FORMAT_NAMES})")
    return found


def holds_images(folder: Path) -> bool:
    return folder.is_dir() and any(_walk(folder, frozenset()))


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv") and not path.is_dir()


def read_classes(path: Path, *, strict: bool = False) -> ImageSet:
    """Images by label, from a CSV, a folder of class folders, or one folder of loose images.

    Loose images beside class folders are skipped, or with `strict` refused.
    """
    if not path.exists():
        raise DynfewError(f"{path} does not exist")
    classes: ImageSet = {}
    if is_manifest(path):
        for file, (label,) in dict.fromkeys(read_manifest(path, "label")):
            classes.setdefault(as_label(label), []).append(file)
        return {label: sorted(files) for label, files in sorted(classes.items())}
    if not path.is_dir():
        raise DynfewError(f"{path} has no label: give a folder, a CSV file or a label")
    for file in images_in(path):
        classes.setdefault(as_label(file.parent.relative_to(path).as_posix()), []).append(file)
    loose = classes.pop(".", [])
    if not classes:
        return {as_label(Path(os.path.abspath(path)).name): loose}
    if loose and strict:
        raise DynfewError(
            f"{path} holds both images and class folders, so it may be one class or several: "
            "move the loose images, or give a label"
        )
    if loose:
        log.warning(f"skipped {len(loose)} image(s) in {path} that are in no class folder")
    return dict(sorted(classes.items()))


def _walk(folder: Path, parents: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in parents:  # A link back to a parent.
        return
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_NAMES:
            continue
        if entry.is_dir():
            yield from _walk(entry, parents | {real})
        elif is_image(entry):
            yield entry
