"""Pretrained backbones, through KerasHub."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dynfew import storage
from dynfew.backbones.base import Backbone, BackboneSpec, hash_weights
from dynfew.backbones.dinov2 import Dinov2
from dynfew.backbones.resnet50 import ResNet50
from dynfew.errors import DynfewError, log
from dynfew.runtime import tf

NAMED = {"dinov2_small": "hf://facebook/dinov2-small", "resnet50": "hf://timm/resnet50.a1_in1k"}
LEAN: dict[str, type[Dinov2 | ResNet50]] = {"DINOV2Backbone": Dinov2, "ResNetBackbone": ResNet50}

# DINOv2 is published for 518 pixels, at seven times the cost.
_DINOV2_SIZE = 224
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}


class KerasBackbone(Backbone):
    """Any other image preset, run by KerasHub itself."""

    def __init__(self, spec: BackboneSpec, model: Any) -> None:
        super().__init__(spec)
        # A SavedModel that tracks the Keras model loses its variables in the C++ runtime, so
        # the model hides in a closure and only the variables under it are attributes.
        self._run: Any = lambda x: model(tf.nest.pack_sequence_as(model.input, [x]), training=False)
        self.weights = [variable.value for variable in model.weights]

    def forward(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        y = self._run(tf.cast(x, tf.float32))
        if not tf.is_tensor(y) or y.shape.rank not in (2, 3, 4):
            raise DynfewError(f"{self.spec.source} gives neither a feature map nor tokens")
        if y.shape.rank == 3:
            side = round(y.shape[1] ** 0.5)
            # A square number of tokens is a map; otherwise the first is a class token.
            y = tf.reshape(y, [-1, side, side, y.shape[2]]) if side**2 == y.shape[1] else y[:, 0]
        return y if y.shape.rank == 4 else y[:, None, None]


def load_preset(source: str, image_size: int | None = None) -> Backbone:
    """A pretrained backbone by KerasHub handle, or from a local folder."""
    prepared = _prepared_path(source, image_size)
    with contextlib.suppress(OSError, DynfewError):
        meta, weights = storage.unpack(prepared)
        return LEAN[meta["kind"]](BackboneSpec(**meta), weights)
    model, spec = _from_keras_hub(source, image_size)
    lean = LEAN.get(spec.kind)
    if lean is None or not lean.fits(model.get_config()):
        return KerasBackbone(dataclasses.replace(spec, kind="preset"), model)
    weights = lean.convert({weight.path: weight.numpy() for weight in model.weights})
    with contextlib.suppress(OSError):  # Without a cache, starting is only slower.
        storage.save(prepared, dataclasses.asdict(spec), weights)
    return lean(spec, weights)


def _prepared_path(source: str, image_size: int | None) -> Path:
    """Converted weights stay on disk, which spares later starts KerasHub and the network."""
    files = sorted(Path(source).glob("*.*")) if Path(source).is_dir() else []
    key = [source, image_size, [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files]]
    return storage.cache_dir() / "backbones" / f"{hash_weights([np.array(json.dumps(key))])}.npz"


def _from_keras_hub(source: str, image_size: int | None) -> tuple[Any, BackboneSpec]:
    log.info(f"loading {source} through KerasHub")
    import keras_hub

    with _explained(source):
        size, scale, offset = _preprocessing(source)
        blank = keras_hub.models.Backbone.from_preset(source, load_weights=False)
        kind = type(blank).__name__
        if "image_shape" not in blank.get_config() or len(tf.nest.flatten(blank.input)) != 1:
            raise DynfewError(f"{source} is a {kind}, which does not take images alone")
        options: dict[str, Any] = {}
        if kind == "DINOV2Backbone":
            size, options = _DINOV2_SIZE, {"apply_layernorm": True}
        size = image_size or size or blank.get_config()["image_shape"][0] or 224
        model = keras_hub.models.Backbone.from_preset(
            source, image_shape=(size, size, 3), **options
        )
    # Interpolated weights may differ in the last bit from one machine to the next.
    source_hash = hash_weights(w.numpy() for w in model.weights if "interpolated" not in w.path)
    return model, BackboneSpec(
        kind, size, scale=scale, offset=offset, source=source, source_hash=source_hash
    )


def _preprocessing(source: str) -> tuple[int | None, tuple[float, ...], tuple[float, ...]]:
    """The preset's image size, and its scale and offset by channel."""
    import keras_hub
    from keras_hub.src.utils.preset_utils import check_file_exists, load_json

    size = None
    if check_file_exists(source, "preprocessor_config.json"):
        # KerasHub builds no image converter from most Transformers checkpoints.
        config = _IMAGENET | load_json(source, "preprocessor_config.json")
        scale = 1 / 255 / np.array(config["image_std"])
        offset = -np.divide(config["image_mean"], config["image_std"])
    elif check_file_exists(source, "image_converter.json") or (
        check_file_exists(source, "config.json") and "pretrained_cfg" in load_json(source)
    ):
        converter = keras_hub.layers.ImageConverter.from_preset(source)
        size = converter.image_size[0] if converter.image_size else None
        scale = np.array(1.0 if converter.scale is None else converter.scale)
        offset = np.array(0.0 if converter.offset is None else converter.offset)
    else:
        load_json(source)  # A preset that is missing altogether fails here.
        raise DynfewError(
            f"{source} does not say how to prepare images: it needs a preprocessor_config.json "
            "or an image_converter.json"
        )
    return size, tuple((scale * np.ones(3)).tolist()), tuple((offset * np.ones(3)).tolist())


@contextlib.contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        yield
    except DynfewError:
        raise
    except Exception as error:  # Each hub client has exceptions of its own.
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise DynfewError(
            f"could not load the backbone {source}: {reason}\nCheck the name and the network "
            "connection, or download the model elsewhere and give its folder as --backbone."
        ) from error
