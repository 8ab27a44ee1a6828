"""A semidefinite matrix on its range, where it has an inverse and a determinant."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

from probops.arrays.devices import Array
from probops.arrays.matrices import decompose, dot, largest, matvec, symmetric_part, transposed
from probops.linalg.base import LinearOperator
from probops.linalg.factors.base import Factor, FunctionFactor, LogDet
from probops.linalg.factors.definiteness import (
    ASYMMETRIC,
    DEFINITE,
    EPS,
    INDEFINITE,
    last_bits,
    spectral_noise,
)
from probops.linalg.gradients.cotangents import Cotangent
from probops.linalg.gradients.pullbacks import Gradients, Keys, pull_part
from probops.linalg.operators.composition import Composition
from probops.linalg.operators.dense import Dense
from probops.linalg.operators.diagonal import Diagonal
from probops.linalg.operators.low_rank import LowRank
from probops.linalg.sparse.matrices import each, is_sparse_kind, matrices_of
from probops.linalg.sparse.pinned import Pinned, PinnedBatch
from probops.linalg.sparse.structure import Members
from probops.linalg.structure import Structure
from probops.objects import attachments
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.runtime.publishing import PickledCall, public


def on_range(op: LinearOperator, is_precision: bool) -> LinearOperator:
    """The operator itself, if its structure shows it to be definite."""
    own = op._precise
    if not op._is_abstract and not (type(own._simplest()) is Dense or is_sparse_kind(own)):
        levels = own._known_definiteness(op._eps)
        if levels is not None and (levels == DEFINITE).all():
            return op
    return op._derive(OnRange, operator=op, is_precision=is_precision) if op._rows != 0 else op


class OnRange(LinearOperator):
    """It counts as definite, and solves with the pseudo-inverse."""

    operator: LinearOperator
    is_precision: bool

    def __init__(self, operator: LinearOperator, is_precision: bool) -> None:
        super().__init__(operator=operator, is_precision=is_precision)
        self._set_shape(operator._rows, operator._rows)

    def _recipe(self) -> Callable[[], Any]:
        """Only a precision's is handed out, inside of the covariance that inverts it."""
        normal = PickledCall(
            partial(public(attachments.normal), 0, precision=self.operator, singular=True)
        )
        return partial(methodcaller("inverse"), PickledCall(methodcaller("covariance"), normal))

    @cached
    def _structure(self) -> PinnedBatch | _Spectral:
        op = self.operator
        if op.shape.size and (is_sparse_kind(op) or isinstance(op, Diagonal)):
            members = each(partial(Pinned, eps=op._eps), matrices_of(op))
            return op._derive(PinnedBatch, members=Members(members))
        return _spectral(op, self.is_precision)

    @property
    def _nullity(self) -> Array:
        return self._structure._nullity

    def _is_outside(self, x: Array, centre: Array, eps: float) -> Array:
        """Whether a point is further from the range than rounding can explain.

        That is the matrix's own, the basis's, which may keep half of its digits, and the point's.
        """
        outside, slack = self._structure._outside(x - centre)
        allowed = slack + eps**0.5 * largest(x - centre) + last_bits(eps) * largest(x)
        return largest(outside) > allowed

    def _matvec(self, v: Array) -> Array:
        return self.operator._matvec(v)

    def _transpose(self) -> LinearOperator:
        return self

    def _entries(self, rows: Array, columns: Array) -> Array:
        return self.operator._entries(rows, columns)

    def _diagonal(self) -> Array:
        return self._xp.maximum(self.operator._diagonal(), 0)

    def _symmetry(self, eps: float) -> bool:
        return True

    def _own_blocks(self) -> None:
        """A block of the pseudo-inverse is not the inverse of a Schur complement."""

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        return pull_part("operator", self.operator, g, keys)


def _spectral(op: LinearOperator, is_precision: bool) -> _Spectral:
    xp, eps, is_symmetric = op._xp, op._eps, op._xp.asarray(True)
    # Entries that are small differences of larger ones have lost more than their last digit.
    tolerance = 1e-6 if eps == EPS else 1e-3
    if (factor := _thin_factor(op)) is not None:
        vectors, values, _ = decompose("svd", factor)
        values = values**2
    else:
        matrix = op._fallback("singular=True")
        asymmetry = largest(matrix - transposed(matrix), (-2, -1))
        is_symmetric = asymmetry <= tolerance * largest(matrix, (-2, -1))
        values, vectors = decompose("eigh", symmetric_part(matrix))
    top, noise = largest(values)[..., None], largest(xp.minimum(values, 0))[..., None]
    # A covariance has SciPy's cutoff. A precision's least eigenvalues are its most important.
    if is_precision:
        cutoff = 8 * spectral_noise(values, eps)
    else:
        cutoff = (1e6 if eps == EPS else 1e3) * eps * top
    is_kept = values > xp.maximum(cutoff, noise)
    levels = xp.where(noise <= tolerance * top, DEFINITE, INDEFINITE)[..., 0]
    levels = xp.where(is_symmetric, levels, ASYMMETRIC)
    dropped = xp.maximum(largest(xp.where(is_kept, 0, values)), eps * top[..., 0])
    values = xp.where(levels[..., None] == DEFINITE, xp.where(is_kept, values, 0), math.nan)
    return op._derive(
        _Spectral,
        vectors=vectors,
        values=values,
        levels=xp.asarray(1.0 * levels),
        slack=xp.asarray(8 * xp.sqrt(dropped)),
    )


def _thin_factor(op: LinearOperator) -> Array | None:
    half = op._half if isinstance(op, Composition) else None
    if half is not None and 0 < half._columns < half._rows:
        return half._fallback("singular=True")
    update = op._own_update(op._eps) if type(op) is LowRank else None
    return update.left if update and update.is_semidefinite and 0 < update.rank < op._rows else None


class _Spectral(Structure):
    vectors = Param(rank=2)
    values = Param(rank=1)
    levels = Param()
    slack = Param()
    """How far from the range the eigenvalues that were dropped could put a point: 8 deviations."""

    def __init__(self, *, validate: bool = True, **arguments: Array) -> None:
        super().__init__(validate=validate, **arguments)
        self._set_shape(self.vectors.shape[-2], self.vectors.shape[-2])

    @property
    def _nullity(self) -> Array:
        return self._rows - (self.values > 0).sum(axis=-1)

    @property
    def _reciprocals(self) -> Array:
        return 1 / self._xp.where(self.values == 0, math.inf, self.values)

    def _outside(self, v: Array) -> tuple[Array, Array]:
        return v - self._scaled_by(self.values > 0, v), self.slack

    def _scaled_by(self, weights: Array, v: Array) -> Array:
        return matvec(self.vectors, weights * matvec(transposed(self.vectors), v))

    def _matvec(self, v: Array) -> Array:
        return self._scaled_by(self.values, v)

    def _symmetry(self, eps: float) -> bool:
        return True

    def _known_definiteness(self, eps: float) -> Array:
        return self.levels.astype(int)

    def _factorise(self) -> Factor:
        logdet = LogDet.of_pivots(self._xp.where(self.values == 0, 1, self.values))
        return FunctionFactor(lambda: logdet, partial(self._scaled_by, self._reciprocals))

    def _inverse_diagonal(self) -> Array:
        return dot(self.vectors * self._reciprocals[..., None, :], self.vectors)

    def _has_root(self, eps: float) -> bool:
        return True

    def _root_times(self, v: Array, transposed: bool) -> Array:
        return self._scaled_by(self._xp.sqrt(self.values), v)
