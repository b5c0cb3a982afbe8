"""YOLO: a text file for each photo, with shares of its size, and one file of the classes' names.

A YAML file that names its splits is followed as Ultralytics does. Otherwise all rows are read.
"""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dynfew.errors import log
from dynfew.images.reading import SUFFIXES
from dynfew.sources.label_files.annotations import (
    Annotation,
    SplitLists,
    bounds,
    split_in,
    split_listed_in,
)
from dynfew.sources.label_files.locating import locate
from dynfew.sources.label_files.peeking import json_of, may_hold_labels, mentions, text_of
from dynfew.sources.layout import Layout, split_of
from dynfew.sources.walking import files_in

NAME, FLAGS = "YOLO", ()

_YAML = ".yaml", ".yml"
_NULLS = "", "null", "~"
_SPLIT_KEYS = "train", "val", "validation", "test"
_A_ROW = r"\A(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+-?([01]|\d?\.\d+|\d(\.\d+)?e-\d+)\.?(?=\s|$)){4}"
Settings = dict[str, Any]  # of a file of names, whose `names` are by number


def with_its_rows(file: Path) -> list[Path]:
    """A file of names stands for its folder, without its rivals. Any other stands for itself."""
    if not _names_classes(file) or _settings(file).keys() & _SPLIT_KEYS:
        return [file]
    files = may_hold_labels(files_in(file.parent))
    return [file, *(x for x in files if not (_names_classes(x) and _home(x) == _home(file)))]


def own_files(files: Sequence[Path]) -> list[Path]:
    """A spoilt file among the sound ones is taken too, so that reading it names it."""
    names = [*filter(_names_classes, files)]
    texts = [f for f in files if f.suffix.lower() == ".txt" and f not in names]
    texts = [file for file in texts if not split_listed_in(file) or mentions(file, _A_ROW)]
    folders = {file.parent for file in texts if mentions(file, _A_ROW + r"|\A\Z" * bool(names))}
    rows = [file for file in texts if file.parent in folders]
    if rows and not names:
        raise ValueError(
            f"{rows[0].name} looks like YOLO's, but no data.yaml, classes.txt or .names file names "
            "its classes: give the folder that has one, add one, or give --noannotations"
        )
    return [*names, *rows] if rows or any(map(_is_yaml, names)) else []


def read(own: Sequence[Path], root: Path, layout: Layout) -> list[Annotation]:
    settings = {file: _settings(file) for file in own if _names_classes(file)}
    for file, each in settings.items():
        for rival in (x for x in settings if _home(x) == _home(file) and x != file):
            theirs = settings[rival]
            clash = any(theirs["names"].get(n, name) != name for n, name in each["names"].items())
            keys = [key for key in ("path", *_SPLIT_KEYS) if key in each and key in theirs]
            if clash or any(each[key] != theirs[key] for key in keys):
                raise ValueError(
                    f"{file.relative_to(root)} and {rival.relative_to(root)} give different "
                    f"{'names' if clash else 'photos'}: give the file that you mean"
                )
    if declaring := [file for file, each in settings.items() if each.keys() & _SPLIT_KEYS]:
        return [x for file in declaring for x in _declared(file, settings[file], layout)]
    lists, found = SplitLists(root.glob("*.txt")), list[Annotation]()
    nearest = functools.cache(lambda folder: _nearest(folder, [*settings]))
    for file in (each for each in own if each not in settings):
        folder = _swapped(file.parent, "labels", "images")
        folder, above = folder if folder.is_dir() else file.parent, file.parent.relative_to(root)
        for split in lists.splits(folder, file.stem) or [split_in(above.parts)]:
            photo = Annotation(folder, file.stem, "", split=split)
            found += _rows(file, settings[nearest(file.parent)], photo)
    return found


def _declared(file: Path, settings: Settings, layout: Layout) -> Iterator[Annotation]:
    """Each split is folders, photos, or lists of them. A photo may be in several."""
    base = _base(file, "." if settings.get("path", "") in _NULLS else settings["path"], layout)
    for key in (x for x in _SPLIT_KEYS if x in settings):
        entries = [settings[key]] if isinstance(settings[key], str) else settings[key]
        found, has_photos = list[Annotation](), False
        # Without it, the validation photos would be enrolled in its place.
        is_needed = key == "train" and layout.get("split") in (None, "train", "all")
        for entry in (x.replace("\\", "/") for x in entries if x not in _NULLS):
            places = [base / entry, base / entry.removeprefix("../")]  # Roboflow adds a `../`.
            if not (place := next(filter(Path.exists, places), None)):
                missing = f"`{key}` in {file.name} is {places[0]}, which does not exist"
                if is_needed:
                    raise ValueError(f"{missing}: correct that line")
                log.warning(missing)
                continue
            photos = files_in(place) if place.is_dir() else [place]
            if place.suffix.lower() == ".txt":
                lines = [*filter(None, map(str.strip, text_of(place).splitlines()))]
                photos = locate(lines, place.parent, None) if lines else []
            photos = [photo for photo in photos if photo.suffix.lower() in SUFFIXES]
            has_photos |= bool(photos)
            for photo in map(Path, map(os.path.abspath, photos)):
                folders = _swapped(photo.parent, "images", "labels"), photo.parent
                for rows in [*filter(Path.exists, (x / f"{photo.stem}.txt" for x in folders))][:1]:
                    each = Annotation(photo.parent, str(photo), "", split=split_of(key))
                    found += _rows(rows, settings, each)
        if is_needed and has_photos and not found:
            raise ValueError(f"no photo of `train` in {file.name} has a row in `labels/`")
        yield from found


def _base(file: Path, path: str, layout: Layout) -> Path:
    """What `path:` names. Ultralytics looks in the working folder, and then in `datasets`."""
    if chosen := layout.get("image_root"):
        return Path(chosen)
    folder, named = Path(os.path.abspath(file)).parent, Path(path.replace("\\", "/"))
    places = [folder / named, named, folder / "datasets" / named]
    if folder.name == named.name:  # The file lies in its set, which has been moved.
        places.insert(0, folder)
    for place in filter(Path.is_dir, places):
        return Path(os.path.abspath(place))
    raise ValueError(f"`path` in {file.name} is {path}, which does not exist: give --image_root")


def _rows(file: Path, settings: Settings, photo: Annotation) -> Iterator[Annotation]:
    """After the class comes a centre and a size, or the corners of a turned box or a polygon."""
    for count, line in enumerate(text_of(file).splitlines(), 1):
        if not line.strip():
            continue
        try:
            number, *values = map(float, line.split())
        except ValueError:
            values = []
        has_corners = len(values) >= 6 and "kpt_shape" not in settings
        # One more number may follow, such as a confidence. A tracker's id is no corner.
        shares = values[: len(values) // 2 * 2] if has_corners else values[:4]
        if len(shares) < 4 or not all(-1 < share < 2 for share in shares):
            raise ValueError(
                f"line {count} of {file} must be a class's number and then shares of the photo, as "
                "in `0 0.5 0.5 0.2 0.1`" + ". Keypoints need `kpt_shape` in a YAML" * has_corners
            )
        if number not in settings["names"]:
            raise ValueError(
                f"line {count} of {file} has the class number {number:g}, which is none of the "
                f"{len(settings['names'])} classes in {settings['file'].name}"
            )
        if not has_corners:
            x, y, width, height = shares
            shares = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        box = bounds([round(share, 6) for share in shares])
        yield photo._replace(label=settings["names"][number], box=box)


def _is_yaml(file: Path) -> bool:
    return file.suffix.lower() in _YAML


def _names_classes(file: Path) -> bool:
    """The lists are Darknet's, CVAT's, LabelImg's, Label Studio's and Roboflow's."""
    if _is_yaml(file):
        return mentions(file, r"(?m)^(\xef\xbb\xbf)?names\s*:")
    return file.suffix.lower() == ".names" or file.name.lower() in (
        "classes.txt",
        "_darknet.labels",
    )


def _swapped(folder: Path, old: str, new: str) -> Path:
    """With the last folder called `old` renamed, which leads from photos to rows and back."""
    parts = [*folder.absolute().parts]
    if old in parts:
        parts[len(parts) - 1 - parts[::-1].index(old)] = new
    return Path(*parts)


def _home(names: Path) -> Path:
    """The folder whose photos a file of names speaks for. LabelImg puts it among the labels."""
    return next((x.parent for x in names.parents[:2] if x.name == "labels"), names.parent)


def _nearest(folder: Path, candidates: list[Path]) -> Path:
    """Batches that were labelled apart have their own names."""
    above = {folder, *folder.parents}
    return max(candidates, key=lambda x: (_home(x) in above, len(_home(x).parts), _is_yaml(x)))


def _settings(file: Path) -> Settings:
    found: Settings = {"names": [line.strip() for line in text_of(file).strip().splitlines()]}
    if _is_yaml(file):
        import yaml

        try:  # This loader keeps every value as text, so that a class called `no` or `007` stays.
            found = dict(yaml.load(text_of(file), yaml.BaseLoader))
        except yaml.YAMLError as error:
            raise ValueError(f"{file.name} is not valid YAML: {error}") from error
    elif mentions(notes := file.with_name("notes.json"), '"categories"'):
        # Label Studio's rows have these ids, which need not follow the order of its list.
        by_id = {each["id"]: each["name"] for each in json_of(notes)["categories"]}
        if {*by_id.values()} != {*found["names"]}:
            raise ValueError(f"{file.name} and notes.json have different classes: delete one")
        found["names"] = by_id
    names = found["names"]
    numbered = names if isinstance(names, dict) else dict(enumerate(names))
    is_sound = all(str(n).isdecimal() and isinstance(x, str) for n, x in numbered.items())
    if isinstance(names, str) or not is_sound:
        raise ValueError(f"`names` in {file.name} must be a list, such as [cat, dog]")
    return found | {"file": file, "names": {int(number): name for number, name in numbered.items()}}
