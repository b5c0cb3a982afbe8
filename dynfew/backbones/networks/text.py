"""SigLIP 2's text tower, which turns words into vectors that are comparable with an image's."""

import contextlib
from collections.abc import Sequence

import numpy as np

from dynfew.backbones.networks import siglip
from dynfew.backbones.networks.transformer import Layers, standardise
from dynfew.backbones.weights.catalogue import Record
from dynfew.backbones.weights.pretrained import explained
from dynfew.base import disk, storage
from dynfew.base.arrays import unit
from dynfew.base.progress import progress
from dynfew.base.runtime import tf
from dynfew.base.storage import Arrays
from dynfew.base.streams import chunks
from dynfew.errors import DynfewError, log

_BATCH = 16


class TextTower:
    """Its `weights` are those of `siglip.load_text`."""

    def __init__(self, weights: Arrays) -> None:
        from sentencepiece import SentencePieceProcessor

        self._tokenizer = SentencePieceProcessor(model_proto=weights["tokenizer"].tobytes())
        self._table, self._position = weights["tokens"], weights["position"]
        self._layers = Layers({n: tf.constant(x) for n, x in weights.items() if "." in n}, True)

    @classmethod
    def load(cls, record: Record) -> "TextTower":
        """It fetches the whole token table: a request for some rows would give words away."""
        path = disk.cache_dir() / "backbones" / f"{record.name}-text.npz"
        with contextlib.suppress(OSError, DynfewError):
            return cls(storage.unpack(path)[1])
        log.warning(f"names need the text tower: downloading {record.text_download}, once")
        with explained(f"the text tower of {record.source}", path):
            weights = siglip.load_text(record)
        with contextlib.suppress(OSError):  # Without a cache, the next enrolment is only slower.
            storage.save(path, {}, weights)
        return cls(weights)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Unit-length vectors [len(texts), d]."""
        batches = chunks(progress(texts, "reading names", len(texts)), _BATCH)
        return np.concat([self._embed(np.array([*map(self.tokens, some)])) for some in batches])

    def tokens(self, text: str) -> list[int]:
        """As in training: lower case, an end mark, and padding that attention does not mask."""
        length, tokenizer = len(self._position), self._tokenizer
        ids = [*tokenizer.encode(text.lower())[: length - 1], tokenizer.eos_id()]
        return ids + [tokenizer.pad_id()] * (length - len(ids))

    def _embed(self, ids: np.ndarray) -> np.ndarray:
        """[B, length] to [B, d], which is read from the last place."""
        length, width = self._position.shape
        x = tf.constant((self._table[ids] + self._position).reshape(-1, width))
        for index in range(self._layers.depth):
            x = self._layers.of(index).block(x, length)
        return unit(self._layers.dense(standardise(x[length - 1 :: length]), "head").numpy())
