"""Sources that a gallery gave: another gallery's file, and the table of an export."""

import collections
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from dynfew.errors import DynfewError, log
from dynfew.gallery.contents import stored_model
from dynfew.gallery.features import best_source
from dynfew.gallery.store.records import KIND_OF_ROLE, STRANGERS, UNLABELLED
from dynfew.gallery.store.tables import transaction
from dynfew.images.reading import Box, Region
from dynfew.model.model import Model
from dynfew.sources.inputs import LabelledImage, Source
from dynfew.sources.label_files.exported import exported_rows, is_exported
from dynfew.sources.labels import as_text
from dynfew.sources.layout import COLUMN_FLAGS, TABLE_FLAGS, Layout, warn_of_unused

_ROLES = "", "ordinary", "strangers", "good", "defect"
_SQLITE = b"SQLite format 3\0"


class Merged(NamedTuple):
    source: Source
    descriptions: dict[str, str]
    model: Model | None  # that made the features which the source's images bring
    kinds: set[str]  # that the roles of its classes belong to
    rotation: bool = False


def is_from_a_gallery(given: object) -> bool:
    if isinstance(given, Region) or not (
        isinstance(given, str | os.PathLike) and os.path.isfile(given)
    ):
        return False
    with open(given, "rb") as file:
        return file.read(len(_SQLITE)) == _SQLITE or is_exported(Path(given))


def read(path: Path, layout: Layout, enrolled: Mapping[str, Box | None]) -> Merged:
    """`enrolled` has the boxes of the gallery that takes it in, by digest."""
    path = Path(os.path.abspath(path))
    is_table = is_exported(path)
    warn_of_unused(layout, ["split", *(COLUMN_FLAGS if is_table else TABLE_FLAGS)], path)
    return _table(path, layout, enrolled) if is_table else _gallery(path)


def _gallery(path: Path) -> Merged:
    with transaction(path) as store:
        model, roles, images = stored_model(store), store.roles(), []
        patches, examples = store.embedded(model.fingerprint), store.all_examples()
        for position, example in enumerate(x for x in examples if x.label != UNLABELLED):
            picture = store.embeddable_picture(example.id)
            image = LabelledImage(example.label, best_source(example, picture, {}), position)
            image.digest, image.role = example.digest, roles[example.label]
            image.origin = example.path, example.box
            if picture and patches.get(example.id):
                image.features = store.features([example.id], model.fingerprint).take(0)
                image.picture = picture
            elif not image.content:
                image.error = f"{path.name} has only a thumbnail of it, and its photo is gone"
            images.append(image)
        if len(images) < len(examples):
            log.info(f"the unlabelled pile of {path.name} is not merged")
        source = Source(path, None, images, is_list=True)
        kinds = {store.get("kind")} if store.counts() else set()
        return Merged(source, store.descriptions(), model, kinds, bool(store.get("rotation")))


def _table(path: Path, layout: Layout, enrolled: Mapping[str, Box | None]) -> Merged:
    """A row whose digest is enrolled needs no photo, and so also serves to relabel with `sync`."""
    descriptions = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
    images, root = [], Path(layout.get("image_root") or path.parent)
    kinds = set[str]()
    for each in exported_rows(path):
        line, row, box = each
        label = STRANGERS if row["role"] == "strangers" else row["label"]
        if row["role"] not in _ROLES:
            raise DynfewError(f"{path}: the role on line {line} is none of {', '.join(_ROLES[1:])}")
        if not label:
            raise DynfewError(f"{path}: line {line} has no label")
        kinds |= {KIND_OF_ROLE[row["role"]]} if row["role"] in KIND_OF_ROLE else set()
        descriptions[label][row["description"]] += 1
        if not (row["path"] or row["digest"]):
            continue
        file = Path(os.path.normpath(root.resolve() / row["path"]))
        content = Region(file, box) if box and row["role"] != "defect" else file
        image = LabelledImage(label, content, line, role=row["role"])
        image.origin = as_text(file) if row["path"] else None, box
        if row["digest"] in enrolled:
            if each.contradicts(enrolled[row["digest"]]):
                raise DynfewError(
                    f"{path}: the box on line {line} is not its example's. To enrol the new box, "
                    "empty that row's digest, and `remove` the old example"
                )
            image.digest, image.origin = row["digest"], (None, None)
        elif not row["path"]:
            image.error = "it came from no file: merge the gallery itself, or its folders"
        images.append(image)
    # A row that was moved to another class still has the description of its old one.
    own = {label: texts.most_common(1)[0][0] for label, texts in descriptions.items()}
    described = {label: text for label, text in own.items() if text}
    return Merged(Source(path, None, images, is_list=True), described, None, kinds)
