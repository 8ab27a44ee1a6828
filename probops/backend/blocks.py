"""Working through many vectors a block at a time, so that temporaries stay small."""

import math
from collections.abc import Callable, Iterable

from probops.backend.devices import Array, namespace, on_gpu

# The most entries in a block's temporaries. A GPU needs far more to be kept busy.
_CPU_BLOCK, _GPU_BLOCK = 2**19, 2**26


def by_blocks(
    function: Callable[[Array], Array], vectors: Array, batch: Iterable[int], cost: int
) -> Array:
    """``function(vectors)``, cut along the longest axis that `batch` does not vary on.

    The result has the broadcast leading axes. `cost` is how many entries one vector's work takes.
    """
    own = tuple(batch)
    rank = max(vectors.ndim - 1, len(own))
    own = (1,) * (rank - len(own)) + own
    vectors = vectors.reshape((1,) * (rank + 1 - vectors.ndim) + vectors.shape)
    axis = max(
        (a for a in range(rank) if own[a] == 1), key=lambda a: vectors.shape[a], default=None
    )
    if axis is None:
        return function(vectors)
    others = math.prod(max(vectors.shape[a], own[a]) for a in range(rank) if a != axis)
    step = max(1, (_GPU_BLOCK if on_gpu(vectors) else _CPU_BLOCK) // max(1, others * cost))
    starts = range(0, max(vectors.shape[axis], 1), step)
    parts = [function(vectors[(*(slice(None),) * axis, slice(i, i + step))]) for i in starts]
    return parts[0] if len(parts) == 1 else namespace(vectors).concatenate(parts, axis=axis)
