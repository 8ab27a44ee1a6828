"""Products and factorisations, by the BLAS and LAPACK whose addresses SciPy gives out.

Those read matrices by columns, so each sees the transpose of an array that is stored by rows.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from probops.formula.graph import Expr
from probops.formula.operations import floor, from_bits, isnan, log, to_bits, where
from probops.graph import operations as op
from probops.graph.control import repeat
from probops.graph.native import cholesky
from probops.graph.native.steps import Buffer, Fill, Routine, vector_axis
from probops.graph.nodes import Node, Sizes, Traced, Type, again, record
from probops.kernels.llvm import machine

if TYPE_CHECKING:
    from probops.graph.native.lowering import Lowering


def expand(node: Node, inputs: list[Traced]) -> Sequence[Traced]:
    """A node in the terms that the native driver has: LAPACK's bare results, and maps of them."""
    if node.kind == "cumsum":
        (x,) = inputs
        return repeat(
            lambda sums, terms: ([sums[0] + terms[0]],) * 2,
            [op.filled(x.shape[1:], 0)],
            [x],
            len(x),
        )[1]
    if node.kind not in ("cholesky", "cholesky_inverse", "solve") or not inputs[0].size:
        return again(node, inputs)
    a, n = inputs[0], inputs[0].shape[-1]
    if node.kind != "solve" and n in cholesky.SIZES:
        return record(f"tiled_{node.kind}", inputs, None, *node.types)
    status = Type((*a.shape[:-2], 1, 1))
    if node.kind == "cholesky_inverse":
        half, _ = record("potri", inputs, None, Type(a.shape), status)
        return [op.each(_either, np.tri(n), half, op.transposed(half))]
    if node.kind == "cholesky":
        factor, failed = record("potrf", inputs, None, Type(a.shape), status)
        has_nan = op.each(_is_nan, factor.diagonal(0, -2, -1)[..., None], to=status.shape)
        return [op.each(_lower_factor, factor, np.tri(n), failed, has_nan)]
    pairs = Type((*a.shape[:-2], -(-n // 2)))
    x, lu, pivots, failed = record(
        "gesv", inputs, None, node.types[0], Type(a.shape), pairs, status
    )
    rows, diagonal = np.arange(1, n + 1 + n % 2) % (n + 1), lu.diagonal(0, -2, -1)
    one = (*a.shape[:-2], 1)
    flips = op.each(_exchanges, pivots, rows[::2], rows[1::2], to=one)
    flips += op.each(_is_negative, diagonal, to=one)
    size = op.each(_log_size, diagonal, to=one)
    return [op.each(_solution, x, failed), op.each(_sign, flips, size)[..., 0], size[..., 0]]


def _whole(bits: Expr) -> Expr:
    """The integer in the low half."""
    return from_bits((bits & (2**32 - 1)) | to_bits(2.0**52)) - 2.0**52


def _is_nan(x: Expr) -> Expr:
    return where(isnan(x), 1, 0)


def _lower_factor(entry: Expr, is_inside: Expr, failed: Expr, has_nan: Expr) -> Expr:
    return where(_whole(to_bits(failed)) + has_nan == 0, where(is_inside == 0, 0, entry), math.nan)


def _either(is_first: Expr, first: Expr, second: Expr) -> Expr:
    return where(is_first == 0, second, first)


def _solution(x: Expr, failed: Expr) -> Expr:
    return where(_whole(to_bits(failed)) == 0, x, math.nan)


def _exchanges(pair: Expr, first: Expr, second: Expr) -> Expr:
    """Two of LAPACK's 32-bit pivots lie in each float64."""
    bits = to_bits(pair)
    return where(_whole(bits) == first, 0, 1) + where(_whole(bits >> 32) == second, 0, 1)


def _is_negative(x: Expr) -> Expr:
    return where(x < 0, 1, 0)


def _log_size(x: Expr) -> Expr:
    return log(abs(x))


def _sign(flips: Expr, size: Expr) -> Expr:
    return where(
        size > -math.inf, 1 - 2 * (flips - 2 * floor(flips / 2)), where(isnan(size), size, 0)
    )


def _matmul(own: Lowering, node: Node, *factors: Any) -> Buffer:
    """A tall, thin product is stored by columns, along which the maps that read it run."""
    shape = node.types[0].shape
    result = own.new(shape, -2 if vector_axis(shape[-2:]) == 0 else -1)
    a, b, c = *map(own.buffer, factors), result
    if result.strides[-1] != 1:
        axes = ([*range(len(x.shape) - 2), -1, -2] for x in (b, a, c))
        a, b, c = map(Buffer.transposed, (b, a, c), axes)
    (a, how_a, lead_a), (b, how_b, lead_b) = _readable(own, a), _readable(own, b)
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    with _members(own, shape[:-2], a, b, c) as (a, b, c):
        sizes = columns, rows, inner
        _call(own, "dgemm", how_b, how_a, *sizes, 1.0, b, lead_b, a, lead_a, 0.0, c, columns)
    return result


def _potrf(own: Lowering, node: Node, a: Any) -> list[Buffer]:
    factor, failed = own.copied(a, own.new(node.types[0].shape)), own.new(node.types[1].shape)
    n = factor.shape[-1]
    with _members(own, factor.shape[:-2], factor, failed) as (member, status):
        _call(own, "dpotrf", "U", n, member, n, status)
    return [factor, failed]


def _potri(own: Lowering, node: Node, lower: Any) -> list[Buffer]:
    """The lower triangle of the inverse."""
    half, failed = own.copied(lower, own.new(node.types[0].shape)), own.new(node.types[1].shape)
    n = half.shape[-1]
    with _members(own, half.shape[:-2], half, failed) as (member, status):
        _call(own, "dpotri", "U", n, member, n, status)
    return [half, failed]


def _tiled_cholesky(own: Lowering, node: Node, a: Any) -> Buffer:
    shape, routines = node.types[0].shape, cholesky.routines(machine.current())
    sizes, upper, inside = _padded(own, shape, a)
    with _members(own, shape[:-2], upper) as (member,):
        _call(own, routines.address, *sizes, member)
    return inside


def _tiled_inverse(own: Lowering, node: Node, lower: Any) -> Buffer:
    shape, routines = node.types[0].shape, cholesky.routines(machine.current())
    if node.inputs[0].node.kind == "tiled_cholesky":  # Its padding is still around it.
        sizes = cholesky.padding(shape[-1], machine.current())
        upper = lower._replace(shape=(*shape[:-2], sizes.rows, sizes.stride))
    else:
        sizes, upper, _ = _padded(own, shape, lower)
    scratch, inverse = own.new(upper.shape[-2:]), own.new(upper.shape)
    with _members(own, shape[:-2], upper, inverse) as (member, result):
        _call(own, routines.others[0], *sizes, member, scratch, result)
    return inverse._replace(shape=shape)


def _padded(own: Lowering, shape: Sizes, a: Any) -> tuple[cholesky.Padding, Buffer, Buffer]:
    """The transposes in the corners of identities; and the matrices themselves, as a view."""
    *batch, n, _ = shape
    sizes, swapped = cholesky.padding(n, machine.current()), (*range(len(batch)), -1, -2)
    upper = own.new((*batch, sizes.rows, sizes.stride))
    own.steps.append(Fill(upper, 0))
    diagonal = upper._replace(
        shape=upper.shape[:-1], strides=(*upper.strides[:-2], sizes.stride + 1)
    )
    own.copied(np.ones(()), diagonal)
    corner = own.copied(own.buffer(a).transposed(swapped), upper._replace(shape=shape))
    return sizes, upper, corner.transposed(swapped)


def _solve_triangular(own: Lowering, node: Node, a: Any, b: Any) -> Buffer:
    x, (a, how, lead) = own.copied(b, own.new(node.types[0].shape)), _readable(own, own.buffer(a))
    side = "U" if node.data == (how == "N") else "L"
    rows, columns = x.shape[-2:]
    with _members(own, x.shape[:-2], a, x) as (triangle, member):
        operands = triangle, lead, member, columns
        if x.size and columns == 1:
            _call(own, "dtrsv", side, "T" if how == "N" else "N", "N", rows, *operands)
        elif x.size:
            _call(own, "dtrsm", "R", side, how, "N", columns, rows, 1.0, *operands)
    return x


def _gesv(own: Lowering, node: Node, a: Any, b: Any) -> list[Buffer]:
    x, lu = (own.copied(v, own.new(t.shape, -2)) for v, t in zip((b, a), node.types, strict=False))
    pivots, failed = (own.new(t.shape) for t in node.types[2:])
    own.steps.append(Fill(pivots, 0))
    n, columns = x.shape[-2:]
    with _members(
        own,
        x.shape[:-2],
        lu,
        x,
        pivots._replace(shape=(*pivots.shape, 1), strides=(*pivots.strides, 0)),
        failed,
    ) as (matrix, member, order, status):
        _call(own, "dgesv", n, columns, matrix, n, order, member, n, status)
    return [x, lu, pivots, failed]


def _empty(own: Lowering, node: Node, *inputs: Any) -> list[Any]:
    """Of matrices with no entries, whose determinant is 1."""
    return [np.full(t.shape, value) for t, value in zip(node.types, (0.0, 1.0, 0.0), strict=False)]


def _readable(own: Lowering, matrices: Buffer) -> tuple[Buffer, str, int]:
    """The array or a copy; whether BLAS must transpose what it sees; and its leading dimension."""
    (rows, columns), (down, across) = matrices.shape[-2:], matrices.strides[-2:]
    if across == 1 and down >= columns:
        return matrices, "N", down
    if down == 1 and across >= rows:
        return matrices, "T", across
    return own.copied(matrices, own.new(matrices.shape)), "N", max(columns, 1)


@contextmanager
def _members(own: Lowering, batch: Sizes, *arrays: Buffer) -> Iterator[list[Buffer]]:
    """Repeats what is added within for each member, and gives that member's matrices."""
    members = [array.spread(batch + array.shape[-2:]) for array in arrays]
    with ExitStack() as loops:
        for size in batch:
            counter = loops.enter_context(own.repeating(size))
            members = [member.at(counter) for member in members]
        yield members


def _call(own: Lowering, routine: str | int, *arguments: Buffer | str | int | float) -> None:
    """Every argument goes by pointer, so numbers and letters join the constants, by their bits."""

    def placed(value: Any) -> Buffer:
        if isinstance(value, Buffer):
            return value
        number = np.array(ord(value) if isinstance(value, str) else value)
        return own.buffer(number.view(np.float64))

    address = _address(routine) if isinstance(routine, str) else routine
    own.steps.append(Routine(list(map(placed, (address, *arguments)))))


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
    "potrf": _potrf,
    "potri": _potri,
    "tiled_cholesky": _tiled_cholesky,
    "tiled_cholesky_inverse": _tiled_inverse,
    "gesv": _gesv,
    "solve_triangular": _solve_triangular,
    "cholesky": _empty,
    "cholesky_inverse": _empty,
    "solve": _empty,
}
