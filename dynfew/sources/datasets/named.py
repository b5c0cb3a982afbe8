"""Named data sets with class-disjoint splits, from TFDS or from a local copy."""

import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from dynfew.errors import DynfewError, log
from dynfew.sources.datasets import splits, unpacking
from dynfew.sources.datasets.tfds import read_tfds
from dynfew.sources.folders import ImageSet
from dynfew.sources.walking import images_in


@dataclasses.dataclass(frozen=True)
class _Recipe:
    # In a local copy, the label is this pattern's group in an image's path.
    pattern: str
    most_classes: int
    split: Callable[[Sequence[str]], list[str]] = splits.alternating
    tfds: str | None = None
    rename: Callable[[str], str] = str  # from TFDS's label to the published one
    # The published files, where those are not images, and their reader.
    packed: tuple[str, Callable[[list[Path]], unpacking.Labelled]] | None = None


def _omniglot_label(name: str) -> str:
    alphabet, _, number = name.rpartition("_")
    return f"{alphabet}/character{int(number) + 1:02}"


def _caltech_label(name: str) -> str:
    return name.capitalize() if name in ("faces", "faces_easy", "leopards", "motorbikes") else name


_FOLDER = r"([^/]+)/[^/]+$"
_NUMBERED = r"(?<!segmentations)/(\d{3}\.[^/]+)/[^/]+$"
_RECIPES = {
    "omniglot": _Recipe(
        r"([^/]+/character\d\d)/[^/]+$", 1623, splits.omniglot, "omniglot", _omniglot_label
    ),
    "mnist": _Recipe(
        r"/(\d)/[^/]+$", 10, tfds="mnist", packed=("*images?idx3-ubyte*", unpacking.mnist_idx)
    ),
    "cub200": _Recipe(_NUMBERED, 200, tfds="caltech_birds2010"),
    "caltech101": _Recipe(_FOLDER, 101, tfds="caltech101", rename=_caltech_label),
    "fc100": _Recipe(
        _FOLDER, 100, splits.fc100, "cifar100", packed=("t*.bin", unpacking.cifar_binary)
    ),
    "miniimagenet": _Recipe(r"/(n\d{8})(?:/[^/]+|_?\d+\.\w+)$", 100, splits.miniimagenet),
    "caltech256": _Recipe(_NUMBERED, 256),
    "visual_genome": _Recipe(
        _FOLDER, 10**6, packed=("objects.json", unpacking.visual_genome_crops)
    ),
}
_NOT_CLASSES = ("background_google", "257.clutter")


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A named set, or `tfds:NAME`. `data_dir` holds a local copy, or is TFDS's directory.

    `split` is train, validation, test or all. By default, training takes `train` and validates on
    `validation`, and evaluation takes `test`.
    """

    name: str
    split: str | None = None
    data_dir: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.name not in _RECIPES and not self.name.startswith("tfds:"):
            raise DynfewError(
                f"no data set is named {self.name!r}: use {', '.join(_RECIPES)} or tfds:NAME"
            )
        if self.split not in (None, "all", *splits.SPLITS):
            raise DynfewError(f"split must be train, validation, test or all, not {self.split!r}")


def read_splits(dataset: Dataset) -> dict[str, ImageSet]:
    """The classes of train, validation, test and all."""
    folder = None if dataset.data_dir is None else Path(dataset.data_dir)
    recipe = _RECIPES.get(dataset.name) or _Recipe("", 0, tfds=dataset.name.removeprefix("tfds:"))
    if recipe.tfds and (
        folder is None
        or not recipe.pattern
        or any(folder.glob(f"{recipe.tfds}/*/dataset_info.json"))
    ):
        classes = read_tfds(recipe.tfds, folder, recipe.rename)
    elif folder is None:
        raise DynfewError(f"tensorflow-datasets lacks {dataset.name}: give a copy as --data_dir")
    else:
        classes = _read_local(dataset.name, recipe, folder)
    labels = sorted(label for label in classes if label.lower() not in _NOT_CLASSES)
    if recipe.pattern and not 0 < len(labels) <= recipe.most_classes:
        raise DynfewError(
            f"{folder} does not look like {dataset.name}: it has {len(labels)} such classes"
        )
    result: dict[str, ImageSet] = {split: {} for split in (*splits.SPLITS, "all")}
    for label, split in zip(labels, recipe.split(labels), strict=True):
        result[split][label] = result["all"][label] = classes[label]
    sizes = ", ".join(f"{len(result[split])} {split}" for split in splits.SPLITS)
    photos = sum(map(len, result["all"].values()))
    log.info(f"read {dataset.name} from {folder or 'TFDS'}; {photos} photo(s); classes: {sizes}")
    return result


def _read_local(name: str, recipe: _Recipe, folder: Path) -> ImageSet:
    """Merges the copy's own folders, such as train/ and test/, by class."""
    folder = folder / name if (folder / name).is_dir() else folder
    if not folder.is_dir():
        raise DynfewError(f"{folder} is not a folder")
    if recipe.packed:
        pattern, read = recipe.packed
        if files := sorted(
            filter(Path.is_file, [*folder.glob(pattern), *folder.glob(f"*/{pattern}")])
        ):
            return unpacking.unpacked(files, read(files))
    classes: ImageSet = {}
    for path in images_in(folder):
        relative = f"/{path.relative_to(folder).as_posix()}"
        # Omniglot's two small sets repeat characters of the large one.
        if (found := re.search(recipe.pattern, relative)) and "background_small" not in relative:
            classes.setdefault(found[1], []).append(path)
    return classes
