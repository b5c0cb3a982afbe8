"""Saves the page's work beside the gallery, and says what each output leaves out."""

import collections
import itertools
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from dynfew.labelling.copying import Copier
from dynfew.labelling.review.findings import Json
from dynfew.labelling.review.state import CLOSED, State
from dynfew.labelling.sort import Sorter
from dynfew.sources.labels import DEFECTS_FOLDER, UNKNOWN_FOLDER, UNSURE_FOLDER, folder_names

_NAMES = {
    "csv": ("-labels", ".csv"),
    "folders": ("-sorted", ""),
    "saved_model": ("-export", ""),
    "litert": ("", ".tflite"),
}
_LEFT_OUT = {
    "open": "photo(s) that you have not accepted yet",
    "copies": "exact copies of labelled photos",
    "bad": "photo(s) that were set aside",
    "unreadable": "file(s) that cannot be read",
    "others": "other file(s) that belong to no photo",
}


def without_saved(gallery: Path, photos: Sequence[Any]) -> Sequence[Any]:
    """Folders that were saved inside the pile are no part of it, unless they are all of it."""
    start = os.path.realpath(gallery.with_name(gallery.stem + _NAMES["folders"][0]))
    saved = re.compile(rf"{re.escape(start)}(-\d+)?{re.escape(os.sep)}")
    return [photo for photo in photos if not saved.match(os.path.realpath(photo))] or photos


def save(state: State, format: str, out: Collection[int]) -> Json:
    """`out` are the photos that are clicked out of grids which are not accepted yet."""
    gallery, (ending, suffix) = state.session.gallery, _NAMES.get(format, ("", ""))
    numbers = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    outputs = (gallery.path.with_name(f"{gallery.path.stem}{ending}{x}{suffix}") for x in numbers)
    # A SavedModel's folder takes a new version.
    output = next(x for x in outputs if format == "saved_model" or not x.exists()).absolute()
    written, left = gallery.export(output, format=format), collections.Counter[str]()
    if format in ("csv", "folders"):
        for (_, verdict), some in state.piles(gallery.revision()).items():
            left[verdict if verdict in CLOSED else "open"] += len(some)
        left["copies"] = state.copies()
    notes = []
    if format == "folders":
        if count := left.pop("open", 0):
            notes.append(f"{count} photo(s) that you have not accepted went by their grids.")
        left["unreadable"] += _sort_the_rest(state, output, out)
        others = Copier().strays(map(Path, state.session.photos))
        left["others"] = sum(not file.name.startswith(gallery.path.stem) for file in others)
    notes += [f"It leaves out {left[x]} {words}." for x, words in _LEFT_OUT.items() if left[x]]
    return {"path": str(written), "notes": notes}


def _sort_the_rest(state: State, output: Path, out: Collection[int]) -> int:
    """A folder for each grid. Counts the photos that could not be copied."""
    gallery, sorter, failed = state.session.gallery, Sorter(output, (), None), 0
    names = folder_names(gallery.classes() | gallery.defects())
    above = {"sure": "", "good": "", "defective": DEFECTS_FOLDER, "none": UNKNOWN_FOLDER}
    for (label, verdict), some in state.piles(gallery.revision()).items():
        folder = Path(above.get(verdict, UNSURE_FOLDER), names.get(label, label)).as_posix()
        for index in () if verdict in CLOSED else some:
            photo = state.session.photos[index]
            failed += not sorter.copy(photo, UNSURE_FOLDER if index in out else folder)
    return failed
