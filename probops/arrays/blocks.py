"""Working through many vectors a block at a time, so that temporaries stay small."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

from probops.arrays.devices import Array, namespace, on_gpu

# The most entries in a block's temporaries. A GPU needs far more to be kept busy.
_CPU_BLOCK, _GPU_BLOCK = 2**19, 2**26


def block_size(like: Array) -> int:
    return _GPU_BLOCK if on_gpu(like) else _CPU_BLOCK


def slices_of(
    like: Array, shape: tuple[int, ...], batch: tuple[int, ...], cost: int
) -> Iterator[tuple[slice, ...]]:
    """Blocks that tile `shape`, each whole along the axes that `batch` varies on."""
    padded = (1,) * (len(shape) - len(batch)) + batch
    room, steps = max(1, block_size(like) // max(1, math.prod(batch) * cost)), []
    for size, own in zip(reversed(shape), reversed(padded), strict=True):
        if own == 1:
            steps.append(max(1, min(size, room)))
            room //= steps[-1]
        else:
            steps.append(max(1, size))
    cuts = zip(shape, reversed(steps), strict=True)
    return itertools.product(*([slice(i, i + s) for i in range(0, n, s)] for n, s in cuts))


def cut(array: Array, block: tuple[slice, ...], rank: int = 0) -> Array:
    """A view of that block of an array that broadcasts, but for its last `rank` axes."""
    sizes = array.shape[: array.ndim - rank]
    pairs = zip(sizes, block[len(block) - len(sizes) :], strict=True)
    return array[(*(slice(None) if size == 1 else part for size, part in pairs), ...)]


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
    shared = [axis for axis in range(rank) if own[axis] == 1]
    if not shared:
        return function(vectors)
    axis = max(shared, key=lambda a: vectors.shape[a])
    others = math.prod(max(vectors.shape[a], own[a]) for a in range(rank) if a != axis)
    step = max(1, block_size(vectors) // max(1, others * cost))
    starts = range(0, max(vectors.shape[axis], 1), step)
    parts = [function(vectors[(*(slice(None),) * axis, slice(i, i + step))]) for i in starts]
    return parts[0] if len(parts) == 1 else namespace(vectors).concatenate(parts, axis=axis)
