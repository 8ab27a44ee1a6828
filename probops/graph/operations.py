"""The graph's few operations, in which NumPy's functions and every derivative are written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from probops.arrays.devices import FLOAT64, Array, DType, move
from probops.arrays.inputs import as_operand, as_written
from probops.arrays.sparse import is_sparse
from probops.formula import derivatives
from probops.formula.graph import Block, Expr
from probops.formula.operations import where
from probops.graph.nodes import Sizes, Traced, Type, constant_of, current, record, refusal
from probops.kernels import formula_of
from probops.shapes import Spec, broadcast_named

Ranges: TypeAlias = tuple[range, ...]
"""A slice along each axis, which unlike Python's own can be hashed."""
Vjp: TypeAlias = Callable[[list[Traced], list[Traced], list[Traced], list[bool]], Sequence[Any]]
"""From the inputs, the outputs, their cotangents, and which inputs want one: those, or ``None``.

It must close over no traced array, since a loop's derivative calls it on other ones.
"""

LARGEST_WHOLE = 2**53
# Up to this many products, a fused loop is over before BLAS has started.
_FEW_PRODUCTS = 512
# With so few products for each step along a long axis, they all stay in registers.
_THIN = 64


class Map(NamedTuple):
    formula: Block
    shape: Sizes


class Opaque(NamedTuple):
    function: Callable[..., Sequence[Array]]
    is_guarded: bool
    """Whether a last input says if it runs at all. If it does not, its outputs are 0."""


class Custom(NamedTuple):
    """Its first inputs are its outputs, and the others what those are functions of."""

    vjp: Vjp


def lift(value: Any, name: str = "an operand") -> Traced:
    """A traced array as it is, and anything else as a constant, read now."""
    if isinstance(value, Traced):
        return value
    is_number = type(value) in (bool, int, float)
    if is_number and abs(value) < LARGEST_WHOLE:
        return constant(np.array(value), is_weak=True)
    if is_sparse(value):
        raise refusal("meet a sparse matrix but by @", "Write x * (a @ v) or x * linalg.Sparse(a).")
    array, (_, device) = as_operand(value, name)
    if isinstance(array, Traced):
        return array
    if isinstance(array, Spec):
        raise TypeError(f"{name} is a Spec, which has no values to compile a function with")
    if device == "gpu":
        current().device = device
    return constant(move(as_written(value, array), "cpu"), is_weak=is_number)


def constant(array: Array, dtype: DType | None = None, is_weak: bool = False) -> Traced:
    """The axes of a broadcast view stay unstored."""
    array = np.asarray(array)
    stored = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
    check_whole(stored, "a constant")
    data = np.broadcast_to(stored.astype(FLOAT64, order="C"), array.shape)
    return record("constant", (), data, Type(array.shape, dtype or array.dtype, is_weak))[0]


def weakened(x: Traced, is_weak: bool) -> Traced:
    """As a Python number, or as no such."""
    if x.is_weak == is_weak:
        return x
    return map_node(
        formula_of(_listed(itself), 1), [x], x.shape, [Type(x.shape, x.dtype, is_weak)]
    )[0]


def check_whole(array: Array, name: str) -> None:
    is_wide = array.dtype.kind in "iu" and array.dtype.itemsize == 8 and array.size
    if is_wide and max(int(array.max()), -int(array.min())) >= LARGEST_WHOLE:
        raise _inexact(name)


def _inexact(name: str) -> ValueError:
    return ValueError(f"{name} holds an integer of 2**53 or more, where compiled integers end")


def exactness(x: Traced) -> Traced:
    """A step that raises, when it runs, if float64 may have rounded these integers."""

    def refuse(values: Array) -> list[Array]:
        raise _inexact("an argument")

    return opaque(refuse, [x], [Type(())], when=each(_is_inexact, x, to=()))[0]


def _is_inexact(x: Expr) -> Expr:
    return where(abs(x) < LARGEST_WHOLE, 0, 1)


def filled(shape: Sizes, value: float, dtype: DType = FLOAT64) -> Traced:
    return constant(np.broadcast_to(np.float64(value), shape), dtype)


def joint_shape(values: Sequence[Traced], owner: str = "an operation") -> Sizes:
    return tuple(broadcast_named(owner, {f"x{i + 1}": v.shape for i, v in enumerate(values)}))


def map_node(
    formula: Block, operands: Sequence[Any], shape: Sizes, types: Sequence[Type]
) -> list[Traced]:
    """Each result of the formula over `shape`, summed down to the shape of its type."""
    return record("map", map(lift, operands), Map(formula, shape), *types)


def each(
    function: Callable[..., Any], *operands: Any, to: Sizes | None = None, dtype: DType = FLOAT64
) -> Traced:
    """A module-level function of scalars at every element, summed down `to` any shape."""
    values = list(map(lift, operands))
    shape = np.broadcast_shapes(joint_shape(values), () if to is None else to)
    own = Type(shape if to is None else to, dtype)
    return map_node(formula_of(_listed(function), len(values)), values, shape, [own])[0]


class _listed(NamedTuple):
    """A function of one result as one of a list, equal wherever the function is."""

    function: Callable[..., Any]

    def __call__(self, *operands: Expr) -> list[Expr]:
        return [self.function(*operands)]


def itself(x: Expr) -> Expr:
    return x


def sum_to(x: Traced, shape: Sizes, dtype: DType | None = None) -> Traced:
    """Summed or broadcast, along each axis, to that shape."""
    if x.shape == shape and dtype in (None, x.dtype):
        return x
    return each(itself, x, to=shape, dtype=dtype or x.dtype)


def frozen(x: Traced) -> Traced:
    """`x`, as a constant to every derivative."""
    return each(derivatives.frozen, x, dtype=x.dtype)


def largest(x: Traced, shape: Sizes) -> Traced:
    """Along the axes on which `shape` has size 1."""
    return x if x.shape == shape else record("max", [x], None, Type(shape, x.dtype))[0]


def cumsum(x: Traced) -> Traced:
    return record("cumsum", [x], None, Type(x.shape, x.dtype))[0]


def whole(shape: Sizes) -> Ranges:
    return tuple(map(range, shape))


def along(shape: Sizes, axis: int, own: range) -> Ranges:
    return tuple(own if a == axis else range(size) for a, size in enumerate(shape))


def as_slices(ranges: Ranges) -> tuple[Any, ...]:
    return *(
        slice(r.start, None if r.stop < 0 else r.stop, r.step) if r else slice(0) for r in ranges
    ), ...


def sliced(x: Traced, ranges: Ranges) -> Traced:
    if ranges == whole(x.shape):
        return x
    return record("slice", [x], ranges, Type(tuple(map(len, ranges)), x.dtype))[0]


def transposed(x: Traced, axes: Sequence[int] | None = None) -> Traced:
    """By default each matrix along the last two axes."""
    order = (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2) if axes is None else tuple(axes)
    if order == tuple(range(x.ndim)):
        return x
    return record("transpose", [x], order, Type(tuple(x.shape[a] for a in order), x.dtype))[0]


def reshaped(x: Traced, shape: Sizes) -> Traced:
    x = x.node.inputs[0] if x.node.kind == "reshape" else x
    return x if x.shape == shape else record("reshape", [x], None, Type(shape, x.dtype))[0]


def assemble(pieces: Sequence[tuple[Ranges, Traced]], like: Type) -> Traced:
    places, values = zip(*pieces, strict=True)
    return record("assemble", values, places, like)[0]


def take(x: Traced, indices: Sequence[Traced]) -> Traced:
    """``x[indices]``. They are of one shape, and known to lie from 0 to below the sizes."""
    own = Type(indices[0].shape + x.shape[len(indices) :], x.dtype)
    return record("take", [x, *indices], None, own)[0]


def scatter_add(values: Traced, indices: Sequence[Traced], shape: Sizes) -> Traced:
    return record("scatter_add", [values, *indices], None, Type(shape, values.dtype))[0]


def checked_index(index: Traced, size: int, axis: int) -> Traced:
    """From 0 to below `size`. One that NumPy would refuse raises, for a traced one when it runs."""

    def refuse(values: Array) -> list[Array]:
        if (is_outside := ~((values >= -size) & (values < size))).any():
            first = f"{float(values[is_outside].reshape(-1)[0]):.0f}"
            raise IndexError(f"index {first} is out of bounds for axis {axis} with size {size}")
        return [np.zeros(())]

    if (values := constant_of(index)) is not None:
        refuse(values)
        return constant(values % max(size, 1), np.dtype(np.intp))
    # As a real, since an integer that was made from NaN is held as NaN.
    real, count = each(itself, index), each(_is_outside, index, size, to=())
    (passed,) = opaque(refuse, [real], [Type(())], when=count)
    return each(_wrapped, index, size, passed, dtype=index.dtype)


def _is_outside(index: Expr, size: Expr) -> Expr:
    return where((index >= -size) & (index < size), 0, 1)


def _wrapped(index: Expr, size: Expr, passed: Expr) -> Expr:
    return where(index < 0, index + size, index) + passed


def matmul(a: Traced, b: Traced, dtype: DType = FLOAT64) -> Traced:
    """Of batches of matrices. A thin or small product is a map and its sum, which can be fused."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    least, middle, most = sorted((rows, inner, columns))
    is_thin = least == 1 or (middle < 24 and least * middle <= _THIN and most >= 256)
    if not is_thin and least * middle * most > _FEW_PRODUCTS:
        return record("matmul", [a, b], None, Type((*batch, rows, columns), dtype))[0]
    left, right = reshaped(a, (*a.shape, 1)), reshaped(b, (*b.shape[:-2], 1, inner, columns))
    sums = each(Expr.__mul__, left, right, to=(*batch, rows, 1, columns), dtype=dtype)
    return reshaped(sums, (*batch, rows, columns))


def cholesky(a: Traced) -> Traced:
    """From the lower triangles. A member that is not positive definite is NaN throughout."""
    return record("cholesky", [a], None, Type(a.shape, a.dtype))[0]


def cholesky_inverse(lower: Traced) -> Traced:
    """The inverse of ``lower @ lower.T``. Only that triangle is read."""
    return record("cholesky_inverse", [lower], None, Type(lower.shape, lower.dtype))[0]


def _solution(a: Traced, b: Traced) -> Type:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return Type(batch + b.shape[-2:], np.result_type(a.dtype, b.dtype, np.float32))


def solve_triangular(a: Traced, b: Traced, lower: bool) -> Traced:
    """For matrices `b`. Only that triangle of `a` is read."""
    return record("solve_triangular", [a, b], lower, _solution(a, b))[0]


def solve(a: Traced, b: Traced) -> list[Traced]:
    """The solution, NaN where `a` is singular; the determinant's sign; the log of its size.

    `b` has the batch of `a`.
    """
    scalar = Type(a.shape[:-2], _solution(a, b).dtype)
    return record("solve", [a, b], None, _solution(a, b), scalar, scalar)


def opaque(
    function: Callable[..., Sequence[Array]],
    inputs: Sequence[Any],
    types: Sequence[Type],
    vjp: Vjp | None = None,
    when: Traced | None = None,
) -> list[Traced]:
    """``function(*inputs)``, called in Python on arrays of their own dtypes and device.

    Without a `vjp` no gradient may pass through. With `when`, it runs only if that scalar is not 0,
    and otherwise gives zeros; the `vjp` then finds that scalar after the inputs.
    """
    values = [*map(lift, inputs), *([] if when is None else [when])]
    outputs = record("opaque", values, Opaque(function, when is not None), *types)
    return outputs if vjp is None else with_vjp(outputs, values, vjp)


def with_vjp(outputs: Sequence[Traced], inputs: Sequence[Traced], vjp: Vjp) -> list[Traced]:
    """The outputs, as functions of these inputs alone, with that derivative."""
    return record("custom", [*outputs, *inputs], Custom(vjp), *(value.type for value in outputs))
