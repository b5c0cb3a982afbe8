"""TFRecord files, in TFDS's layout or that of TF-Slim and the Object Detection API.

Their images are copied to the cache, so that a set need not fit in memory.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dynfew.base import disk
from dynfew.errors import some
from dynfew.images.reading import digest
from dynfew.sources.label_files.annotations import Annotation, split_in
from dynfew.sources.label_files.peeking import RECORDS, text_of
from dynfew.sources.layout import Layout

NAME, FLAGS = "TFRecord", ("label_column", "path_column")

_IMAGES = "image/encoded", "image"
_LABELS = "image/class/text", "image/class/label", "label"
_OBJECTS = "image/object/class/text", "image/object/class/label"
_CORNERS = [f"image/object/bbox/{name}" for name in ("xmin", "ymin", "xmax", "ymax")]


def own_files(files: Sequence[Path]) -> list[Path]:
    return [file for file in files if RECORDS.search(file.name)]


def read(own: Sequence[Path], root: Path, layout: Layout) -> list[Annotation]:
    given, found, keys = layout.get("label_column"), list[Annotation](), set[str]()
    images = [column] if (column := layout.get("path_column")) else _IMAGES
    for file in own:
        split = split_in([*file.parent.relative_to(root).parts, file.name])
        listed = file.with_name(f"{given or 'label'}.labels.txt")  # TFDS's names for the numbers
        names = dict(enumerate(text_of(listed).splitlines())) if listed.exists() else {}
        for record in _records(file):
            keys |= record.keys()
            if not (contents := _values(record, images)):
                raise _lacking("path", images[0], keys)
            image = _unpacked(contents[0])
            photo = Annotation(image.parent, image.name, "", split=split)
            labels = _values(record, [given] if given else _LABELS)
            if len(labels) > 1:
                raise ValueError(f"a record of {file.name} has several classes")
            boxes: list[Any] = [None] * len(labels)
            if not (given or labels):
                labels = [*next(filter(None, map(record.get, _OBJECTS)), [])]
                boxes = [*zip(*(record.get(name, ()) for name in _CORNERS), strict=True)]
            for label, box in [*zip(labels, boxes, strict=True)] or [(-1, None)]:
                text = label.decode() if isinstance(label, bytes) else names.get(label, str(label))
                left_out = "without a label" if label in (-1, b"") else None  # -1 is TFDS's
                found.append(photo._replace(label=text, box=box, left_out=left_out))
    if all(each.left_out for each in found):
        raise _lacking("label", given or _LABELS[-1], keys)
    return found


def _records(file: Path) -> Iterator[dict[str, Any]]:
    """Each feature's values, by its key."""
    from google.protobuf.message import DecodeError

    from dynfew.base.runtime import tf

    compression = "GZIP" if file.suffix == ".gz" else ""
    try:
        for data in tf.data.TFRecordDataset(str(file.absolute()), compression).as_numpy_iterator():
            features = tf.train.Example.FromString(data).features.feature.items()
            yield {
                key: getattr(x, x.WhichOneof("kind") or "bytes_list").value for key, x in features
            }
    except (tf.errors.OpError, DecodeError) as error:
        raise ValueError(
            f"{file.name} is damaged, is compressed without `.gz`, or holds no tf.train.Example"
        ) from error


def _values(record: dict[str, Any], keys: Sequence[str]) -> list[Any]:
    """Under the first of these keys that has any."""
    return next(filter(None, ([x for x in record.get(key, ()) if x != b""] for key in keys)), [])


def _lacking(role: str, key: str, keys: set[str]) -> ValueError:
    choices = some(sorted(keys), 20)
    return ValueError(f"its records lack `{key}`: give --{role}_column among {choices}")


def _unpacked(image: bytes) -> Path:
    if not (path := disk.cache_dir() / "datasets/records" / digest(image)).exists():
        with disk.replacing(path, durable=False) as file:
            file.write(image)
    return path
