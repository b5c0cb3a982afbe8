"""Opens whatever a caller gives as images into a list of single ones."""

import dataclasses
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dynfew.errors import DynfewError
from dynfew.features import Features
from dynfew.images.reading import Box, ImageLike, Region
from dynfew.sources import tensors
from dynfew.sources.folders import Reader, photos_of_split, require_readable_kind
from dynfew.sources.found import Found
from dynfew.sources.label_files.columns import is_manifest, read_manifest
from dynfew.sources.label_files.peeking import RECORDS
from dynfew.sources.label_files.tools import read_export
from dynfew.sources.labels import as_text, spellings
from dynfew.sources.layout import Layout, warn_of_unused

Images = ImageLike | Iterable[ImageLike] | tensors.TensorDataset


@dataclasses.dataclass
class LabelledImage:
    """An image that is given for a class. Reading it gives it a `digest` or an `error`."""

    label: str
    content: ImageLike
    position: int
    listed_in: str | None = None
    digest: str = ""
    error: str | None = None
    role: str | None = None  # of its class, if the source says
    origin: tuple[str | None, Box | None] | None = None  # its path and box, if not the content's
    # Another gallery's example comes with these.
    features: Features | None = None
    picture: bytes = b""

    @property
    def path(self) -> str | None:
        if self.origin:
            return self.origin[0]
        return os.path.abspath(path) if (path := path_of(self.content)) else None

    @property
    def box(self) -> Box | None:
        if self.origin:
            return self.origin[1]
        return self.content.box if isinstance(self.content, Region) else None

    @property
    def name(self) -> str:
        name = self.path or path_of(self.content) or f"image {self.position}"
        return f"{name} {self.box}" if self.box else name


@dataclasses.dataclass(frozen=True)
class Source:
    """One folder, label file or image. It has a `label` if it speaks for that class alone."""

    path: Path | None
    label: str | None
    images: list[LabelledImage]
    is_list: bool = False  # Label files say which images it has, and not its folders.


def path_of(image: ImageLike) -> str | None:
    """As it was given, if it is a file."""
    return as_text(image) if isinstance(image, str | os.PathLike) else None


def unlabelled(images: Images, layout: Layout) -> list[ImageLike]:
    """Each single image, with folders and label files opened."""
    warn_of_unused(layout, ["good_folder"], "photos without labels")
    found: list[ImageLike] = []
    for source in one_by_one(images):
        opened = _opened(source, layout)
        found += [file for file, _ in opened.pairs] if opened else [source]
    return found


def _opened(source: ImageLike, layout: Layout, usual_split: str | None = None) -> Found | None:
    """A folder's or a label file's images, whatever their labels. None for a single image."""
    if not isinstance(source, str | os.PathLike) or isinstance(source, Region):
        return None
    if (path := Path(source)).is_dir():
        return photos_of_split(path, layout, usual_split)
    if _is_listing(path) and (export := read_export(path, layout, usual_split or "test")):
        return export
    if is_manifest(path):
        return read_manifest(path, layout, labelled=False)
    require_readable_kind(path)
    return None


def labelled(
    images: Images, label: str | None, layout: Layout, known: Collection[str], strict: bool
) -> list[Source]:
    """The images under `label`, or else under the labels that their folders or file give them."""
    sources, count, reader = [], 0, Reader(layout, "train", known, strict)
    for given in one_by_one(images):
        path = Path(os.path.abspath(given)) if isinstance(given, str | os.PathLike) else None
        pairs: Sequence[tuple[ImageLike, str]]
        if label is not None:
            pairs, alone, is_list = [(given, label)], True, path is not None and _is_listing(path)
            if path and (opened := _opened(given, layout, "train")):
                pairs = own = [(file, label) for file, _ in opened.pairs]
                opened._replace(pairs=own).announce(path)
        elif path is None:
            raise DynfewError("images that are not in a class folder need a label")
        else:
            found = reader.read(path)
            pairs, alone, is_list = found.pairs, found.alone, bool(found.label_file)
            path = found.label_file or path
        listed_in = as_text(path) if path and is_list else None
        entries = [LabelledImage(name, x, n, listed_in) for n, (x, name) in enumerate(pairs, count)]
        if entries:
            sources.append(Source(path, entries[0].label if alone else None, entries, is_list))
        count += len(entries)
    return spelt_alike(sources, known, layout)


def in_memory(given: object) -> Source:
    """From a dataset of (image, label), or a pair of images and labels."""
    pairs = enumerate(tensors.labelled(given))
    return Source(None, None, [LabelledImage(label, x, position) for position, (x, label) in pairs])


def spelt_alike(sources: Sequence[Source], known: Collection[str], layout: Layout) -> list[Source]:
    """With one spelling for each label, which is the `known` one if there is any."""
    everything = [x for source in sources for x in source.images if x.role != "strangers"]
    labels = spellings({x.label for x in everything}, known, layout.get("keep_spellings", False))
    for image in everything:
        image.label = labels[image.label]
    return [dataclasses.replace(x, label=x.label and labels[x.label]) for x in sources]


def with_apart(sources: Sequence[Source], apart: Sequence[Source]) -> list[Source]:
    """Joins them. A file in both counts as `apart`, whose folder may lie among the others."""
    taken = {image.path for source in apart for image in source.images if image.path}
    rest = [
        dataclasses.replace(s, images=[x for x in s.images if x.box or x.path not in taken])
        for s in sources
    ]
    return [source for source in (*rest, *apart) if source.images]


def _is_listing(path: Path) -> bool:
    is_of_a_tool = path.suffix.lower() in (".json", ".xml", ".yaml", ".yml")
    return is_manifest(path) or is_of_a_tool or bool(RECORDS.search(path.name))


def one_by_one(images: Images) -> list[ImageLike]:
    """Each thing that was given. Folders and label files stay closed."""
    sources: list[Any] = [images]
    if isinstance(images, np.ndarray):
        sources = list(images) if images.ndim == 4 else sources
    elif isinstance(images, Iterable) and not (
        isinstance(images, str | bytes) or tensors.is_tensors(images)
    ):
        sources = list(images)
    sources = [y for x in sources for y in (tensors.images_of(x) if tensors.is_tensors(x) else [x])]
    for source in sources:
        if not isinstance(source, str | os.PathLike | bytes | Image.Image | np.ndarray):
            raise DynfewError(
                f"an image is a path, bytes, an array or a PIL image, not {type(source).__name__}"
            )
        if isinstance(source, str) and not source:  # As a path, it would be the current folder.
            raise DynfewError("a path is empty, as when a script's variable is not set")
        if isinstance(source, np.ndarray) and source.dtype.kind == "f" and source.ndim < 3:
            raise DynfewError(
                f"an array of {source.shape} floats may be embeddings, and a gallery takes images: "
                "use dynfew.FewShotClassifier or, for a grey image, add a channel axis"
            )
    return sources
