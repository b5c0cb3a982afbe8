"""Sets that are not published as image files become class folders in the cache, once."""

import collections
import gzip
import json
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np

from dynfew.base import disk
from dynfew.errors import DynfewError, log
from dynfew.images import reading
from dynfew.sources.folders import ImageSet

Labelled = Iterator[tuple[str, reading.ImageLike]]

# A Visual Genome object is kept if each side has this many pixels, and a synset if it has this
# many objects.
_LEAST_SIDE = 32
_LEAST_OBJECTS = 6


def unpacked(sources: Iterable[Path], items: Labelled) -> ImageSet:
    """`items` is read only if no earlier call has unpacked the same `sources`."""
    key = [(str(p.resolve()), p.stat().st_size, p.stat().st_mtime_ns) for p in sources]
    folder = disk.cache_dir() / "datasets" / reading.digest(json.dumps(key).encode())
    if not folder.exists():
        log.info(f"unpacking the data set into {folder}")
        partial = folder.with_name(f".partial-{uuid.uuid4().hex}")
        partial.mkdir(parents=True)
        try:
            for index, (label, image) in enumerate(items):
                # Quoted, so that no label can name a path.
                class_folder = partial / f"_{quote(label, safe='')}"
                class_folder.mkdir(exist_ok=True)
                (class_folder / f"{index:08}").write_bytes(reading.encoded(image))
            if not folder.exists():
                partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return {unquote(each.name[1:]): [*sorted(each.iterdir())] for each in folder.iterdir()}


def mnist_idx(image_files: list[Path]) -> Labelled:
    """LeCun's IDX files, compressed or not."""

    def read(path: Path, header: int) -> np.ndarray:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        return np.frombuffer(data, np.uint8, offset=header)

    for path in image_files:
        labels = read(
            path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1")), 8
        )
        yield from zip(map(str, labels), read(path, 16).reshape(-1, 28, 28), strict=True)


def cifar_binary(files: list[Path]) -> Labelled:
    """The binary version of CIFAR-100. The Python version is pickled, and so is never read."""
    names = files[0].with_name("fine_label_names.txt").read_text().split()
    for path in files:
        for record in np.fromfile(path, np.uint8).reshape(-1, 2 + 3 * 32 * 32):
            yield names[record[1]], record[2:].reshape(3, 32, 32).transpose(1, 2, 0)


def visual_genome_crops(files: list[Path]) -> Labelled:
    """Each object of objects.json, cut from its photo and labelled by its first synset."""
    photos = {path.stem: path for path in files[0].parent.glob("*/*.jpg")}
    try:
        records = [
            (
                str(record["image_id"]),
                [
                    (o["synsets"][0], (o["x"], o["y"], o["x"] + o["w"], o["y"] + o["h"]))
                    for o in record["objects"]
                    if o["synsets"] and min(o["w"], o["h"]) >= _LEAST_SIDE
                ],
            )
            for record in json.loads(files[0].read_bytes())
            if str(record["image_id"]) in photos
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise DynfewError(f"{files[0]} is not Visual Genome's objects.json ({error!r})") from error
    sizes = collections.Counter(synset for _, objects in records for synset, _ in objects)
    for name, objects in records:
        try:
            photo = reading.decode(reading.encoded(photos[name]))
        except reading.UnreadableImageError as error:
            log.warning(f"skipped {photos[name]}: {error}")
            continue
        for synset, box in objects:
            if sizes[synset] >= _LEAST_OBJECTS:
                yield synset, reading.jpeg(photo.crop(box), quality=95)
