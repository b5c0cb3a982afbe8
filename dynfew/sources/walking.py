"""Finds the images below a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from dynfew.errors import DynfewError, log, some
from dynfew.images.decoding import FORMAT_NAMES
from dynfew.images.reading import RAW_SUFFIXES, is_image
from dynfew.sources.masks import masks_among

_SYSTEM_NAMES = {
    *("__macosx", "thumbs.db", "@eadir", "system volume information", "lost+found"),
    *("$recycle.bin", "recycler", "#recycle", "@recycle", "#snapshot", "@recently-snapshot"),
}


def is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name.lower() in _SYSTEM_NAMES


def files_in(folder: Path) -> list[Path]:
    """All that are not hidden, in name order."""
    return sorted(walk(folder))


def images_in(folder: Path, with_masks: bool = False) -> list[Path]:
    """In name order."""
    files = [*filter(_is_photo, files_in(folder))]
    if raw := [str(file) for file in files if file.suffix.lower() in RAW_SUFFIXES]:
        log.warning(f"passed over {len(raw)} RAW file(s), which dynfew cannot read: {some(raw, 3)}")
    if len(raw) == len(files):
        raise DynfewError(f"{folder} holds no images ({FORMAT_NAMES})")
    files = [file for file in files if file.suffix.lower() not in RAW_SUFFIXES]
    if masks := {} if with_masks else masks_among(files, folder):
        names = some([*map(str, masks)], 3)
        log.info(f"passed over {len(masks)} mask(s), which --noannotations would read: {names}")
    return [file for file in files if file not in masks]


def holds_images(folder: Path) -> bool:
    return folder.is_dir() and any(map(_is_photo, walk(folder)))


def _is_photo(file: Path) -> bool:
    return file.suffix.lower() in RAW_SUFFIXES or is_image(file)


def walk(folder: Path, parents: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The files that are not hidden, as the system lists them."""
    if (real := folder.resolve()) in parents:  # A link back to a parent.
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if not is_hidden(path := Path(entry.path)):
                yield from walk(path, parents | {real}) if entry.is_dir() else [path]
