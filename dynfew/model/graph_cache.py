"""One traced graph for each example count (Hilliard et al., section 3.2)."""

from collections.abc import Callable, Sequence
from typing import Any

from dynfew.base.runtime import tf, tracing
from dynfew.errors import DynfewError

LARGEST_STATIC_COUNT = 32


class GraphCache:
    """Traces `function` on the first use of each count, over whatever variables it closes on.

    `signature(n)` gives the inputs at count `n`, with every other size left unknown. Counts above
    32 share one graph, for which `n` is None.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        signature: Callable[[int | None], Sequence[tf.TensorSpec]],
    ) -> None:
        self._function = function
        self._signature = signature
        self._graphs: dict[int | None, Callable[..., Any]] = {}

    def __getitem__(self, count: int) -> Callable[..., Any]:
        """The concrete function for `count`. Unlike a tf.function, it can never retrace."""
        if count < 1:
            raise DynfewError(f"a class needs at least one example, not {count}")
        key = int(count) if count <= LARGEST_STATIC_COUNT else None
        if key not in self._graphs:
            with tracing:
                if key not in self._graphs:
                    traceable = tf.function(self._function, autograph=False)
                    self._graphs[key] = traceable.get_concrete_function(*self._signature(key))
        return self._graphs[key]

    def __len__(self) -> int:
        return len(self._graphs)
