"""Finds labelled images in folders and label files."""

import contextlib
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from dynfew.errors import DynfewError, log, some
from dynfew.images.reading import File
from dynfew.sources import rivals
from dynfew.sources.found import FOLDERS, Found
from dynfew.sources.label_files.columns import NoLabelFileError, is_manifest, read_manifest
from dynfew.sources.label_files.peeking import may_hold_labels
from dynfew.sources.label_files.tools import read_export
from dynfew.sources.labels import (
    NO_CLASS,
    as_label,
    as_text,
    folder_names,
    labels_of_folders,
    spellings,
)
from dynfew.sources.layout import (
    COLUMN_FLAGS,
    TABLE_FLAGS,
    Layout,
    checked,
    chosen_split,
    split_of,
    warn_of_unused,
)
from dynfew.sources.masks import is_mask_folder
from dynfew.sources.walking import holds_images, images_in, is_hidden

ImageSet = dict[str, list[File]]

_ADVICE = {
    **dict.fromkeys(
        (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"), "is an archive: unpack it first"
    ),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "is not read: save it as CSV"),
    ".json": "is not read: it is not COCO's or Label Studio's JSON, or --noannotations is given",
}


def require_readable_kind(path: Path) -> None:
    if path.suffix.lower() in _ADVICE and path.is_file():
        raise DynfewError(f"{path} {_ADVICE[path.suffix.lower()]}")


def read_classes(
    path: Path,
    layout: Layout | None = None,
    usual_split: str = "train",
    known: Collection[str] = (),
) -> ImageSet:
    """Images by label. Labels are spelt as the `known` ones are."""
    layout = layout or {}
    warn_of_unused(layout, ["good_folder"], f"{path}, which is read as classes")
    pairs = Reader(layout, usual_split, known).read(path).pairs
    labels = spellings({name for _, name in pairs}, known, layout.get("keep_spellings", False))
    classes: ImageSet = {}
    for file, name in sorted(pairs, key=lambda p: (labels[p[1]], Path(p[0]))):
        classes.setdefault(labels[name], []).append(file)
    if not classes:
        raise DynfewError(f"{path} holds no labelled images")
    return classes


class Reader:
    """A sync is `strict`: it refuses what could be read in two ways.

    The `known` labels of a gallery settle what a folder would otherwise leave open.
    """

    def __init__(
        self, layout: Layout, usual_split: str, known: Collection[str] = (), strict: bool = False
    ) -> None:
        self._layout, self._usual_split, self._strict = layout, usual_split, strict
        self._annotations = checked(layout).get("annotations", True)
        self._labels = {label: label for label in known}  # by folder
        self._labels |= {folder: label for label, folder in folder_names(known).items()}
        self._known = {*self._labels}
        self._groups = {x[:at] for x in self._known for at, c in enumerate(x) if c == "/"} | {""}

    def read(self, path: Path) -> Found:
        """It says what it has read."""
        if not path.exists():
            raise DynfewError(f"{path} does not exist")
        if found := read_export(path, self._layout, self._usual_split):
            if path.is_dir():
                rivals.require_meant(path, found, self._known)
                rivals.require_all_annotated(path, found, self._layout.get("good_folder"))
                rivals.require_no_rival_table(path, found, self._table)
        elif is_manifest(path):
            found = self._table(path, is_given=True)
        elif path.is_dir():
            found = self._root(path)
        else:
            require_readable_kind(path)
            raise DynfewError(f"{path} has no label: give a folder, a CSV file or a label")
        found = found._replace(pairs=[*dict.fromkeys(found.pairs)])
        found.announce(path)
        return found

    def _root(self, root: Path) -> Found:
        files, names = images_in(root, not self._annotations), NO_CLASS - self._known
        top = Path(os.path.abspath(root)).name
        unlabelled = {
            f: x for f in files if (x := names & {*map(str.lower, [top, *_folders(f, root)])})
        }
        if unlabelled:
            where = some(sorted(set().union(*unlabelled.values())))
            log.warning(f"passed over {len(unlabelled)} image(s) in {where}, which is no class")
        files = [file for file in files if file not in unlabelled]
        found = self._folder(root, files) if files else Found([])
        if found.format != FOLDERS:
            return found
        meant = labels_of_folders({label for _, label in found.pairs}) | self._labels
        found = found._replace(pairs=[(file, meant[folder]) for file, folder in found.pairs])
        if self._annotations:
            rivals.require_no_other_labels(root, found, self._known, self._table)
        warn_of_unused(self._layout, TABLE_FLAGS, f"{root}, whose labels are its folders")
        return found

    def _table(self, path: Path, is_given: bool = False) -> Found:
        known = {*self._labels.values()}
        return read_manifest(
            path, self._layout, labelled=True, known=known, strict=self._strict, is_given=is_given
        )

    def _folder(self, root: Path, files: list[Path]) -> Found:
        loose, children = _by_child(root, files)
        splits = {name: split for name in children if (split := split_of(name))}
        is_flat = not children or (len(children) == 1 and not loose) or len(splits) == len(children)
        is_asked = any(map(self._layout.get, COLUMN_FLAGS))
        if (is_flat or is_asked) and (listed := self._label_file(root, files)):
            return listed
        if len(splits) > 1 and not self._known & {*splits}:
            return self._splits(root, children, splits)
        if not children or (loose and not self._are_stray(root, loose, children)):
            return Found([(f, Path(os.path.abspath(root)).name) for f in files], alone=True)
        _name_empty(root, children)
        if len(children) == 1:
            [(name, inside)] = children.items()
            inner_loose, inner = _by_child(root / name, inside)
            is_wrapper = len(inner_loose) <= (len(inner) > 1) or not inner
            if is_wrapper and as_label(name) not in self._known | self._groups:
                if splits:  # It stops if another split is asked for.
                    self._chosen(root, splits)
                return self._folder(root / name, inside)._replace(alone=False)
        if inner_splits := self._splits_inside(root, children):
            return inner_splits
        split = self._layout.get("split") or "all"
        if split != "all" and split_of(split) != split_of(root.name):
            log.warning(f"{root} has no {split} split, so all of it is read")
        return Found(
            [
                p
                for name, inside in children.items()
                for p in self._classes(root / name, name, inside)
            ]
        )

    def _classes(self, folder: Path, label: str, files: list[Path]) -> list[tuple[File, str]]:
        """A folder that holds images is a class, with all that is below it."""
        loose, children = _by_child(folder, files)
        if not loose:
            _name_empty(folder, children)
        pairs: list[tuple[File, str]] = [(file, label) for file in loose]
        for name, inside in children.items():
            if loose and as_label(f"{label}/{name}") not in self._known | self._groups:
                pairs += [(file, label) for file in inside]
            else:
                pairs += self._classes(folder / name, f"{label}/{name}", inside)
        return pairs

    def _splits_inside(self, root: Path, children: dict[str, list[Path]]) -> Found | None:
        """Where most classes have their splits inside them, all are read that way."""
        inner = {name: _by_child(root / name, files)[1] for name, files in children.items()}
        split = [name for name, parts in inner.items() if sum(map(bool, map(split_of, parts))) > 1]
        if 2 * len(split) < len(inner) or self._groups & {*split}:
            return None
        splits = {part: x for parts in inner.values() for part in parts if (x := split_of(part))}
        chosen, taken = self._chosen(root, splits)
        pairs = [
            (f, name) for name, parts in inner.items() for x in chosen for f in parts.get(x, ())
        ]
        in_splits = {f for parts in inner.values() for x in splits for f in parts.get(x, ())}
        if strays := [str(f) for files in children.values() for f in files if f not in in_splits]:
            log.warning(f"passed over {some(strays)}, which no split holds")
        return Found([*pairs], split=taken)

    def _splits(self, root: Path, children: dict[str, list[Path]], splits: dict[str, str]) -> Found:
        names, split = self._chosen(root, splits)
        found = [self._folder(root / name, children[name]) for name in names]
        if any(each.alone for each in found):
            raise DynfewError(
                f"{root} seems to hold splits ({some([*splits])}), but they have neither class "
                "folders nor a label file. If they are classes, give each folder by itself"
            )
        if others := [name for name in children if name not in splits]:
            log.warning(f"passed over {some(others)} in {root}, beside the splits")
        return _joined(found, split)

    def _chosen(self, root: Path, splits: dict[str, str]) -> tuple[list[str], str | None]:
        """The names that are of the chosen split, and that."""
        split = chosen_split({*splits.values()}, self._layout.get("split"), self._usual_split, root)
        return [name for name, each in splits.items() if split in (each, "all")], split

    def _are_stray(self, root: Path, loose: list[Path], children: dict[str, list[Path]]) -> bool:
        """Whether images beside folders are strays among classes. If not, all is one class."""
        name = Path(os.path.abspath(root)).name
        if name.strip() and as_label(name) in self._known and not self._known & {*children}:
            return False
        most = 1 if len(children) == 1 else max(2, sum(map(len, children.values())) // 20)
        if self._strict or len(loose) > most:
            raise DynfewError(
                f"{root} holds both {len(loose)} image(s) and the folder(s) {some([*children])}, "
                "so it may be one class or several: move the loose images, or give a label"
            )
        names = some([as_text(file.name) for file in loose])
        log.warning(f"passed over {names} in {root}, which no class folder holds")
        return True

    def _label_file(self, root: Path, files: Sequence[Path]) -> Found | None:
        """The one table in `root` that labels images of this folder."""
        # A folder without images, such as `tables/`, may hold it too.
        beside = [x for x in root.glob("*/") if not is_hidden(x) and not holds_images(x)]
        entries = sorted(x for folder in (root, *beside) for x in folder.iterdir())
        tables = {}
        for path in may_hold_labels(x for x in entries if is_manifest(x) and not is_hidden(x)):
            is_spared = not self._annotations or path.suffix.lower() == ".txt"
            with contextlib.suppress(DynfewError if is_spared else NoLabelFileError):
                tables[str(path)] = self._table(path)
        if not tables:
            return None
        splits = {name: split for name in tables if (split := split_of(Path(name).stem))}
        if len(tables) > max(len(splits), 1):
            raise DynfewError(f"{root} has several label files ({some([*tables])}): give one")
        by_name = len(tables) > 1 or any(not tables[name].split for name in splits)
        names, split = self._chosen(root, splits) if by_name else ([*tables], None)
        found = _joined([tables[name] for name in names], split)
        unlisted = {*map(os.path.abspath, files)} - {os.path.abspath(x) for x, _ in found.pairs}
        notes = [f"left out {len(unlisted)} image(s) that it does not label"] if unlisted else []
        return found._replace(notes=[*found.notes, *notes])


def photos_of_split(root: Path, layout: Layout, usual: str | None) -> Found:
    """A folder's images, without labels: of the split that is asked for or `usual`, or else all."""
    files, split = images_in(root, layout.get("annotations") is False), layout.get("split")
    warn_of_unused(layout, TABLE_FLAGS, f"the folder {root}")
    if usual and not split:
        own = {file: {*filter(None, map(split_of, _folders(file, root)))} for file in files}
        if usual in (splits := set[str]().union(*own.values())) and len(splits) > 1:
            split = usual
            if strays := [str(file) for file in files if not own[file]]:
                log.warning(f"passed over {some(strays)}, which no split holds")
    if split and split != "all":
        wanted = split_of(split)
        if not (files := [x for x in files if wanted in map(split_of, _folders(x, root))]):
            raise DynfewError(f"{root} has no {split} split")
    return Found([(file, "") for file in files], "photos", split=split)


def _joined(parts: list[Found], split: str | None) -> Found:
    first = parts[0] if len(parts) == 1 else parts[0]._replace(label_file=None)
    pairs = [pair for each in parts for pair in each.pairs]
    return first._replace(pairs=pairs, split=split or first.split)


def _folders(file: Path, root: Path) -> tuple[str, ...]:
    return file.parts[len(root.parts) : -1]


def _by_child(folder: Path, files: list[Path]) -> tuple[list[Path], dict[str, list[Path]]]:
    """The files that lie in `folder` itself, and the others by the folder below it."""
    children: dict[str, list[Path]] = {}
    for file in files:
        children.setdefault(next(iter(_folders(file, folder)), ""), []).append(file)
    return children.pop("", []), children


def _name_empty(folder: Path, children: Collection[str]) -> None:
    entries = (each for each in sorted(folder.iterdir()) if each.name not in children)
    empty = [
        as_text(each.name)
        for each in entries
        if (each.is_dir() or not each.exists())
        and not is_hidden(each)
        and each.name.lower() not in NO_CLASS
        and not is_mask_folder(each)
    ]
    if empty:
        log.warning(f"left out {some(empty, 50)} in {folder}: no images that dynfew can read")
