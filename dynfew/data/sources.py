"""Opens whatever a caller gives as images into a list of single ones."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from dynfew.data.folders import as_label, as_text, images_in, is_manifest, read_classes
from dynfew.data.images import ImageLike
from dynfew.data.manifest import read_manifest
from dynfew.errors import DynfewError

Images = ImageLike | Iterable[ImageLike]


@dataclasses.dataclass
class Offer:
    """An image that is offered for a class. Reading it gives it a `digest` or an `error`."""

    label: str
    image: ImageLike
    position: int
    listed_in: str | None = None
    digest: str = ""
    error: str | None = None

    @property
    def path(self) -> str | None:
        is_file = isinstance(self.image, str | os.PathLike)
        return as_text(os.path.abspath(str(self.image))) if is_file else None

    @property
    def name(self) -> str:
        return self.path or f"image {self.position}"


@dataclasses.dataclass(frozen=True)
class Source:
    """One folder, label file or image. It has a `label` if it speaks for that class alone."""

    path: Path | None
    label: str | None
    offers: list[Offer]

    @property
    def is_list(self) -> bool:
        return self.path is not None and is_manifest(self.path)


def path_of(image: ImageLike) -> str | None:
    """As it was given, if it is a file."""
    return as_text(image) if isinstance(image, str | os.PathLike) else None


def unlabelled(images: Images) -> list[ImageLike]:
    """Each single image, with folders and CSV files opened."""
    found: list[ImageLike] = []
    for source in _given(images):
        if not isinstance(source, str | os.PathLike):
            found.append(source)
        elif is_manifest(Path(source)):
            found += [path for path, _ in read_manifest(Path(source))]
        else:
            found += images_in(Path(source)) if os.path.isdir(source) else [source]
    return found


def labelled(images: Images, label: str | None, strict: bool) -> list[Source]:
    """The images under `label`, or else under the labels that their folders or CSV give them."""
    sources, count = [], 0
    for given in _given(images):
        path = Path(os.path.abspath(given)) if isinstance(given, str | os.PathLike) else None
        pairs: list[tuple[str, ImageLike]]
        if label is not None:
            only: str | None = as_label(label)
            pairs = [(as_label(label), image) for image in unlabelled([given])]
        elif path is None:
            raise DynfewError("images that are not in a class folder need a label")
        else:
            classes = read_classes(path, strict=strict)
            pairs = [(name, file) for name, files in classes.items() for file in files]
            is_flat = all(files[0].parent == path for files in classes.values())
            only = pairs[0][0] if is_flat else None
        listed_in = as_text(path) if path and is_manifest(path) else None
        offers = [Offer(*pair, number, listed_in) for number, pair in enumerate(pairs, count)]
        sources.append(Source(path, only, offers))
        count += len(offers)
    return sources


def _given(images: Images) -> list[ImageLike]:
    if isinstance(images, np.ndarray):
        return list(images) if images.ndim == 4 else [images]
    sources: list[ImageLike] = (
        [images] if isinstance(images, str | os.PathLike | bytes | Image.Image) else list(images)
    )
    for source in sources:
        if not isinstance(source, str | os.PathLike | bytes | Image.Image | np.ndarray):
            raise DynfewError(
                f"an image is a path, bytes, an array or a PIL image, not {type(source).__name__}"
            )
    return sources
