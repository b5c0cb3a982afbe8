"""A user's own Keras model as a backbone. It takes RGB from 0 to 255, as float32.

Its file is stored with whatever uses it, and is only ever loaded in Keras's safe mode.
"""

import dataclasses
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dynfew.backbones.spec import BackboneSpec, hash_weights
from dynfew.base import disk
from dynfew.errors import DynfewError

if TYPE_CHECKING:
    from dynfew.backbones.networks.base import Backbone

KIND = "keras"
_USUAL_SIZE = 224


def name_of(backbone: Any) -> str:
    """What `load_backbone` takes. A Keras model is first saved into the cache."""
    if isinstance(backbone, str | os.PathLike):
        return os.fspath(backbone)
    if not hasattr(backbone, "get_weights"):
        raise DynfewError(f"a backbone is a name, a path or a Keras model, not {backbone!r}")
    name = hash_weights([np.array(backbone.to_json().encode()), *backbone.get_weights()])
    if not (path := disk.cache_dir() / "backbones" / f"{name}.keras").exists():
        with tempfile.TemporaryDirectory() as folder, disk.replacing(path) as file:
            backbone.save(saved := Path(folder, path.name))
            file.write(saved.read_bytes())
    return str(path)


def load(data: bytes, image_size: int | None) -> "Backbone":
    """From the bytes of a .keras file."""
    from dynfew.backbones.networks.presets import KerasBackbone

    import keras  # isort: skip

    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "model.keras")).write_bytes(data)
        model = keras.saving.load_model(file, compile=False, safe_mode=True)
    shapes = [tuple(each.shape[1:]) for each in model.inputs]
    size = image_size or shapes[0][0] or _USUAL_SIZE
    if shapes not in ([(size, size, 3)], [(None, None, 3)]):
        raise DynfewError(f"a Keras backbone must take one input of {size} × {size} × 3: {shapes}")
    # Equal weights may sit in different networks, so the file itself is what is hashed.
    whole = np.frombuffer(data, np.uint8)
    spec = BackboneSpec(KIND, size, scale=(1.0,) * 3, offset=(0.0,) * 3, source=model.name)
    backbone = KerasBackbone(dataclasses.replace(spec, source_hash=hash_weights([whole])), model)
    backbone.extras = {KIND: whole}
    return backbone
