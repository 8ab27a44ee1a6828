"""Gradients by an operator's parameters: of bilinear forms, and of the log determinant.

Each is keyed as `parameters`, has its parameter's own shape, and is in float64.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from probops.arrays.devices import FLOAT64, Array, cast, quiet
from probops.arrays.matrices import by_columns, fold, sum_to, transposed
from probops.linalg.factors.definiteness import EPS
from probops.linalg.gradients.cotangents import Cotangent, Outer, Total, Weighted
from probops.objects.trees import under, within
from probops.runtime.caching import cached

if TYPE_CHECKING:
    from probops.linalg.base import LinearOperator

Keys: TypeAlias = Sequence[str]
Gradients: TypeAlias = dict[str, Array]


@quiet
def form_gradient(op: LinearOperator, left: Array, right: Array, keys: Keys) -> Gradients:
    """Of the sum of ``left @ op @ right``, over vectors that broadcast with the batch."""
    xp, batch = op._xp, tuple(op.batch_shape)
    shape = np.broadcast_shapes(left.shape[:-1], right.shape[:-1], batch)
    sides = (xp.moveaxis(fold(cast(v, FLOAT64), shape, batch, 1), 0, -1) for v in (left, right))
    return pull(op._precise, Outer(*sides), keys)


@quiet
def logdet_gradient(op: LinearOperator, weights: Array, keys: Keys) -> Gradients:
    """Of the sum of ``weights * log|det op|``, for weights that broadcast with the batch."""
    if not keys:
        return {}
    weights = sum_to(cast(op._xp.asarray(weights), FLOAT64), tuple(op.batch_shape))
    return _finished(op, keys, lambda: op._precise._logdet_gradient(weights, keys))


def pull(op: LinearOperator, g: Cotangent, keys: Keys) -> Gradients:
    """From the derivative by a float64 operator's entries to those by its parameters."""
    if isinstance(g, Total):
        return added(pull(op, term, keys) for term in g.terms)
    if isinstance(g, Weighted) and isinstance(g.inner, Inverted) and g.inner.op is op:
        return logdet_gradient(op, g.weights, keys)
    own = g.folded(tuple(op.batch_shape)) if type(g) is Outer else g
    return _finished(op, keys, lambda: op._gradient(own, keys))


def _finished(op: LinearOperator, keys: Keys, compute: Callable[[], Gradients]) -> Gradients:
    if not keys:
        return {}
    arrays = op._arrays()
    if 0 in (op._rows, op._columns, *op.batch_shape):
        return {key: op._xp.zeros(arrays[key].shape) for key in keys}
    gradients = compute()
    return {key: sum_to(gradients[key], arrays[key].shape) for key in keys}


def of_part(path: str, keys: Keys, compute: Callable[[Keys], Gradients]) -> Gradients:
    """The gradients by a part, which is an operator or was passed as a matrix, if any is wanted."""
    if path in keys:
        return {path: compute(["matrix"])["matrix"]}
    own = within(path, keys)
    return under(path, compute(own)) if own else {}


def pull_part(path: str, op: LinearOperator, g: Cotangent, keys: Keys) -> Gradients:
    return of_part(path, keys, partial(pull, op, g))


def added(terms: Iterable[Gradients]) -> Gradients:
    total: Gradients = {}
    for term in terms:
        for key, gradient in term.items():
            total[key] = total[key] + gradient if key in total else gradient
    return total


class Inverted(Cotangent):
    """``inverse(op).T``: that of the log determinant."""

    def __init__(self, op: LinearOperator) -> None:
        self.op, self.is_symmetric = op, bool(op._symmetry(EPS))

    @cached
    def _entries(self) -> Array:
        self.op._require_room(self.op.shape.size, "a gradient")
        return transposed(self.transposed_times(self.op._xp.eye(self.op._rows)))

    def dense(self) -> Array:
        return self._entries

    def diagonal(self) -> Array:
        diagonal = self.op._inverse_diagonal()
        return super().diagonal() if diagonal is None else diagonal

    def at(self, rows: Array, columns: Array) -> Array:
        structure = self.op._structure
        return structure._inverted().at(rows, columns) if structure else super().at(rows, columns)

    def times(self, matrix: Array) -> Array:
        return _solved(self.op if self.is_symmetric else self.op.T, matrix)

    def transposed_times(self, matrix: Array) -> Array:
        return _solved(self.op, matrix)


def _solved(op: LinearOperator, matrix: Array) -> Array:
    return by_columns(op._factor.solve, tuple(op.batch_shape), matrix)
