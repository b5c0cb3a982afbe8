"""Opens whatever a caller gives as images into a list of single ones."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from dynfew.data.folders import as_label, images_in, is_manifest, read_classes
from dynfew.data.images import ImageLike
from dynfew.data.manifest import read_manifest
from dynfew.errors import DynfewError

Images = ImageLike | Iterable[ImageLike]


def unlabelled(images: Images) -> list[ImageLike]:
    """Each single image, with folders and CSV files opened."""
    found: list[ImageLike] = []
    for source in _sources(images):
        if not isinstance(source, str | os.PathLike):
            found.append(source)
        elif is_manifest(Path(source)):
            found += [path for path, _ in read_manifest(Path(source))]
        else:
            found += images_in(Path(source)) if os.path.isdir(source) else [source]
    return found


def _sources(images: Images) -> list[ImageLike]:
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


def labelled(
    images: Images, label: str | None, strict: bool
) -> tuple[list[tuple[str, ImageLike]], bool]:
    """(label, image) pairs, and whether they describe a whole gallery or only single classes."""
    sources = _sources(images)
    if label is not None:
        return [(as_label(label), image) for image in unlabelled(sources)], False
    pairs: list[tuple[str, ImageLike]] = []
    whole = False
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            raise DynfewError("images that are not in a class folder need a label")
        classes = read_classes(Path(source), strict=strict)
        whole |= is_manifest(Path(source)) or any(
            files[0].parent != Path(source) for files in classes.values()
        )
        pairs += [(name, path) for name, paths in classes.items() for path in paths]
    return pairs, whole
