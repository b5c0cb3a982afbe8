"""What identifies a backbone. Nothing here needs TensorFlow."""

import dataclasses
import hashlib
from collections.abc import Iterable

import numpy as np


@dataclasses.dataclass(frozen=True)
class BackboneSpec:
    """All that is needed, beside any trained weights, to build a backbone again."""

    kind: str
    image_size: int
    width: float = 1.0
    feature_map: bool = False
    # Normalisation of 0..255 pixels, by channel.
    scale: tuple[float, ...] = (2 / 255,) * 3
    offset: tuple[float, ...] = (-1.0,) * 3
    # Where pretrained weights come from, and their hash for as long as they are unchanged.
    source: str | None = None
    source_hash: str | None = None
    resample: str = "bicubic"
    # The named backbone whose projection of patches it uses, if any. Fine-tuning keeps it.
    projection: str | None = None
    # The hash of the low-rank adapters that are added to the pretrained weights, if there are any.
    adapters: str | None = None

    def __post_init__(self) -> None:
        # JSON gives lists back, and a stored spec must equal the one that was stored.
        object.__setattr__(self, "scale", tuple(self.scale))
        object.__setattr__(self, "offset", tuple(self.offset))

    def fingerprint(self, weights_hash: str) -> str:
        """Equal for two backbones when their weights and preprocessing are."""
        settings = [self.image_size, self.feature_map, *self.scale, *self.offset]
        # Earlier releases gave all backbones of these kinds the named one's projection, and their
        # features may still be stored under the fingerprint without this mark.
        if self.kind in ("DINOV2Backbone", "ResNetBackbone") and self.projection is None:
            settings.append(0)
        weights_hash += self.adapters or ""
        return hash_weights([np.array(weights_hash.encode()), np.array(settings, np.float32)])


def hash_weights(weights: Iterable[np.ndarray]) -> str:
    total = hashlib.sha256()
    for weight in weights:
        total.update(np.ascontiguousarray(weight).data)
    return total.hexdigest()[:32]
