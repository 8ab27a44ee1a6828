"""Products and factorisations, by the BLAS and LAPACK whose addresses SciPy gives out.

Those read matrices by columns, so each sees the transpose of an array that is stored by rows.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from probops.graph.native import cholesky
from probops.graph.native.steps import Buffer, Fill, Routine, vector_axis
from probops.graph.nodes import Node, Sizes
from probops.kernels.llvm import machine

if TYPE_CHECKING:
    from probops.graph.native.lowering import Lowering


def _matmul(lowering: Lowering, node: Node, *factors: Any) -> Buffer:
    """A tall, thin product is stored by columns, along which the maps that read it run."""
    shape = node.types[0].shape
    result = lowering.new(shape, -2 if vector_axis(shape[-2:]) == 0 else -1)
    a, b, c = *map(lowering.buffer, factors), result
    if result.strides[-1] != 1:
        axes = ([*range(len(x.shape) - 2), -1, -2] for x in (b, a, c))
        a, b, c = map(Buffer.transposed, (b, a, c), axes)
    (a, how_a, lead_a), (b, how_b, lead_b) = _readable(lowering, a), _readable(lowering, b)
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    with _members(lowering, shape[:-2], a, b, c) as (a, b, c):
        sizes = columns, rows, inner
        _call(lowering, "dgemm", how_b, how_a, *sizes, 1.0, b, lead_b, a, lead_a, 0.0, c, columns)
    return result


def _on_triangle(routine: str, lowering: Lowering, node: Node, a: Any) -> list[Buffer]:
    """For a routine that overwrites each lower triangle: a copy that it has run on, and `info`."""
    result, failed = (lowering.new(own.shape) for own in node.types)
    lowering.copied(a, result)
    n = result.shape[-1]
    with _members(lowering, result.shape[:-2], result, failed) as (member, status):
        _call(lowering, routine, "U", n, member, n, status)
    return [result, failed]


def _tiled_cholesky(lowering: Lowering, node: Node, a: Any) -> Buffer:
    shape, routines = node.types[0].shape, cholesky.routines(machine.current())
    sizes, upper, inside = _padded(lowering, shape, a)
    with _members(lowering, shape[:-2], upper) as (member,):
        _call(lowering, routines.address, *sizes, member)
    return inside


def _tiled_inverse(lowering: Lowering, node: Node, lower: Any) -> Buffer:
    shape, routines = node.types[0].shape, cholesky.routines(machine.current())
    if node.inputs[0].node.kind == "tiled_cholesky":  # Its padding is still around it.
        sizes = cholesky.padding(shape[-1], machine.current())
        upper = lower._replace(shape=(*shape[:-2], sizes.rows, sizes.stride))
    else:
        sizes, upper, _ = _padded(lowering, shape, lower)
    scratch, inverse = lowering.new(upper.shape[-2:]), lowering.new(upper.shape)
    with _members(lowering, shape[:-2], upper, inverse) as (member, result):
        _call(lowering, routines.others[0], *sizes, member, scratch, result)
    return inverse._replace(shape=shape)


def _padded(lowering: Lowering, shape: Sizes, a: Any) -> tuple[cholesky.Padding, Buffer, Buffer]:
    """The transposes in the corners of identities; and the matrices themselves, as a view."""
    *batch, n, _ = shape
    sizes, swapped = cholesky.padding(n, machine.current()), (*range(len(batch)), -1, -2)
    upper = lowering.new((*batch, sizes.rows, sizes.stride))
    lowering.steps.append(Fill(upper, 0))
    diagonal = upper._replace(
        shape=upper.shape[:-1], strides=(*upper.strides[:-2], sizes.stride + 1)
    )
    lowering.copied(np.ones(()), diagonal)
    corner = lowering.copied(lowering.buffer(a).transposed(swapped), upper._replace(shape=shape))
    return sizes, upper, corner.transposed(swapped)


def _solve_triangular(lowering: Lowering, node: Node, a: Any, b: Any) -> Buffer:
    x = lowering.copied(b, lowering.new(node.types[0].shape))
    a, how, lead = _readable(lowering, lowering.buffer(a))
    side = "U" if node.data == (how == "N") else "L"
    rows, columns = x.shape[-2:]
    with _members(lowering, x.shape[:-2], a, x) as (triangle, member):
        operands = triangle, lead, member, columns
        if x.size and columns == 1:
            _call(lowering, "dtrsv", side, "T" if how == "N" else "N", "N", rows, *operands)
        elif x.size:
            _call(lowering, "dtrsm", "R", side, how, "N", columns, rows, 1.0, *operands)
    return x


def _gesv(lowering: Lowering, node: Node, a: Any, b: Any) -> list[Buffer]:
    x, lu = (
        lowering.copied(v, lowering.new(t.shape, -2))
        for v, t in zip((b, a), node.types, strict=False)
    )
    pivots, failed = (lowering.new(t.shape) for t in node.types[2:])
    lowering.steps.append(Fill(pivots, 0))
    n, columns = x.shape[-2:]
    orders = pivots._replace(shape=(*pivots.shape, 1), strides=(*pivots.strides, 0))
    with _members(lowering, x.shape[:-2], lu, x, orders, failed) as (matrix, member, order, status):
        _call(lowering, "dgesv", n, columns, matrix, n, order, member, n, status)
    return [x, lu, pivots, failed]


def _empty(lowering: Lowering, node: Node, *inputs: Any) -> list[Any]:
    """Only empty matrices, whose determinant is 1, get here: `expand` rewrites all others."""
    return [np.full(t.shape, value) for t, value in zip(node.types, (0.0, 1.0, 0.0), strict=False)]


def _readable(lowering: Lowering, matrices: Buffer) -> tuple[Buffer, str, int]:
    """The array or a copy; whether BLAS must transpose what it sees; and its leading dimension."""
    (rows, columns), (down, across) = matrices.shape[-2:], matrices.strides[-2:]
    if across == 1 and down >= columns:
        return matrices, "N", down
    if down == 1 and across >= rows:
        return matrices, "T", across
    return lowering.copied(matrices, lowering.new(matrices.shape)), "N", max(columns, 1)


@contextmanager
def _members(lowering: Lowering, batch: Sizes, *arrays: Buffer) -> Iterator[list[Buffer]]:
    """Repeats what is added within for each member, and gives that member's matrices."""
    members = [array.spread(batch + array.shape[-2:]) for array in arrays]
    with ExitStack() as loops:
        for size in batch:
            counter = loops.enter_context(lowering.repeating(size))
            members = [member.at(counter) for member in members]
        yield members


def _call(lowering: Lowering, routine: str | int, *arguments: Buffer | str | int | float) -> None:
    """Every argument goes by pointer, so numbers and letters join the constants, by their bits."""

    def placed(value: Any) -> Buffer:
        if isinstance(value, Buffer):
            return value
        number = np.array(ord(value) if isinstance(value, str) else value)
        return lowering.buffer(number.view(np.float64))

    address = _address(routine) if isinstance(routine, str) else routine
    lowering.steps.append(Routine(list(map(placed, (address, *arguments)))))


@cache
def _address(name: str) -> int:
    from scipy.linalg import cython_blas, cython_lapack

    capsule = {**cython_blas.__pyx_capi__, **cython_lapack.__pyx_capi__}[name]
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
        ("PyCapsule_GetName", ctypes.pythonapi)
    )
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return pointer(capsule, label(capsule))


RULES: dict[str, Callable[..., Any]] = {
    "matmul": _matmul,
    "potrf": partial(_on_triangle, "dpotrf"),
    "potri": partial(_on_triangle, "dpotri"),
    "tiled_cholesky": _tiled_cholesky,
    "tiled_cholesky_inverse": _tiled_inverse,
    "gesv": _gesv,
    "solve_triangular": _solve_triangular,
    "cholesky": _empty,
    "cholesky_inverse": _empty,
    "solve": _empty,
}
