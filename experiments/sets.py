"""The twelve image sets of the benchmark, and their features before any projection."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dynfew.backbones.networks.base import pooled
from dynfew.backbones.runners.conversion import for_8_bits, to_litert
from dynfew.backbones.runners.interpreters import Interpreters
from dynfew.backbones.runners.lite import suits_8_bits
from dynfew.backbones.spec import BackboneSpec
from dynfew.backbones.weights.registry import load_backbone
from dynfew.base.arrays import ranks
from dynfew.base.progress import progress
from dynfew.base.runtime import tf
from dynfew.base.storage import Arrays
from dynfew.base.streams import chunks
from dynfew.features import Features
from dynfew.images import reading
from dynfew.images.miniature import miniature
from dynfew.model.opening import open_model
from dynfew.settings import DEFAULT_BACKBONE
from dynfew.sources.folders import ImageSet, read_classes
from dynfew.training.evaluation.episodes import Episode, unequal_episodes
from dynfew.training.examples import Examples
from dynfew.training.pixels import load_pixels
from experiments import common

# name: (folder, most classes, most images of each)
HARD = {
    "blood": ("blood", 8, 30),
    "handsigns": ("handsigns", 10, 30),
    "logos": ("logos", 27, 24),
    "plankton": ("plankton", 30, 20),
    "satellite": ("satellite", 7, 30),
    "seedlings": ("seedlings", 12, 30),
    "steel": ("steel", 6, 30),
}
CLASSIC = {
    "CUB": ("cub200", 14, 20),
    "Caltech-101": ("caltech101", 14, 20),
    "CIFAR-100": ("cifar100-sample", 14, 20),
    "miniImageNet": ("miniimagenet-sample", 14, 20),
    "Omniglot": ("omniglot/images_evaluation", 14, 20),
}
ALL = HARD | CLASSIC


def others(without: str | None) -> list[str]:
    return [name for name in ALL if name != without]


def images(name: str) -> ImageSet:
    """Classes at even steps through the set, and the first images of each."""
    folder, most, each = ALL[name]
    classes = [*read_classes(common.data_root() / folder).items()]
    picks = np.linspace(0, len(classes) - 1, min(most, len(classes))).astype(int)
    return {classes[index][0]: classes[index][1][:each] for index in picks}


@functools.cache
def raw(backbone: str, name: str) -> Examples:
    """With `patches` [N, 49, C] as float16. They are kept under --runs."""
    classes = images(name)
    found = _kept(backbone, name, lambda: embed(backbone, classes)._asdict())
    small = _kept("miniatures", name, lambda: {"all": miniature(load_pixels(classes, 224).rows)})
    counts = np.array([*map(len, classes.values())])
    tables = found["vector"], found["patches"], small["all"]
    return Examples([*classes], np.cumsum(counts) - counts, counts, *tables)


def name_vectors(name: str) -> np.ndarray:
    """[C, d], of the set's folder names as they are."""
    model = open_model(None, DEFAULT_BACKBONE)
    return _kept("names", name, lambda: {"all": model.text_vectors([*images(name)])})["all"]


def cropped(backbone: str, name: str) -> tuple[np.ndarray, Features]:
    """The rows of each class's first two images, and those images less 4% of width and height."""

    def make() -> Arrays:
        files = [file for paths in images(name).values() for file in paths[:2]]
        with tempfile.TemporaryDirectory() as folder:
            crops = [Path(folder, f"{index}.png") for index in range(len(files))]
            for file, crop in zip(files, crops, strict=True):
                image = reading.decode(reading.encoded(file))
                box = np.multiply(image.size * 2, [0.02, 0.02, 0.98, 0.98]).tolist()
                image.resize(image.size, box=box).save(crop)
            return embed(backbone, {"cropped": [*crops]})._asdict()

    rows = np.flatnonzero(ranks(raw(backbone, name).owners()) < 2)
    return rows, Features(**_kept(backbone, f"{name}-cropped", make))


def _kept(folder: str, name: str, make: Callable[[], Arrays]) -> Arrays:
    if not (path := Path(common.RUNS.value, "features", folder, f"{name}.npz")).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, allow_pickle=False, **make())
    with np.load(path) as found:
        return dict(found)


def embed(backbone: str, classes: ImageSet) -> Features:
    spec, run = _runner(backbone)
    pixels = load_pixels(classes, spec.image_size, spec.resample).rows
    batches = chunks(progress(pixels, "embedding", len(pixels)), 8)
    found = Features.concatenate([run(np.array(batch)) for batch in batches])
    return found._replace(patches=found.patches.astype(np.float16))


@functools.cache
def _runner(name: str) -> tuple[BackboneSpec, Callable[[np.ndarray], Features]]:
    """In 8 bits wherever a gallery would be, but with patches that are not yet projected."""
    backbone = load_backbone(name)
    size, in_8_bits = backbone.spec.image_size, suits_8_bits(backbone.spec)
    network = for_8_bits(backbone) if in_8_bits else backbone
    turn = network.get_weights().get("weights/rotation")

    def features(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        last, local = network.maps(pixels, False)
        patches = pooled(tf.reshape(local, [-1, local.shape[1] ** 2, local.shape[3]]))
        if turn is not None:
            patches = tf.matmul(patches, turn.T)
        return {"vector": tf.reduce_mean(last, [1, 2]), "patches": patches}

    return backbone.spec, Interpreters(to_litert(features, network.variables, size, in_8_bits))


def projected(features: Features, centre: np.ndarray, projection: np.ndarray) -> Features:
    """As a gallery would store them."""
    patches = (features.patches.reshape(-1, len(centre)) - centre) @ projection
    return features._replace(patches=patches.reshape(*features.patches.shape[:2], -1)).compact()


def episodes(
    table: Examples, ways: int, most: int, count: int, seed: int, strangers: int = 0
) -> list[Episode]:
    """Up to `ways` classes of 1 to `most` examples, with 10 queries each."""
    usable = table.select(np.flatnonzero(table.counts >= 12))
    classes = len(usable.counts) * 2 // 3 if strangers else len(usable.counts)
    shots = range(1, most + 1)
    return [*unequal_episodes(usable, min(ways, classes), shots, 10, count, seed, strangers)]


def members_only(table: Examples, most: int) -> list[Episode]:
    """The benchmark's episodes of 1 to `most` examples a class."""
    return (
        episodes(table, 14, 1, 40, seed=1) if most == 1 else episodes(table, 14, most, 20, seed=0)
    )


def with_strangers(table: Examples, most: int) -> list[Episode]:
    """The benchmark's episodes in which a third of the classes are left out, and give strangers."""
    return episodes(table, 14, most, 40, seed=2, strangers=60)


def plentiful(table: Examples, count: int) -> list[Episode]:
    """Like `with_strangers`, but with 24 examples a class, or as many as leave 6 queries."""
    shots = min(24, table.counts.max() - 6)
    usable = table.select(np.flatnonzero(table.counts >= shots + 6))
    return [
        *unequal_episodes(usable, min(14, len(usable.counts) * 2 // 3), [shots], 6, count, 3, 60)
    ]


def lopsided(episode: Episode) -> Episode:
    """With one example left of each class but the largest."""
    kept = (ranks(episode.owners) == 0) | (episode.owners == np.bincount(episode.owners).argmax())
    return dataclasses.replace(episode, support=episode.support[kept], owners=episode.owners[kept])
