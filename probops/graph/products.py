"""NumPy's products, diagonals and `numpy.linalg` on traced arrays."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from probops.arrays.devices import FLOAT32, move
from probops.arrays.sparse import is_sparse
from probops.formula.graph import Expr
from probops.formula.operations import scaled
from probops.graph import operations as op
from probops.graph.functions import implements, result_type, select
from probops.graph.nodes import Traced, Type, refusal
from probops.graph.operations import lift
from probops.graph.reductions import root
from probops.graph.shapes import moveaxis
from probops.shapes import Axis, ShapeError, same_size, square_size


@implements((np.matmul, "__call__"))
def _matmul(a: Any, b: Any) -> Any:
    if any(getattr(type(value), "__array_ufunc__", 0) is None for value in (a, b)):
        return NotImplemented
    if is_sparse(a):
        return _sparse_product(a, b)
    if is_sparse(b):
        return _sparse_product(b.T, a.T).T
    a, b = lift(a), lift(b)
    if not (a.ndim and b.ndim):
        raise ValueError("matmul: an operand has no axes; multiply by a scalar with *")
    same_size("matmul", Axis("a", a.shape, -1), Axis("b", b.shape, -min(b.ndim, 2)))
    dtype = result_type(np.multiply, a, b)
    if dtype.kind == "b":
        return _matmul(a.astype(int), b) != 0
    if a.ndim == 1 or b.ndim == 1:  # With no more axes than it needs, it joins other maps.
        if b.ndim == 1:
            return _summed_product(a, b, -1, dtype)
        return _summed_product(a[:, None], b, -2, dtype)
    return op.matmul(a, b, dtype)


def _summed_product(a: Traced, b: Traced, axis: int, dtype: Any) -> Traced:
    shape = list(op.joint_shape([a, b], "matmul"))
    shape[axis] = 1
    return op.each(Expr.__mul__, a, b, to=tuple(shape), dtype=dtype).squeeze(axis)


def _sparse_product(matrix: Any, x: Traced) -> Traced:
    if matrix.ndim != 2 or x.ndim not in (1, 2):
        raise ShapeError(f"matmul: a sparse {matrix.shape} does not multiply a traced {x.shape}")
    same_size("matmul", Axis("a", matrix.shape, -1), Axis("b", x.shape, -x.ndim))
    rows = matrix.tocsr(copy=False)
    return compressed_product(rows.data, rows.indices, rows.indptr, x)


def compressed_product(values: Any, columns: Any, starts: Any, x: Any) -> Traced:
    """Along the first axis of `x`: a `take` of the entries' columns, and a sum into their rows."""
    counts = np.diff(move(starts, "cpu"))
    places = lift(np.repeat(np.arange(len(counts)), counts))
    terms = lift(values).reshape(-1, *[1] * (x.ndim - 1)) * x[move(columns, "cpu")]
    return op.scatter_add(terms, [places], (len(counts), *x.shape[1:]))


@implements(np.dot)
def _dot(a: Any, b: Any) -> Traced:
    a, b = lift(a), lift(b)
    if not (a.ndim and b.ndim):
        return a * b
    return a @ b if b.ndim <= 2 else _tensordot(a, b, ([-1], [-2]))


@implements(np.inner)
def _inner(a: Any, b: Any, /) -> Traced:
    return _tensordot(a, b, ([-1], [-1])) if np.ndim(a) and np.ndim(b) else lift(a) * b


@implements(np.outer)
def _outer(a: Any, b: Any) -> Traced:
    return lift(a).reshape(-1, 1) * lift(b).reshape(-1)


@implements((np.vecdot, "__call__"))
def _vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Traced:
    a, b = (moveaxis(lift(x), axis, -1) for x in (x1, x2))
    same_size("vecdot", Axis("a", a.shape, -1), Axis("b", b.shape, -1))
    return _einsum("...i,...i->...", a, b)


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Traced:
    """Every window of the longer, times the shorter."""
    long, short = sorted((np.atleast_1d(lift(x)) for x in (a, v)), key=len, reverse=True)
    if long.ndim != 1 or short.ndim != 1 or not short.size:
        raise ValueError("convolve: both arrays must have one axis, and not be empty")
    n = len(short)
    widths = {"full": (n - 1, n - 1), "same": (n // 2, (n - 1) // 2), "valid": (0, 0)}
    if mode not in widths:
        raise ValueError(f"convolve: mode must be 'full', 'same' or 'valid', not {mode!r}")
    padded = np.pad(long, widths[mode])
    return _matmul(padded[np.arange(len(padded) - n + 1)[:, None] + np.arange(n)[::-1]], short)


@implements(np.kron)
def _kron(a: Any, b: Any) -> Traced:
    a, b = lift(a), lift(b)
    rank = max(a.ndim, b.ndim)
    left, right = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    product = a.reshape([m for n in left for m in (n, 1)]) * b.reshape(
        [m for n in right for m in (1, n)]
    )
    return product.reshape([m * n for m, n in zip(left, right, strict=True)])


@implements(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Traced:
    a, b = lift(a), lift(b)
    own, other = (
        (range(-axes, 0), range(axes))
        if isinstance(axes, int | np.integer)
        else map(np.atleast_1d, axes)
    )
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for i, j in zip(own, other, strict=True):
        same_size(
            "tensordot",
            Axis("a", a.shape, i % a.ndim - a.ndim),
            Axis("b", b.shape, j % b.ndim - b.ndim),
        )
        right[j] = left[i]
    kept = [name for name in left + right if (name in left) != (name in right)]
    return _contracted([(a, left), (b, right)], kept)


@implements(np.einsum)
def _einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Traced:
    if not isinstance(subscripts, str):
        raise refusal("go to einsum with lists of axes", "Write the subscripts as a string.")
    values = list(map(lift, operands))
    # NumPy checks the subscripts and the sizes, and chooses the order of the products.
    dummies = [np.broadcast_to(False, value.shape) for value in values]
    path = np.einsum_path(subscripts, *dummies, optimize=("greedy", 2**62))[0][1:]
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")

    def names(text: str, ndim: int) -> list[Any]:
        before, dots, after = text.partition("...")
        return [*before, *range(len(before + after) - ndim if dots else 0, 0), *after]

    terms = [(x, names(text, x.ndim)) for x, text in zip(values, inputs.split(","), strict=True)]
    spread = max(sum(isinstance(name, int) for name in own) for _, own in terms)
    if not arrow:
        output = "..." + "".join(c for c in sorted(string.ascii_letters) if inputs.count(c) == 1)
    kept = names(output, len(output.replace("...", "")) + spread)
    for chosen in path[:-1]:
        group = [terms[i] for i in chosen]
        terms = [term for i, term in enumerate(terms) if i not in chosen]
        later = {*kept, *(name for _, own in terms for name in own)}
        own = list(dict.fromkeys(name for _, axes in group for name in axes if name in later))
        terms.append((_contracted(group, own), own))
    return _contracted(terms, kept)


def _contracted(terms: Sequence[tuple[Traced, list[Any]]], kept: list[Any]) -> Traced:
    """The product of arrays with named axes, summed over the names that are not kept."""
    terms = [_distinct(*term) for term in terms]
    sizes: dict[Any, int] = {}
    for x, own in terms:
        sizes |= {name: n for name, n in zip(own, x.shape, strict=True) if sizes.get(name, 1) == 1}
    summed = [name for name in sizes if name not in kept]

    def arranged(x: Traced, own: list[Any], order: list[Any]) -> Traced:
        """With its axes in that order, and of size 1 for the names that it lacks."""
        moved = op.transposed(x, [own.index(name) for name in order if name in own])
        return op.reshaped(moved, tuple(x.shape[own.index(n)] if n in own else 1 for n in order))

    if len(terms) == 2 and all(name in own for name in summed for _, own in terms):
        (a, left), (b, right) = terms
        rows, columns = ([n for n in kept if n not in other] for other in (right, left))
        batch = [name for name in kept if name not in rows + columns]

        def matrices(x: Traced, own: list[Any], first: list[Any], second: list[Any]) -> Traced:
            x = arranged(x, own, batch + first + second)
            lead, core = x.shape[: len(batch)], [[sizes[n] for n in ns] for ns in (first, second)]
            return op.sum_to(x, (*lead, *core[0], *core[1])).reshape(*lead, *map(math.prod, core))

        if min(math.prod(sizes[n] for n in group) for group in (rows, summed, columns)) > 1:
            product = matrices(a, left, rows, summed) @ matrices(b, right, summed, columns)
            order = batch + rows + columns
            return arranged(product.reshape([sizes[name] for name in order]), order, kept)
    factors = [arranged(x, own, kept + summed) for x, own in terms]
    product = math.prod(factors[1:], start=factors[0])
    return product.sum(axis=tuple(range(len(kept), product.ndim)), dtype=product.dtype)


def _distinct(x: Traced, names: list[Any]) -> tuple[Traced, list[Any]]:
    """With the diagonal taken wherever a name is repeated."""
    for first, name in enumerate(names):
        if name in names[first + 1 :]:
            second = names.index(name, first + 1)
            rest = [own for i, own in enumerate(names) if i not in (first, second)]
            return _distinct(_diagonal(x, 0, first, second), [*rest, name])
    return x, names


@implements(np.diagonal)
def _diagonal(a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    x = moveaxis(a, (axis1, axis2), (-2, -1))
    *batch, rows, columns = x.shape
    places = _diagonal_places(rows, columns, offset)
    flat = op.reshaped(x, (*batch, rows * columns))
    return op.sliced(flat, op.along(flat.shape, len(batch), places))


def _diagonal_places(rows: int, columns: int, offset: int) -> range:
    count = max(0, min(rows + min(offset, 0), columns - max(offset, 0)))
    start = offset if offset >= 0 else -offset * columns
    return range(start, start + count * (columns + 1), columns + 1)


@implements(np.diag)
def _diag(v: Traced, k: int = 0) -> Traced:
    if v.ndim == 2:
        return _diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("diag: the input must have one or two axes")
    n = len(v) + abs(k)
    return op.assemble([((_diagonal_places(n, n, k),), v)], Type((n * n,), v.dtype)).reshape(n, n)


@implements(np.trace)
def _trace(a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    return _diagonal(a, offset, axis1, axis2).sum(axis=-1)


def _below(m: Traced, k: int) -> Any:
    return np.tri(m.shape[-2:][0], m.shape[-1], k, bool)


@implements(np.tril)
def _tril(m: Traced, k: int = 0) -> Traced:
    return select(_below(m, k), m, m.dtype.type(0))


@implements(np.triu)
def _triu(m: Traced, k: int = 0) -> Traced:
    return select(_below(m, k - 1), m.dtype.type(0), m)


def _square(a: Any, owner: str) -> Traced:
    x = lift(a)
    if x.ndim < 2:
        raise ShapeError(
            f"{owner}: the matrix must have at least two axes, but has shape {x.shape}"
        )
    square_size(owner, "the matrix", x.shape)
    return x if x.dtype.kind == "f" else x.astype(float)


@implements(np.linalg.cholesky)
def _cholesky(a: Traced, /, *, upper: bool = False) -> Traced:
    x = _square(a, "cholesky")
    return op.cholesky(x.mT).mT if upper else op.cholesky(x)


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Traced:
    a, b = _square(a, "solve"), lift(b)
    if b.ndim == 1:
        return _solve(a, b[:, None])[..., 0]
    same_size("solve", Axis("a", a.shape, -1), Axis("b", b.shape, -2))
    batch, n = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-1]
    b = b if b.dtype.kind == "f" else b.astype(float)
    if a.ndim == 2 and batch:  # One factorisation serves all the members of b.
        columns = moveaxis(b, -2, 0)
        solved = op.solve(a, columns.reshape(n, math.prod(columns.shape[1:])))[0]
        return moveaxis(solved.reshape(columns.shape), 0, -2)
    return op.solve(*(op.sum_to(x, batch + x.shape[-2:]) for x in (a, b)))[0]


@implements(np.linalg.inv)
def _inv(a: Traced) -> Traced:
    x = _square(a, "inv")
    return _solve(x, np.eye(x.shape[-1], dtype=x.dtype))


@implements(np.linalg.slogdet)
def _slogdet(a: Traced) -> Any:
    x = _square(a, "slogdet")
    _, sign, size = op.solve(x, op.filled((*x.shape[:-1], 1), 0, FLOAT32))
    return type(np.linalg.slogdet(np.eye(1)))(sign, size)


@implements(np.linalg.det)
def _det(a: Traced) -> Traced:
    x = _square(a, "det")
    sign, size = _slogdet(x)
    return op.with_vjp([sign * np.exp(size)], [x], _cofactors)[0]


def _cofactors(inputs: list[Traced], outputs: list[Traced], gs: list[Traced], _: Any) -> list[Any]:
    """NaN at a singular matrix, where the chain rule through the logarithm would give a wrong 0."""
    return [op.each(scaled, gs[0][..., None, None], outputs[0][..., None, None] * _inv(*inputs).mT)]


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = x if x.dtype.kind == "f" else x.astype(float)
    is_vector = (x.ndim if axis is None else np.size(axis)) == 1
    if ord is None or ord == (2 if is_vector else "fro"):
        return root((x * x).sum(axis=axis, keepdims=keepdims))
    if not is_vector or ord not in (1, math.inf):
        raise refusal(f"go to norm with ord={ord!r}", "Write it with abs, sum and max.")
    return (np.sum if ord == 1 else np.max)(abs(x), axis=axis, keepdims=keepdims)
