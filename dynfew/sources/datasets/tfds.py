"""Labelled image sets from tensorflow-datasets."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from dynfew.errors import DynfewError
from dynfew.sources.datasets.unpacking import Labelled, unpacked
from dynfew.sources.folders import ImageSet


def read_tfds(name: str, data_dir: Path | None, rename: Callable[[str], str] = str) -> ImageSet:
    """All splits merged: TFDS divides a set by image, and few-shot work by class."""
    from dynfew.base.runtime import tf  # isort: skip
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder(name, data_dir=data_dir)
        if not builder.is_prepared():
            builder.download_and_prepare()
    except Exception as error:  # A dead address surfaces as any of many kinds.
        raise DynfewError(
            f"tensorflow-datasets could not provide {name}: {str(error).strip().splitlines()[0]}\n"
            "Download the set yourself and give its folder as --data_dir."
        ) from error
    features = builder.info.features
    image, label = builder.info.supervised_keys or ("image", "label")
    kinds = {image: tfds.features.Image, label: tfds.features.ClassLabel}
    if not all(key in features and isinstance(features[key], kind) for key, kind in kinds.items()):
        raise DynfewError(f"{name} is not a set of images with one label each")

    def text(example: dict[str, Any]) -> str:
        if "label_name" in example:  # CUB leaves its ClassLabel without names.
            return f"{example[label] + 1:03}.{example['label_name'].decode()}"
        return rename(features[label].int2str(example[label]))

    def items() -> Labelled:
        for split in builder.info.splits:
            if name == "omniglot" and split.startswith("small"):  # Subsets of `train`.
                continue
            examples: tf.data.Dataset = builder.as_dataset(
                split, decoders={image: tfds.decode.SkipDecoding()}
            )
            for example in examples.as_numpy_iterator():
                if example[label] >= 0:  # Some test splits withhold their labels.
                    yield text(example), example[image]

    return unpacked([Path(builder.data_dir, "dataset_info.json")], items())
