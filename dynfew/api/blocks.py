"""The papers' networks as Keras layers, for models of your own.

This file is imported along with Keras, which may be in the middle of TensorFlow's own import. So
all that needs TensorFlow is imported when a layer is built or called.
"""

import random
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from dynfew.features import Array
from dynfew.settings import Architecture

Shape = tuple[int | None, ...]


class _Block(keras.layers.Layer):
    """Without a `seed`, the first weights follow `keras.utils.set_random_seed`."""

    def __init__(self, seed: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.seed = seed
        self._rng = np.random.default_rng(random.getrandbits(64) if seed is None else seed)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "seed": self.seed}

    def _adopt(self, make: Callable[[], Any]) -> None:
        """Keras tracks only its own variables, so each is wrapped. The values are shared."""
        from dynfew.base.runtime import tf

        with tf.init_scope():
            module = make()
            self.wrapped = [keras.Variable(variable) for variable in module.trainable_variables]
        self._module: Callable[[], Any] = lambda: module


@keras.saving.register_keras_serializable("dynfew")
class RelationalEncoder(_Block):
    """Hilliard et al., Eq. 1: any number of examples [..., n, d] to one embedding [..., d].

    A Keras mask [..., n] marks the examples that are not padding.
    """

    def __init__(self, hidden: int = 256, **options: Any) -> None:
        super().__init__(**options)
        self.hidden = hidden

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"hidden": self.hidden}

    def build(self, shape: tuple[int, ...]) -> None:
        from dynfew.model.papers.hilliard import Relational

        self._adopt(lambda: Relational(shape[-1], Architecture(hidden=self.hidden), self._rng))

    def call(self, examples: Array, mask: Array = None) -> Array:
        from dynfew.base.runtime import tf

        shape, size = tf.shape(examples), examples.shape[-1]
        used = tf.ones(shape[:-1], tf.bool) if mask is None else mask
        examples = tf.where(used[..., None], examples, tf.zeros_like(examples))
        classes = tf.reshape(examples, [-1, examples.shape[-2] or shape[-2], size])
        used = tf.cast(tf.reshape(used, tf.shape(classes)[:2]), classes.dtype)
        embedding = tf.reshape(self._module()(classes, used), tf.concat([shape[:-2], [size]], 0))
        return tf.ensure_shape(embedding, self.compute_output_shape(examples.shape))

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1])

    def compute_mask(self, examples: Array, mask: Array) -> Array:
        """A class whose examples are all padding is padding itself."""
        return None if mask is None else keras.ops.any(mask, -1)


@keras.saving.register_keras_serializable("dynfew")
class BiAttention(_Block):
    """Ke et al., Eq. 3 to 6: queries [T, Q, d] and classes [T, N, d] to logits [T, Q, N].

    A masked class gets a logit that no softmax will choose. The queries' mask is passed on.
    `as_written` takes the paper's own tokens, with which it hardly learns.
    """

    def __init__(self, as_written: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.as_written = as_written

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"as_written": self.as_written}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "BiAttention":
        """A layer that was saved without the setting was as written."""
        return cls(**{"as_written": True} | config)

    def build(self, queries_shape: tuple[int, ...], classes_shape: tuple[int, ...]) -> None:
        from dynfew.model.papers.head import comparator

        shape, architecture = (1, 1, queries_shape[-1]), Architecture(as_written=self.as_written)
        self._adopt(lambda: comparator(shape, architecture, self._rng))

    def call(
        self, queries: Array, classes: Array, queries_mask: Array = None, classes_mask: Array = None
    ) -> Array:
        from dynfew.base.runtime import tf

        module = self._module()
        keys = module.keys(tf.reshape(classes, [-1, classes.shape[-1]]))
        logits = module(
            queries, tf.reshape(keys, [tf.shape(classes)[0], -1, keys.shape[-1]]), False
        )
        return logits if classes_mask is None else tf.where(classes_mask[:, None], logits, -1e9)

    def compute_output_shape(self, queries_shape: Shape, classes_shape: Shape) -> Shape:
        return (*queries_shape[:2], classes_shape[1])

    def compute_mask(self, queries: Array, mask: Array) -> Array:
        return mask
