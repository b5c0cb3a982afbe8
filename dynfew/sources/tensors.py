"""Images in memory: arrays, tensors and a `tf.data.Dataset`, with their labels or without.

They are known by their methods, so that TensorFlow is not imported here.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image

from dynfew.errors import DynfewError, log
from dynfew.images import reading
from dynfew.images.reading import ImageLike
from dynfew.sources.found import describe_classes
from dynfew.sources.labels import as_label, folder_names

_ENDLESS = -1  # tf.data.INFINITE_CARDINALITY


class TensorDataset(Protocol):
    def as_numpy_iterator(self) -> Iterator[Any]: ...


InMemory = TensorDataset | tuple[Any, Any]  # The second is (images, labels).


def is_tensors(given: object) -> bool:
    return hasattr(given, "numpy") or hasattr(given, "as_numpy_iterator")


def has_labels(given: Any) -> bool:
    """Whether it is a dataset of pairs, or a pair of which the first is several images."""
    if hasattr(given, "as_numpy_iterator"):
        return _parts(given.element_spec)[1] is not None
    if not (isinstance(given, tuple) and len(given) == 2):
        return False
    images, labels = given
    is_batch = isinstance(images, list | tuple) or len(getattr(images, "shape", ())) > 2
    return is_batch and (
        isinstance(labels, list | tuple) or 0 < len(getattr(labels, "shape", ())) < 3
    )


def images_of(given: Any) -> list[ImageLike]:
    """Of a tensor or a dataset, without any labels."""
    batches = _batches(given) if hasattr(given, "as_numpy_iterator") else [(_batch(given), None)]
    return _scaled(image for images, _ in batches for image in images)


def labelled(given: Any) -> list[tuple[ImageLike, str]]:
    """A label is text, a number or a one-hot row. Keras's `class_names` name the numbers."""
    if not has_labels(given):
        raise DynfewError("data must be a path, (images, labels), or a dataset of (image, label)")
    batches = [given] if isinstance(given, tuple) else _batches(given)
    labels: list[str] = []

    def images() -> Iterator[Any]:
        for some, theirs in batches:
            if len(some) != len(theirs):
                raise DynfewError(f"there are {len(some)} images, and {len(theirs)} labels")
            labels.extend(_label(each, getattr(given, "class_names", None)) for each in theirs)
            yield from map(_single, some)

    if not (pairs := [*zip(_scaled(images()), labels, strict=True)]):
        raise DynfewError("there are no images")
    log.info(f"read {len(pairs)} image(s) from memory; {describe_classes(labels)}")
    return pairs


def classes(given: InMemory) -> dict[str, list[bytes]]:
    """Encoded, and in an order of their own: a run must resume though its dataset is shuffled."""
    found: dict[str, list[bytes]] = {}
    for position, (image, label) in enumerate(labelled(given)):
        try:
            found.setdefault(label, []).append(reading.encoded(image))
        except reading.UnreadableImageError as error:
            raise DynfewError(f"cannot read image {position}: {error}") from error
    return {label: sorted(found[label], key=reading.digest) for label in sorted(found)}


@contextlib.contextmanager
def as_folders(given: InMemory) -> Iterator[Path]:
    """Class folders that last for the block."""
    found = classes(given)
    with tempfile.TemporaryDirectory(prefix="dynfew-") as root:
        for label, name in folder_names(found).items():
            Path(root, name).mkdir(parents=True)
            for number, data in enumerate(found[label]):
                Path(root, name, str(number)).write_bytes(data)
        yield Path(root)


def _parts(element: Any) -> tuple[Any, Any]:
    """The image and the label of a dataset's element, which in TFDS is a dictionary."""
    if isinstance(element, Mapping):
        if "image" not in element:
            raise DynfewError(f"a dataset must give (image, label), not {', '.join(element)}")
        return element["image"], element.get("label")
    image, label, *_ = (*element, None) if isinstance(element, tuple) else (element, None)
    return image, label


def _batches(dataset: Any) -> Iterator[tuple[Sequence[Any], Any]]:
    if dataset.cardinality() == _ENDLESS:
        raise DynfewError("this dataset never ends: give it without `repeat`")
    for images, labels in map(_parts, dataset.as_numpy_iterator()):
        # [B, H, W] of grey images has as many axes as one image in colour.
        is_grey = np.ndim(images) == 3 and images.shape[2] > 4
        is_batch = is_grey or np.ndim(images) in (1, 4)
        yield ([*map(_single, images)], labels) if is_batch else ([_single(images)], [labels])


def _batch(tensor: Any) -> list[Any]:
    array = tensor.numpy()
    return [*map(_single, array if np.ndim(array) in (1, 4) else [array])]


def _single(image: Any) -> Any:
    """A string tensor holds a file's contents, or its path."""
    image = image.numpy() if hasattr(image, "numpy") else image
    if isinstance(image, bytes) and len(image) < 4096 and os.path.isfile(image):
        return os.fsdecode(image)
    if not isinstance(image, str | os.PathLike | bytes | Image.Image | np.ndarray):
        raise DynfewError(f"an image cannot be a {type(image).__name__}")
    return image


def _scaled(images: Iterable[Any]) -> list[ImageLike]:
    """Keras gives floats up to 255, and `tf.image` up to 1. The brightest image shows which."""
    found, dark, is_to_255 = list[ImageLike](), list[int](), False
    for image in images:
        is_float = isinstance(image, np.ndarray) and image.dtype.kind == "f" and image.size
        if is_float and image.min() >= 0 and image.max() < 255.5:
            is_bright = image.max() > 1.001  # Resizing may overshoot by a rounding error.
            is_to_255 |= is_bright
            dark += [] if is_bright else [len(found)]
            image = (image * (1 if is_bright else 255)).round().astype(np.uint8)
        found.append(image)
    for index in dark if is_to_255 else ():
        found[index] = np.asarray(found[index]) // 128
    return found


def _label(label: Any, names: Sequence[str] | None) -> str:
    values = np.ravel(label).tolist()
    if len(values) > 1 and values.count(1) == 1 and values.count(0) == len(values) - 1:
        values = [values.index(1)]
    value = values[0] if len(values) == 1 else None
    if isinstance(value, str | bytes):
        return as_label(
            value if isinstance(value, str) else value.decode(errors="backslashreplace")
        )
    if not (isinstance(value, int | float) and value % 1 == 0):
        raise DynfewError(f"a label must be text, a whole number or a one-hot row, not {label}")
    return as_label(names[int(value)]) if names else str(int(value))
