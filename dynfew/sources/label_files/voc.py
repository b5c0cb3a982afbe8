"""Pascal VOC: an XML file for each photo, and lists of the splits in `ImageSets/Main`."""

import functools
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from dynfew.images.reading import SUFFIXES, Box
from dynfew.sources.label_files.annotations import (
    Annotation,
    SplitLists,
    bounds,
    split_in,
    turned,
)
from dynfew.sources.label_files.peeking import mentions
from dynfew.sources.layout import Layout

NAME, FLAGS = "Pascal VOC", ()

_ROOT_TAG = "\0?".join([*"<annotation", r"[\s>]"])  # In UTF-8 or UTF-16, as XML may be.


def own_files(files: Sequence[Path]) -> list[Path]:
    """An empty file among the sound ones is taken too, so that reading it names it."""
    xml = [file for file in files if file.suffix.lower() == ".xml"]
    sound = [file for file in xml if mentions(file, _ROOT_TAG)]
    folders = {file.parent for file in sound}
    return sound + [f for f in xml if f.parent in folders and not mentions(f, r"\S")]


def read(own: Sequence[Path], root: Path, layout: Layout) -> list[Annotation]:
    around, annotations = functools.cache(_around), []
    for file in own:
        try:
            tree = ElementTree.parse(file)
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise ValueError(f"{file.name} is not valid XML: {error}") from error
        place, photos, lists = around(file.parent)
        # Photos are often renamed with their XML files, whose `filename` then names another.
        name = (photos.get(file.stem) or tree.findtext("filename") or file.stem).strip()
        size = float(tree.findtext("size/width") or 0), float(tree.findtext("size/height") or 0)
        splits = lists.splits(place, file.stem) or [split_in(file.parent.relative_to(root).parts)]
        for each in tree.iterfind("object"):
            label, box = (each.findtext("name") or "").strip(), _box(each)
            if not (label and box):
                raise ValueError(f"an object in {file.name} lacks its `name` or its `bndbox`")
            is_difficult = (each.findtext("difficult") or "").strip().lower() in ("1", "true")
            left_out = "marked difficult" if is_difficult else None
            annotations += [Annotation(place, name, label, box, size, x, left_out) for x in splits]
    return annotations


def _around(folder: Path) -> tuple[Path, dict[str, str], SplitLists]:
    """The folder of the photos that a folder annotates, their names by stem, and their splits."""
    places = [folder]
    for above in [x for x in (folder, *folder.parents) if x.name.lower().startswith("annot")][:1]:
        below = folder.relative_to(above)
        places += [above.with_name(name) / below for name in ("JPEGImages", "images", "Images")]
        places.append(above.parent)
    for place in places:
        if photos := {f.stem: f.name for f in place.glob("*") if f.suffix.lower() in SUFFIXES}:
            break
    return place, photos, SplitLists(places[-1].glob("ImageSets/Main/*.txt"))


def _box(element: ElementTree.Element) -> Box | None:
    corners = [element.findtext(f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")]
    if not all(corners):
        return None
    left, top, right, bottom = bounds([float(str(value)) for value in corners])
    if max(right, bottom) >= 2:  # Pixels count from 1, and a box includes its last ones.
        left, top = max(left - 1, 0), max(top - 1, 0)
    rotation = element.findtext("attributes/attribute[name='rotation']/value")
    return turned((left, top, right, bottom), rotation)
