"""Weighted products of tall and thin matrices, the bulk of the work with a low-rank update."""

import ctypes
import itertools
import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from probops.arrays.devices import Array, on_gpu
from probops.arrays.matrices import transposed
from probops.kernels.llvm import machine
from probops.kernels.llvm.bordered import MOST_ROWS, bordered_source
from probops.kernels.llvm.gram import ARGUMENTS, gram_source, tile_shape
from probops.kernels.llvm.projection import band_shape, projection_source
from probops.kernels.llvm.stretch import padded, stretch_source
from probops.runtime.settings import settings
from probops.runtime.threads import run_tasks

# Below this many entries a native call gains nothing, and past this width BLAS is as fast.
_LEAST_ENTRIES, _WIDEST = 1 << 15, 64
# A task's entries of b. Tasks depend on the shape alone, so threads never change the rounding.
_TASK = 1 << 18

_Gram = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, *[ctypes.c_int64] * len(ARGUMENTS))
_Sums = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5, *[ctypes.c_int64] * 7)
_Stretch = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5, ctypes.c_int64)
_Project = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5, *[ctypes.c_int64] * 4)


def weighted_product(a: Array, d: Array, b: Array) -> Array:
    """``a.T @ diag(1 / d) @ b`` in float64, over broadcast batches."""
    batch = np.broadcast_shapes(a.shape[:-2], d.shape[:-1], b.shape[:-2])
    (n, p), k = a.shape[-2:], b.shape[-1]
    members = math.prod(batch)
    is_native = not on_gpu(b) and members * n * max(p, k) >= _LEAST_ENTRIES
    operands = (a, 2), (d, 1), (b, 2)
    is_flat = all(math.prod(x.shape[:-rank]) in (1, members) for x, rank in operands)
    if not (is_native and is_flat and p > 0 and 0 < k <= _WIDEST and machine.is_enabled()):
        return transposed(a / d[..., None]) @ b if p <= k else transposed(a) @ (b / d[..., None])

    is_symmetric = a is b
    b = np.ascontiguousarray(b, np.float64).reshape(-1, n, k)
    a = b if is_symmetric else np.require(a, np.float64, "A").reshape(-1, n, p)
    d = np.require(d, np.float64, "A").reshape(-1, n)
    a, d, b = (np.broadcast_to(x, (members, *x.shape[1:])) for x in (a, d, b))
    strides = [stride // 8 for stride in (*a.strides, *d.strides, *b.strides[:2])]

    height, width = tile_shape(machine.current(), p, k, is_symmetric)
    # A task takes some rows of one member, or some columns of a, or some whole members.
    rows = min(n, max(_TASK // k, 1)) if p <= _WIDEST else n
    columns = p if p <= _WIDEST else max(_TASK // (n * height), 1) * height
    group = max(_TASK // (rows * max(p, k)), 1) if p <= _WIDEST else 1
    parts = np.zeros((-(-n // rows), members, p, k))
    native = _compiled(machine.current(), height, width)
    gram = _Gram(native.address)
    # Each operand's address, and its bytes from one task's member, part and column to the next.
    steps = [
        (a.ctypes.data, a.strides[0], rows * a.strides[1], a.strides[2]),
        (d.ctypes.data, d.strides[0], rows * d.strides[1], 0),
        (b.ctypes.data, b.strides[0], rows * b.strides[1], 0),
        (parts.ctypes.data, parts.strides[1], parts.strides[0], parts.strides[2]),
    ]
    # A worker that a second interrupt leaves running must keep what those addresses point into.
    vars(gram)["in_use"] = native, a, d, b, parts

    def task(member: int, part: int, column: int) -> list[Callable[[], None]]:
        addresses = [base + member * i + part * j + column * c for base, i, j, c in steps]
        counts = min(group, members - member), min(rows, n - part * rows), min(columns, p - column)
        return [partial(gram, *addresses, *counts, k, is_symmetric, *strides)]

    starts = range(0, members, group), range(len(parts)), range(0, p, columns)
    tasks = list(itertools.starmap(task, itertools.product(*starts)))
    run_tasks(tasks, settings.threads)
    total = parts.sum(axis=0) if len(parts) > 1 else parts[0]
    if is_symmetric and k > width:
        total = np.where(np.tri(k, dtype=bool), total, transposed(total))
    return total.reshape((*batch, p, k))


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
    native = _compiled_projection(target, height, vectors, x.itemsize)
    project = _Project(native.address)
    # A task takes as much of w as stays in the cache, and some bands of x.
    length = min(n, _TASK // 2 // k)
    group = max(2 * _TASK // (length * height), 1) * height
    parts = np.zeros((-(-n // length), rows, k + 1))
    data, means, divisors, factor, sums = (a.ctypes.data for a in (x, centre, d, w, parts))
    vars(project)["in_use"] = native, x, centre, d, w, parts  # As in `weighted_product`.

    def task(part: int, row: int) -> list[Callable[[], None]]:
        start = part * length
        read = data + x.itemsize * (row * n + start), means + 8 * start, divisors + 8 * start
        rest = factor + 8 * k * start, sums + 8 * (k + 1) * (part * rows + row)
        return [
            partial(project, *read, *rest, min(group, rows - row), min(length, n - start), k, n)
        ]

    starts = itertools.product(range(len(parts)), range(0, rows, group))
    run_tasks(list(itertools.starmap(task, starts)), settings.threads)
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
    element, arrays = _packed(w, d, x, centre)
    strides = [n * k, *(n * (own.ndim > 1) for own in arrays[1:])]
    out = np.empty((2 + (k + 1) * (k + 2) // 2, members := math.prod(batch)))
    native = _compiled_sums(target, k, element)
    sums, group = _Sums(native.address), max(_TASK // (n * k), 1)
    vars(sums)["in_use"] = native, arrays, out  # As in `weighted_product`.
    steps = [(a.ctypes.data, own * a.itemsize) for a, own in zip(arrays, strides, strict=True)]
    steps.append((out.ctypes.data, 8))

    def task(first: int) -> list[Callable[[], None]]:
        addresses = [base + first * step for base, step in steps]
        return [partial(sums, *addresses, min(group, members - first), n, members, *strides)]

    run_tasks(list(map(task, range(0, members, group))), settings.threads)
    mantissas, exponents = np.frexp(out[0])
    out[1] = np.log(2 * mantissas) + (out[1] + exponents - 1) * math.log(2)
    return list(out[1:].reshape(-1, *batch))


def gram_and_projection(
    w: Array, d: Array, x: Array, centre: Array, has_gram: bool
) -> tuple[Array, Array]:
    """``w.T @ diag(1 / d) @ w`` in its lower triangle, if wanted, and ``w.T @ ((x - centre) / d)``.

    `w` is one matrix on the CPU.
    """
    (n, k), (element, arrays) = w.shape, _packed(w, d, x, centre)
    native, rows = _compiled_stretch(machine.current(), k, element, has_gram), _TASK // k
    parts = np.zeros((-(-n // rows), padded(k) + 1, padded(k)))
    sums = _Stretch(native.address)
    vars(sums)["in_use"] = native, arrays, parts  # As in `weighted_product`.
    steps = [(own.ctypes.data, rows * own.strides[0]) for own in arrays]
    steps.append((parts.ctypes.data, parts.strides[0]))

    def task(part: int) -> list[Callable[[], None]]:
        addresses = [base + part * step for base, step in steps]
        return [partial(sums, *addresses, min(rows, n - part * rows))]

    run_tasks(list(map(task, range(len(parts)))), settings.threads)
    total = parts.sum(axis=0)
    return total[:k, :k], total[-1, :k]


def _packed(*arrays: Array) -> tuple[str, list[Array]]:
    """In one dtype, with LLVM's name for it."""
    dtype = np.result_type(*arrays, np.float32)
    element = "float" if dtype == np.float32 else "double"
    return element, [np.require(own, dtype, ["C", "A"]) for own in arrays]


@cache
def _compiled_stretch(
    target: machine.Machine, k: int, element: str, has_gram: bool
) -> machine.Native:
    return target.load(stretch_source(target.width, k, element, has_gram), "sums")


def is_long(w: Array) -> bool:
    """Whether `gram_and_projection` serves."""
    is_packed = type(w) is np.ndarray and w.ndim == 2 and w.flags.c_contiguous and w.flags.aligned
    return is_packed and w.size >= _LEAST_ENTRIES and w.shape[1] <= _WIDEST and machine.is_enabled()


@cache
def _compiled_sums(target: machine.Machine, k: int, element: str) -> machine.Native:
    return target.load(bordered_source(target.width, k, element), "sums")


@cache
def _compiled_projection(
    target: machine.Machine, height: int, vectors: int, itemsize: int
) -> machine.Native:
    element = "float" if itemsize == 4 else "double"
    return target.load(projection_source(target.width, height, vectors, element), "project")


@cache
def _compiled(target: machine.Machine, height: int, width: int) -> machine.Native:
    return target.load(gram_source(height, width), "gram")
