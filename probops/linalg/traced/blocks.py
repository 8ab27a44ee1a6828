"""Blocks of traced covariances, at constant indices, with a low-rank structure kept."""

from __future__ import annotations

from typing import Any

import numpy as np

from probops.arrays.devices import Array
from probops.arrays.matrices import dot, transposed
from probops.graph.operations import frozen, lift, solve_triangular
from probops.linalg.base import LinearOperator
from probops.linalg.conditioning.blocks import Regression
from probops.linalg.conditioning.choice import blocks_of
from probops.linalg.factors.definiteness import EPS
from probops.linalg.operators.composition import Composition
from probops.linalg.operators.conditional import conditional, marginal, selection
from probops.linalg.operators.dense import Dense
from probops.linalg.operators.diagonal import Diag
from probops.linalg.operators.low_rank import LowRankUpdate
from probops.linalg.operators.sum import Sum
from probops.linalg.operators.views import Inverse
from probops.linalg.traced import methods
from probops.linalg.traced.forms import (
    DIAGONALS,
    UPDATES,
    has_own_blocks,
    is_unstructured,
    low_rank_form,
)
from probops.linalg.traced.roots import lower_factor


def _simplest(op: Any) -> Any:
    """With the square of a diagonal or low-rank scale in its own form."""
    half: Any = op._half if type(op) is Composition else None
    if type(half) in DIAGONALS or (type(half) in UPDATES and type(half._base) in DIAGONALS):
        return half._gram()
    return op


def submatrix(op: Any, indices: Array) -> LinearOperator:
    if own := (op := _simplest(op))._restricted(indices):
        return own
    if type(op) in UPDATES:
        u, v = (None if side is None else side[..., indices, :] for side in (op.u, op.v))
        base = op._base and submatrix(op._base, indices)
        return op._like(base, u=u, diag_update=op.diag_update, v=v, core=op.core)
    if has_own_blocks(op):
        return marginal(op, indices)
    if type(op) is Sum:
        return op._each(lambda term: submatrix(term, indices))
    if not op._is_traced:
        return op._derive(Dense, matrix=op._entries(indices, indices))
    if type(op) is Inverse and low_rank_form(op.operator):  # Its Schur complement has that form.
        others = np.delete(np.arange(op._rows), indices)
        return TracedRegression(op.operator, others, indices).remainder()._inverse()
    return op._derive(Dense, matrix=_columns(op, indices)[..., indices, :])


def _columns(op: Any, indices: Array) -> Array:
    if is_unstructured(op):
        return methods.dense(op)[..., indices]
    op._require_room(op.batch_shape.size * op._rows * len(indices), "a block")
    units = (np.arange(op._rows)[:, None] == indices).astype(float)
    return methods.times(op, units)


def _observed(op: Any, indices: Array) -> LinearOperator:
    """That of a precision's inverse is left unformed: a normal's regression does not read it."""
    if type(op) is not Inverse:
        return submatrix(op, indices)
    if has_own_blocks(op):
        return marginal(op, indices)
    choice = selection(op, indices)
    return op._derive(Composition, operators=(choice, op, choice.T))


class TracedRegression(Regression):
    """Where the matrix or the deviations are traced."""

    def __init__(self, op: Any, observed: Array, wanted: Array) -> None:
        self.op, self.seen, self.wanted = _simplest(op), observed, wanted
        self.observed = _observed(self.op, observed)

    def shift(self, deviations: Array) -> Array:
        if type(self.op) is Inverse:
            rest = submatrix(self.op.operator, self.wanted)
            return -methods.solve(rest, self._across(self.op.operator, deviations))
        return self._across(self.op, methods.solve(self.observed, deviations))

    def _across(self, op: Any, vectors: Array) -> Array:
        """The product with the block of the wanted rows and the observed columns."""
        zeros = np.zeros((*vectors.shape[:-1], len(self.wanted)))
        order = np.argsort(np.concatenate([self.seen, self.wanted]))
        whole = np.concatenate([vectors, zeros], axis=-1)[..., order]
        return methods.product(op, whole)[..., self.wanted]

    def stddevs(self) -> Array:
        return np.sqrt(methods.diagonal(self.remainder()))

    def remainder(self) -> LinearOperator:
        op, seen, wanted = self.op, self.seen, self.wanted
        if not op._is_traced:
            return blocks_of(op).split(seen, wanted).remainder()
        if type(op) is Inverse:
            return submatrix(op.operator, wanted)._inverse()
        if has_own_blocks(op):
            return conditional(op, wanted, seen)
        if form := low_rank_form(op):
            return self._of_low_rank(*form)
        rest = submatrix(op, wanted)
        across = lift(transposed(_columns(op, seen)[..., wanted, :]))
        half = solve_triangular(lower_factor(self.observed, op._eps), across, lower=True)
        return op._derive(Dense, matrix=methods.stored(rest, "a block") - half.mT @ half)

    def _of_low_rank(self, d: Array, left: Array, right: Array) -> LinearOperator:
        """The core ``inverse(I + right.T @ left / d)`` of the observed rows has no difference."""
        op, seen, wanted, rank = self.op, self.seen, self.wanted, left.shape[-1]
        base = op._derive(Diag, diag=d[..., wanted])
        if not rank:
            return base
        below, above, noise = left[..., seen, :], right[..., seen, :], d[..., seen, None]
        zeros, units = (noise == 0).sum(), np.eye(rank)
        inner = transposed(above) @ (below / np.where(noise == 0, 1.0, noise))
        core = np.linalg.inv(lift(inner + units))
        # An entry with no noise has no such core, but Woodbury's identity gives its limit.
        gain = methods.solve_if(zeros, self.observed, below)
        limit = units - transposed(above) @ gain
        if left is not right:
            # As many such entries as columns leave only rounding, which would not be symmetric.
            is_zero = (noise == 0).sum(axis=-2, keepdims=True) == rank
            limit = limit - np.where(is_zero, frozen(lift(limit)), 0.0)
            u = left[..., wanted, :] @ np.where(zeros == 0, core, limit)
            return op._derive(LowRankUpdate, base=base, u=u, v=right[..., wanted, :])
        # That is singular. Joseph's form and a few roundings more give it a Cholesky factor.
        limit = limit @ limit.mT + transposed(gain) @ (noise * gain)
        limit = limit * (1 + 8 * rank * EPS * units) + EPS**2 * units
        half = np.linalg.cholesky(np.where(zeros == 0, core, limit))
        return op._derive(LowRankUpdate, base=base, u=left[..., wanted, :] @ half)


def trace_of_quotient(top: Any, bottom: Any) -> Array:
    """``trace(inverse(bottom) @ top)`` for symmetric operators, by whichever has the structure."""
    top, inverse = _simplest(top), _simplest(bottom)._inverse()
    for simple, other in (inverse, top), (top, inverse):
        if (form := low_rank_form(simple)) is not None:
            d, left, right = form
            total = dot(d, methods.diagonal(other))
            if not left.size:
                return total
            return total + (left * methods.times(other, right)).sum(axis=(-2, -1))
    if is_unstructured(top):
        return np.trace(methods.times(inverse, methods.dense(top)), axis1=-2, axis2=-1)
    return methods.diagonal(top._derive(Composition, operators=(inverse, top))).sum(axis=-1)
