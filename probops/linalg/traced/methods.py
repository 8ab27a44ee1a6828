"""An operator's methods on traced arrays: array code where that is all, and else `deferred`.

Operators and vectors are in float64, and either may be constant.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import add, methodcaller
from typing import Any

import numpy as np

from probops.arrays.devices import Array
from probops.arrays.matrices import by_columns, by_rows, concatenate, dot, transposed
from probops.graph import operations
from probops.graph.nodes import Sizes, Traced
from probops.graph.products import compressed_product
from probops.linalg.factors.base import LogDet, NotConverged
from probops.linalg.factors.kronecker_spectrum import kron
from probops.linalg.gradients.cotangents import Cotangent, Entries, OnDiagonal, weigh
from probops.linalg.gradients.pullbacks import Gradients, Keys, form_gradient, logdet_gradient, pull
from probops.linalg.operators.block import BlockDiag, BlockRow
from probops.linalg.operators.circulant import Circulant
from probops.linalg.operators.composition import Composition
from probops.linalg.operators.kronecker import Kronecker
from probops.linalg.operators.sparse import Sparse
from probops.linalg.operators.sum import Sum
from probops.linalg.operators.toeplitz import Toeplitz
from probops.linalg.operators.triangular import Triangular
from probops.linalg.operators.views import Inverse, Scaled
from probops.linalg.traced.deferred import deferred
from probops.linalg.traced.forms import DIAGONALS, STORED, UPDATES, is_plain_kernel
from probops.shapes.spec import is_traced

# No parameter can have this name.
_VECTORS = "the vectors"


def product(op: Any, v: Array) -> Array:
    kind = type(op)
    if kind in DIAGONALS + STORED or not (op._is_traced or is_traced(v)):
        return op._matvec(v)
    if kind in UPDATES:
        update = op._on(None)._matvec(v)
        return update if op._base is None else update + product(op._base, v)
    if kind is Sum:
        return reduce(add, (product(term, v) for term in op.operators))
    if kind is Composition:
        return reduce(lambda x, member: product(member, x), reversed(op.operators), v)
    if kind is BlockRow:
        pairs = zip(op.operators, op._column_spans, strict=True)
        return reduce(add, (product(member, v[..., span]) for member, span in pairs))
    if kind is Scaled:
        return op.multiplier[..., None] * product(op.operator, v)
    if kind is Inverse:
        return solve(op.operator, v)
    if kind is Sparse:
        columns, starts, _ = op._pattern
        sums: Array = compressed_product(vars(op)["matrix"], columns, starts, np.moveaxis(v, -1, 0))
        return np.moveaxis(sums, 0, -1)

    def pulled(own: Any, keys: Keys, g: Array, x: Array) -> Gradients:
        gradients = form_gradient(own, g, _unless_idle(g, x), _parameters(keys))
        return gradients | ({_VECTORS: own.T._matvec(g)} if _VECTORS in keys else {})

    return deferred(op, kind._matvec, pulled, (*_batch(op, v), op._rows), {_VECTORS: v})


def solve(
    op: Any, v: Array, quadratic: bool = False, solver: Any = None, when: Traced | None = None
) -> Array:
    """`solvevec` or `inv_quad`. A traced member that is singular gives NaN."""
    if solver is None and when is None and not (op._is_traced or is_traced(v)):
        return op._solved(f"{type(op).__name__}.solve", v, op._validate, quadratic)
    if solver is None and not op._is_traced and op._validate:
        op._require_regular(f"{type(op).__name__}.solve")
    if solver is None and type(op) in (*DIAGONALS, Triangular):
        x = _substituted(op, v) + _unless_singular(op)[..., None]
        return dot(v, x) if quadratic else x

    def solved(own: Any, x: Array, quadratic: bool = False) -> Array:
        if solver is None:
            return own._solved("solve", x, False, quadratic)
        try:
            solution = solver._solve(own, x)
        except np.linalg.LinAlgError as error:
            return x[..., 0 if quadratic else slice(None)] * _nan_for(error)
        return dot(x, solution) if quadratic else solution

    def pulled(own: Any, keys: Keys, g: Array, x: Array) -> Gradients:
        g = g[..., None] if quadratic else g
        solution = _unless_idle(g, solved(own, x))
        by_x = _unless_idle(g, solved(own.T if solver is None else own, g * x if quadratic else g))
        gradients = form_gradient(own, -by_x, solution, _parameters(keys))
        return gradients | {_VECTORS: by_x + g * solution if quadratic else by_x}

    shape = _batch(op, v) + (() if quadratic else (op._rows,))
    return deferred(op, partial(solved, quadratic=quadratic), pulled, shape, {_VECTORS: v}, when)


def solve_if(when: Array, op: Any, matrix: Array) -> Array:
    """The solution for each column, or 0 at no cost where the scalar `when` is 0."""
    solved = partial(solve, op, when=operations.lift(when))
    return np.where(when == 0, 0.0, by_columns(solved, tuple(op.batch_shape), matrix))


def times(op: Any, matrix: Array) -> Array:
    return by_columns(partial(product, op), tuple(op.batch_shape), matrix)


def _nan_for(error: np.linalg.LinAlgError) -> float:
    """An invalid matrix gives NaN, but a solver that needs more iterations must say so."""
    if isinstance(error, NotConverged):
        raise error
    return math.nan


def _substituted(op: Any, v: Array) -> Array:
    if type(op) is not Triangular:
        return v / op._values
    matrix = operations.lift(op.matrix)

    def solve_rows(rows: Array) -> Array:
        return operations.solve_triangular(matrix, operations.lift(rows).mT, op.lower).mT

    return by_rows(solve_rows, matrix.shape[:-2], v)


def _unless_singular(op: Any) -> Array:
    return np.where(np.any(op._diagonal() == 0, axis=-1), math.nan, 0.0)


def slogdet(op: Any) -> LogDet:
    if not op._is_traced:
        return op._logdet
    if type(op) in (*DIAGONALS, Triangular):
        pivots = op._diagonal()
        if type(op) is Triangular:
            pivots = np.where(np.isnan(op._dense()).any(axis=(-2, -1))[..., None], math.nan, pivots)
        sign = np.sign(pivots).prod(axis=-1)
        return LogDet(operations.frozen(sign), np.log(abs(pivots)).sum(axis=-1))
    batch = tuple(op.batch_shape)
    sign = deferred(op, lambda own: own._logdet.sign, None, batch)
    return LogDet(sign, deferred(op, lambda own: own._logdet.logabsdet, _of_logdet, batch))


def _of_logdet(op: Any, keys: Keys, g: Array) -> Gradients:
    return logdet_gradient(op, g, keys)


def definite_logdet(op: Any, eps: float, least: int, when: Traced | None = None) -> Array:
    """NaN for a member that is less definite than that."""

    def invalid(own: Any) -> Array:
        is_valid = own._factor.is_definite or own._definiteness(eps) >= least
        return own._xp.where(own._xp.asarray(is_valid), 0.0, math.nan)

    def logdet(own: Any, *_: Array) -> Array:
        return own._logdet.logabsdet + invalid(own)

    def pulled(own: Any, keys: Keys, g: Array) -> Gradients:
        return logdet_gradient(own, g + weigh(g, invalid(own), 0), keys)

    if not op._is_traced and when is None:
        return logdet(op)
    # A constant operator has no array by which to tell the device.
    operands = {} if op._is_traced else {_VECTORS: np.zeros(())}
    return deferred(op, logdet, pulled, tuple(op.batch_shape), operands, when)


def estimated(op: Any, estimate: Callable[[Any], Any]) -> list[Array]:
    """A random log determinant and its standard error."""

    def both(own: Any) -> Array:
        try:
            return own._xp.stack(own._xp.broadcast_arrays(*estimate(own)))
        except np.linalg.LinAlgError as error:
            return own._xp.asarray(_nan_for(error))

    advice = "an estimate by Lanczos has no gradient; write op.logdet() with no solver"
    return list(deferred(op, both, advice, (2, *op.batch_shape)))


def diagonal(op: Any) -> Array:
    kind, size = type(op), min(op._rows, op._columns)
    if not op._is_traced or kind in DIAGONALS or _has_traceable_entries(op):
        return op._diagonal()
    if kind in UPDATES:
        update = op._on(None)._diagonal()
        return update if op._base is None else update + diagonal(op._base)
    if kind is Sum:
        return reduce(add, map(diagonal, op.operators))
    if kind is Scaled:
        return op.multiplier[..., None] * diagonal(op.operator)
    if kind is BlockDiag and op._all_square:
        return concatenate(list(map(diagonal, op.operators)))
    if kind is Kronecker and op._all_square:
        return kron(list(map(diagonal, op.operators)))
    if kind is Composition and op._half and type(op._half) in STORED:
        return dot(op._half._dense(), op._half._dense())
    pulled = _by_entries(lambda own, g: OnDiagonal(g, own))
    return deferred(op, kind._diagonal, pulled, (*op.batch_shape, size))


def _has_traceable_entries(op: Any) -> bool:
    return type(op) in (*STORED, Toeplitz, Circulant) or is_plain_kernel(op)


def dense(op: Any) -> Array:
    kind = type(op)
    if not op._is_traced or _has_traceable_entries(op):
        return op._dense()
    if kind in DIAGONALS:
        return np.where(np.eye(op._rows, dtype=bool), op._values[..., None, :], 0.0)
    if kind in UPDATES:
        update = op._weighted(op.u) @ transposed(op._right)
        return update if op._base is None else update + dense(op._base)
    if kind is Sum:
        return reduce(add, map(dense, op.operators))
    if kind is Scaled:
        return op.multiplier[..., None, None] * dense(op.operator)
    pulled = _by_entries(lambda _, g: Entries(g))
    return deferred(op, methodcaller("_dense"), pulled, tuple(op.shape))


def stored(op: Any, purpose: str) -> Array:
    """`dense`, for a caller who did not ask for the matrix."""
    op._require_room(op.shape.size, purpose)
    return dense(op)


def _by_entries(cotangent: Callable[[Any, Array], Cotangent]) -> Callable[..., Gradients]:
    return lambda own, keys, g: pull(own, cotangent(own, g), keys)


def _batch(op: Any, v: Array) -> Sizes:
    return np.broadcast_shapes(tuple(op.batch_shape), v.shape[:-1])


def _parameters(keys: Keys) -> Keys:
    return [key for key in keys if key != _VECTORS]


def _unless_idle(g: Array, vectors: Array) -> Array:
    """0 for each vector whose cotangent is 0, even if it is NaN."""
    return weigh((g != 0).any(axis=-1), vectors, 1)
