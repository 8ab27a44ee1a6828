"""Weighted products of tall and thin matrices, the bulk of the work with a low-rank update."""

import ctypes
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache, partial
from operator import add, mul

import numpy as np

from probops.arrays.devices import Array, on_gpu
from probops.arrays.matrices import transposed
from probops.kernels.layout import Sizes
from probops.kernels.llvm import machine
from probops.kernels.llvm.bordered import MOST_ROWS, bordered_source
from probops.kernels.llvm.gram import gram_source, tile_shape
from probops.kernels.llvm.projection import band_shape, projection_source
from probops.kernels.llvm.stretch import padded, stretch_source
from probops.runtime.settings import settings
from probops.runtime.threads import run_tasks

# Below this many entries a native call gains nothing, and past this width BLAS is as fast.
_LEAST_ENTRIES, _WIDEST = 1 << 15, 64
# With fewer rows than this on the left, packing the right operand costs more than the product.
_TALL = 16
# A task's entries of b. Tasks depend on the shape alone, so threads never change the rounding.
_TASK = 1 << 18


def weighted_product(a: Array, d: Array, b: Array) -> Array:
    """``a.T @ diag(1 / d) @ b`` in float64, over broadcast batches."""
    if b.shape[-1] <= _WIDEST and (total := _by_kernel(a, d, b)) is not None:
        return total
    is_shorter = a.shape[-1] <= b.shape[-1]
    return transposed(a / d[..., None]) @ b if is_shorter else transposed(a) @ (b / d[..., None])


def thin_product(a: Array, b: Array, total: Array | None = None) -> Array:
    """``a @ b``, where one side of `b` is short. Any `total` has it added in place.

    BLAS would leave its threads spinning, at the expense of the kernels that follow.
    """
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    product = None
    if a.dtype == b.dtype == np.float64 and min(inner, columns) <= _WIDEST:
        if rows < min(columns, _TALL):
            flipped = _by_kernel(b, np.ones(inner), transposed(a))
            product = None if flipped is None else transposed(flipped)
        else:
            product = _by_kernel(transposed(a), np.ones(inner), b, total)
    if product is None:
        product = a @ b
    if total is not None and product is not total:
        total += product
    return product if total is None else total


def _by_kernel(a: Array, d: Array, b: Array, into: Array = None) -> Array | None:
    """`weighted_product`, if the kernel serves. Where it can, it adds to `into` and gives that."""
    batch = np.broadcast_shapes(a.shape[:-2], d.shape[:-1], b.shape[:-2])
    (n, p), k = a.shape[-2:], b.shape[-1]
    members = math.prod(batch)
    is_native = not on_gpu(b) and members * n * p * k > 0 and machine.is_enabled()
    operands = (a, 2), (d, 1), (b, 2)
    is_flat = all(math.prod(x.shape[:-rank]) in (1, members) for x, rank in operands)
    if not (is_native and is_flat and members * max(n * p, n * k, p * k) >= _LEAST_ENTRIES):
        return None

    is_symmetric = a is b
    b = np.ascontiguousarray(b, np.float64).reshape(-1, n, k)
    a = b if is_symmetric else np.require(a, np.float64, "A").reshape(-1, n, p)
    d = np.require(d, np.float64, "A").reshape(-1, n)
    a, d, b = (np.broadcast_to(x, (members, *x.shape[1:])) for x in (a, d, b))
    strides = [stride // 8 for stride in (*a.strides, *d.strides, *b.strides[:2])]

    height, width = tile_shape(machine.current(), p, k, is_symmetric)
    # A task takes some rows of one member, or some columns of a, or some whole members.
    is_whole = max(p, k) <= _WIDEST
    rows = min(n, max(_TASK // k, 1)) if is_whole else n
    columns = p if is_whole else max(_TASK // (max(n, k) * height), 1) * height
    group = max(_TASK // (rows * max(p, k)), 1) if is_whole else 1
    shape = -(-n // rows), members, p, k
    adds = rows == n and getattr(into, "shape", None) == (*batch, p, k) and into.flags.carray
    parts = np.reshape(into, shape) if adds else (np.zeros if is_symmetric else np.empty)(shape)
    steps = [
        (a, (group * a.strides[0], rows * a.strides[1], columns * a.strides[2])),
        (d, (group * d.strides[0], rows * d.strides[1], 0)),
        (b, (group * b.strides[0], rows * b.strides[1], 0)),
        (parts, (group * p * k * 8, members * p * k * 8, columns * k * 8)),
    ]
    gram = _compiled(machine.current(), "gram", gram_source, height, width)
    _run(gram, [(members, group), (n, rows), (p, columns)], steps, k, is_symmetric, adds, *strides)
    total = parts.sum(axis=0) if len(parts) > 1 else parts[0]
    if is_symmetric and k > width:
        total = np.where(np.tri(k, dtype=bool), total, transposed(total))
    return into if adds else total.reshape((*batch, p, k))


def projected_deviations(x: Array, centre: Array, d: Array, w: Array) -> tuple[Array, Array] | None:
    """``(r / d) @ w`` and ``sum(r * r / d)`` for ``r = x - centre``, in one pass over `x`.

    ``None`` unless `x` is packed floats on the CPU, and the others have no batch.
    """
    if on_gpu(w):
        return None
    n, k = w.shape[-2:]
    is_plain = x.shape[-1:] == centre.shape == d.shape == w.shape[:-1]
    is_packed = x.dtype in (np.float32, np.float64) and x.flags.c_contiguous
    is_worthwhile = x.size >= _LEAST_ENTRIES and 0 < k <= _WIDEST
    if not (is_plain and is_packed and is_worthwhile and machine.is_enabled()):
        return None
    rows, target = x.size // n, machine.current()
    centre, d, w = (np.ascontiguousarray(array, np.float64) for array in (centre, d, w))
    height, vectors = band_shape(target, rows, k)
    specification = target.width, height, vectors, _element(x)
    project = _compiled(target, "project", projection_source, *specification)
    # A task takes as much of w as stays in the cache, and some bands of x.
    length = min(n, _TASK // 2 // k)
    group = max(2 * _TASK // (length * height), 1) * height
    parts = np.zeros((-(-n // length), rows, k + 1))
    steps = [
        (x, (length * x.itemsize, group * n * x.itemsize)),
        *((own, (length * own.strides[0], 0)) for own in (centre, d, w)),
        (parts, (parts.strides[0], group * parts.strides[1])),
    ]
    _run(project, [(n, length), (rows, group)], steps, k, n)
    total = (parts.sum(axis=0) if len(parts) > 1 else parts[0]).reshape(*x.shape[:-1], k + 1)
    return total[..., :k], total[..., k]


def bordered_sums(w: Array, d: Array, x: Array, centre: Array) -> list[Array] | None:
    """For each member of `w`: ``sum(log(d))``, then ``v.T @ diag(1 / d) @ v`` by its lower rows.

    Here ``v = (w, x - centre)``. ``None`` unless the others have the batch of `w` or none.
    """
    if on_gpu(w) or not machine.is_enabled():
        return None
    batch, (n, k), target = w.shape[:-2], w.shape[-2:], machine.current()
    is_flat = all(own.shape in ((n,), (*batch, n)) for own in (d, x, centre))
    if not (is_flat and k and target.width <= n <= MOST_ROWS):
        return None
    arrays, group = _packed(w, d, x, centre), max(_TASK // (n * k), 1)
    strides = [n * k, *(n * (own.ndim > 1) for own in arrays[1:])]
    out = np.empty((2 + (k + 1) * (k + 2) // 2, members := math.prod(batch)))
    steps = [(a, (group * own * a.itemsize,)) for a, own in zip(arrays, strides, strict=True)]
    sums = _compiled(target, "sums", bordered_source, target.width, k, _element(arrays[0]))
    _run(sums, [(members, group)], [*steps, (out, (group * out.itemsize,))], n, members, *strides)
    mantissas, exponents = np.frexp(out[0])
    out[1] = np.log(2 * mantissas) + (out[1] + exponents - 1) * math.log(2)
    return list(out[1:].reshape(-1, *batch))


def gram_and_projection(
    w: Array, d: Array, x: Array, centre: Array, has_gram: bool
) -> tuple[Array, Array]:
    """``w.T @ diag(1 / d) @ w`` in its lower triangle, if wanted, and ``w.T @ ((x - centre) / d)``.

    `w` is one matrix on the CPU.
    """
    (n, k), arrays, target = w.shape, _packed(w, d, x, centre), machine.current()
    rows = _TASK // k
    parts = np.zeros((-(-n // rows), padded(k) + 1, padded(k)))
    steps = [(own, (rows * own.strides[0],)) for own in arrays]
    sums = _compiled(target, "sums", stretch_source, target.width, k, _element(arrays[0]), has_gram)
    _run(sums, [(n, rows)], [*steps, (parts, (parts.strides[0],))])
    total = parts.sum(axis=0)
    return total[:k, :k], total[-1, :k]


def is_thin(w: Array) -> bool:
    """Whether it is one matrix that the kernels here can read as it lies."""
    is_packed = type(w) is np.ndarray and w.ndim == 2 and w.flags.c_contiguous and w.flags.aligned
    return is_packed and w.shape[1] <= _WIDEST and machine.is_enabled()


def is_long(w: Array) -> bool:
    """Whether `gram_and_projection` serves."""
    return w.size >= _LEAST_ENTRIES and is_thin(w)


def _packed(*arrays: Array) -> list[Array]:
    """In one dtype, float32 or float64."""
    dtype = np.result_type(*arrays, np.float32)
    return [np.require(own, dtype, ["C", "A"]) for own in arrays]


def _element(array: Array) -> str:
    """LLVM's name for its dtype."""
    return "float" if array.itemsize == 4 else "double"


@cache
def _compiled(
    target: machine.Machine, name: str, write: Callable[..., str], *specification: Hashable
) -> machine.Native:
    return target.load(write(*specification), name)


@cache
def _prototype(addresses: int, counts: int) -> Callable[[int], Callable[..., None]]:
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * addresses, *[ctypes.c_int64] * counts)


def _run(
    native: machine.Native,
    axes: Sequence[tuple[int, int]],
    steps: Sequence[tuple[Array, Sizes]],
    *counts: int,
) -> None:
    """Call ``native(addresses..., lengths..., counts...)`` for each cell of a grid, on threads.

    `axes` holds each axis's size and a cell's length along it. `steps` holds each array, with its
    bytes from one cell to the next along each axis.
    """
    arrays, moves = zip(*steps, strict=True)
    function = _prototype(len(arrays), len(axes) + len(counts))(native.address)
    # A worker that a second interrupt leaves running must keep what the addresses point into.
    vars(function)["in_use"] = native, arrays
    bases = [array.ctypes.data for array in arrays]
    tasks = [
        [partial(function, *map(add, bases, offsets), *lengths, *counts)]
        for offsets, lengths in _cells(tuple(axes), moves)
    ]
    run_tasks(tasks, settings.threads)


@lru_cache(maxsize=64)
def _cells(axes: Sequence[tuple[int, int]], moves: Sequence[Sizes]) -> list[tuple[Sizes, Sizes]]:
    """For each cell, its offset in bytes in each array, and its length along each axis."""
    cells = []
    for cell in itertools.product(*(range(-(-size // most)) for size, most in axes)):
        lengths = (min(most, size - i * most) for i, (size, most) in zip(cell, axes, strict=True))
        cells.append((tuple(sum(map(mul, cell, own)) for own in moves), tuple(lengths)))
    return cells
