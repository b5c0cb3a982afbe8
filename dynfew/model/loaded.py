"""What a model has in memory of its backbone. Each part is made when it is first needed."""

import dataclasses
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from dynfew.backbones.embedder import Embedder, Unloaded
from dynfew.backbones.spec import BackboneSpec
from dynfew.base.storage import Arrays

if TYPE_CHECKING:
    from dynfew.backbones.networks.base import Backbone


class Loaded:
    """Threads may share it, and so may models whose backbones are the same."""

    def __init__(
        self, spec: BackboneSpec, weights: Arrays, backbone: "Backbone | None" = None
    ) -> None:
        self._spec, self._weights, self._backbone = spec, weights, backbone
        self._embedders: dict[tuple[bool, bool], Embedder] = {}
        self._lock = threading.RLock()

    def backbone(self) -> "Backbone":
        from dynfew.backbones.weights.registry import restore_backbone

        with self._lock:
            if self._backbone is None:
                self._backbone = restore_backbone(dataclasses.asdict(self._spec), self._weights)
            return self._backbone

    def embedder(self, fingerprint: Callable[[], str], exact: bool, tiles: bool) -> Embedder:
        with self._lock:
            if (exact, tiles) not in self._embedders:
                backbone = Unloaded(self._spec, fingerprint, self.backbone)
                self._embedders[exact, tiles] = Embedder(backbone, exact=exact, tiles=tiles)
            return self._embedders[exact, tiles]
