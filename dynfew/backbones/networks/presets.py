"""Any image preset of KerasHub."""

import contextlib
import io
import math
from typing import Any

import numpy as np

from dynfew.backbones.networks.base import Backbone, Maps
from dynfew.backbones.spec import BackboneSpec, hash_weights
from dynfew.base.runtime import tf
from dynfew.errors import DynfewError, needing_extra

# DINOv2 is published for 518 pixels, at seven times the cost.
_DINOV2_SIZE = 224
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}


class KerasBackbone(Backbone):
    """A preset or a user's own model, which Keras itself runs."""

    def __init__(self, spec: BackboneSpec, model: Any) -> None:
        super().__init__(spec)
        # A SavedModel that tracks the Keras model loses its variables in the C++ runtime, so
        # the model hides in a closure and only the variables under it are attributes.
        shape = getattr(model, "input", None)  # A Sequential has none, and takes the bare tensor.
        self._run: Any = lambda x: model(tf.nest.pack_sequence_as(shape, [x]), training=False)
        self.weights = [variable.value for variable in model.weights]

    def forward(self, x: tf.Tensor, training: bool) -> Maps:
        # Keras hands grouped convolutions to XLA, which TF Serving lacks. This keeps them plain.
        was_inlining = tf.config.functions_run_eagerly()
        tf.config.run_functions_eagerly(True)
        try:
            y = self._run(tf.cast(x, tf.float32))
        finally:
            tf.config.run_functions_eagerly(was_inlining)
        if isinstance(y, dict):  # A pyramid of maps, of which the smallest is the last.
            y = min(y.values(), key=lambda each: each.shape[1])
        if not tf.is_tensor(y) or y.shape.rank not in (2, 3, 4):
            raise DynfewError(f"{self.spec.source} gives neither a feature map nor tokens")
        if y.shape.rank != 3:
            return Maps(*[y if y.shape.rank == 4 else y[:, None, None]] * 2)
        side = math.isqrt(y.shape[1])
        grid = tf.reshape(y[:, -side * side :], [-1, side, side, y.shape[2]])
        # A square number of tokens is a map. Otherwise the first is a class token.
        return Maps(grid if side**2 == y.shape[1] else y[:, None, :1], grid)


def from_keras_hub(source: str, image_size: int | None) -> tuple[Any, BackboneSpec]:
    import keras

    with needing_extra("backbones", "this backbone"):
        import keras_hub

    if keras.backend.backend() != "tensorflow":
        raise DynfewError(
            f"this program loaded Keras on {keras.backend.backend()}, and {source} needs it on "
            "TensorFlow: use the backbone once from the command line, or set KERAS_BACKEND"
        )

    size, scale, offset = _preprocessing(source)
    blank = keras_hub.models.Backbone.from_preset(source, load_weights=False)
    kind, config = type(blank).__name__, blank.get_config()
    shape = next((name for name in ("image_shape", "input_shape") if name in config), None)
    if shape is None or len(tf.nest.flatten(blank.input)) != 1:
        raise DynfewError(f"{source} is a {kind}, which does not take images alone")
    options: dict[str, Any] = {}
    if kind == "DINOV2Backbone":
        size, options = _DINOV2_SIZE, {"apply_layernorm": True}
    size = image_size or size or config[shape][0] or 224
    options[shape] = size, size, 3
    with contextlib.redirect_stdout(io.StringIO()):  # Some converters print every layer's name.
        model = keras_hub.models.Backbone.from_preset(source, **options)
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
        if not config.get("do_normalize", True):
            config |= {"image_mean": 0.0, "image_std": 1.0}
        rescale = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
        scale = rescale / np.array(config["image_std"])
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
