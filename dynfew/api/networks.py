"""Training, evaluating and exporting networks. Keyword settings are the commands' flags."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

import numpy as np

from dynfew.backbones.weights.keras_files import name_of
from dynfew.base.disk import local
from dynfew.errors import DynfewError
from dynfew.images.reading import ImageLike
from dynfew.settings import DEFAULT_SHOTS, EvaluateSettings, PretrainSettings, TrainSettings
from dynfew.sources import tensors
from dynfew.sources.datasets.named import Dataset, read_splits
from dynfew.sources.folders import ImageSet, read_classes
from dynfew.sources.inputs import Images, path_of, unlabelled
from dynfew.sources.layout import Layout, checked, taken_from

if TYPE_CHECKING:
    from dynfew.api.gallery import Gallery
    from dynfew.training.evaluation.benchmark import Result
    from dynfew.training.loop import History

PathLike = str | os.PathLike[str]
Data = PathLike | Dataset | tensors.InMemory


def train(
    data: Data | None = None,
    workdir: PathLike | None = None,
    *,
    gallery: "PathLike | Gallery | None" = None,
    **settings: Any,
) -> "History":
    """Trains a network on `data`, or adapts the backbone of a `gallery` to its classes. It resumes.

    `data` is a folder of class folders, a label file, a named set, a `tf.data.Dataset` of (image,
    label), or a pair (images, labels).
    """
    if workdir is None or (data is None) == (gallery is None):
        raise DynfewError("give a workdir, and either data or a gallery")
    if data is None:
        from dynfew.gallery.adapting import adapt_to

        assert gallery is not None
        path = gallery if isinstance(gallery, str | os.PathLike) else gallery.path
        return adapt_to(local(path), local(workdir), settings)
    layout = taken_from(settings)
    options = TrainSettings(**_completed(settings, data, workdir))
    if isinstance(data, Dataset) and data.split in (None, "train"):
        splits = read_splits(data)
        classes, validation = splits["train"], splits["validation"]
    else:
        classes, validation = _classes(data, layout, "train"), None
    from dynfew.training.train import train

    return train(classes, validation, local(workdir), options)


def pretrain(data: Data, workdir: PathLike, **settings: Any) -> "History":
    """Trains a backbone by plain classification. `workdir` then serves as a backbone's name."""
    layout = taken_from(settings)
    options = PretrainSettings(**_completed(settings, data, workdir))
    classes = _classes(data, layout, "train")
    from dynfew.training.pretraining import pretrain

    return pretrain(classes, local(workdir), options)


def evaluate(
    data: Data,
    model: PathLike | None = None,
    *,
    backbone: str | None = None,
    **settings: Any,
) -> list["Result"]:
    """Accuracy by ways and shots, of a trained `model` or else of a `backbone` alone."""
    layout, options = taken_from(settings), EvaluateSettings(**settings)
    classes = _classes(data, layout, "test")
    from dynfew.model import domain_photos
    from dynfew.model.opening import open_model
    from dynfew.training.evaluation.benchmark import evaluate

    opened = open_model(model, backbone)
    return evaluate(opened, classes, options, domain_photos.chosen(opened, None, model))


def embed(
    images: Images,
    model: PathLike | None = None,
    *,
    backbone: str | None = None,
    exact: bool = False,
    **layout: Unpack[Layout],
) -> np.ndarray:
    """The backbone's vector for each image, in order: float32 [N, d]."""
    sources = unlabelled(images, checked(layout))
    from dynfew.model.opening import open_model

    vectors = []
    for row, item in enumerate(open_model(model, backbone).embedder(exact)(sources, cached=False)):
        if item.features is None:
            raise DynfewError(
                f"cannot read {path_of(sources[row]) or f'image {row}'}: {item.error}"
            )
        vectors.append(item.features.vector)
    return np.array(vectors, np.float32)


def domain_images(given: Images | None) -> list[ImageLike] | None:
    """With folders and label files opened."""
    if isinstance(given, str) and not given:  # As a path, it would be the current folder.
        raise DynfewError("unlabelled is empty, as when a script's variable is not set")
    return None if given is None else unlabelled(given, {})


def export(
    model: PathLike | None = None,
    output: PathLike | None = None,
    *,
    backbone: str | None = None,
    unlabelled: Images | None = None,
    shots: Sequence[int] = DEFAULT_SHOTS,
) -> Path:
    """Writes a trained `model`, or a `backbone` alone, as the next version under `output`.

    `unlabelled` photos show it the domain of its requests. Returns that version's folder.
    """
    if output is None or (model is None and backbone is None):
        raise DynfewError("give an output, and either a model or a backbone")
    from dynfew.model import domain_photos
    from dynfew.model.opening import open_model
    from dynfew.serving.export.saved_model import export
    from dynfew.serving.export.signatures import Servable

    images, opened = domain_images(unlabelled), open_model(model, backbone)
    photos = domain_photos.chosen(opened, images, model)
    return export(Servable(opened, None, photos), local(output), shots)


def _completed(settings: dict[str, Any], data: Data, workdir: PathLike) -> dict[str, Any]:
    from dynfew.training.workdir import as_begun

    # Only of the published benchmarks do we know that left and right do not matter.
    defaults = {"mirror": isinstance(data, Dataset) and not data.name.startswith("tfds:")}
    named = {"backbone": name_of(settings["backbone"])} if "backbone" in settings else {}
    return defaults | as_begun(local(workdir), settings | named)


def _classes(data: Data, layout: Layout, usual_split: str) -> ImageSet:
    if not isinstance(data, str | os.PathLike | Dataset):
        return cast(ImageSet, tensors.classes(data))
    if not isinstance(data, Dataset):
        return read_classes(Path(data), layout, usual_split)
    split = data.split or usual_split
    if not (classes := read_splits(data)[split]):
        raise DynfewError(f"this copy of {data.name} has none of the {split} classes")
    return classes
