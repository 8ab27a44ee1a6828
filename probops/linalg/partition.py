"""Blocks of a covariance matrix: what marginals, conditionals and missing data need of it.

A diagonal plus a low-rank matrix keeps that form. Any other operator has the blocks that are asked
for formed densely, up to the limit of the dense fallback.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Protocol

from probops import linalg
from probops.arrays.devices import Array, namespace
from probops.arrays.matrices import decompose, diagonal_of, dot, largest, matvec, transposed
from probops.linalg.base import LinearOperator, TooLarge
from probops.linalg.factors.definiteness import SEMIDEFINITE
from probops.linalg.factors.dense import Stored
from probops.linalg.factors.refinement import probes
from probops.linalg.factors.scaling import is_extreme, units_of
from probops.linalg.factors.update import Update
from probops.linalg.gradients.cotangents import Cotangent
from probops.linalg.operators.composition import Composition
from probops.linalg.operators.dense import Dense
from probops.linalg.operators.diagonal import Diag
from probops.linalg.operators.low_rank import LowRankUpdate
from probops.linalg.operators.views import Inverse
from probops.linalg.rounding import SINGLE_EPS
from probops.runtime.caching import cached
from probops.shapes import broadcast_static_shape


class Regression(Protocol):
    """Of the wanted entries of a Gaussian vector on the observed ones."""

    observed: LinearOperator
    """The covariance of the observed entries."""

    def shift(self, deviations: Array) -> Array:
        """The change of the wanted entries' mean, from the observed ones' deviations."""

    def stddevs(self) -> Array:
        """The roots of the diagonal of `remainder`, whose squares may be out of range."""
        return _roots(self.remainder()._diagonal())

    def remainder(self) -> LinearOperator:
        """The covariance that the wanted entries keep."""


class Blocks(Protocol):
    def submatrix(self, indices: Array) -> LinearOperator: ...

    def split(self, observed: Array, wanted: Array) -> Regression:
        """By two vectors of indices."""

    def masked(self, is_observed: Array) -> Regression:
        """By a batch of masks. A gap is observed as an independent unit normal; all are wanted."""

    @property
    def entries_per_mask(self) -> int: ...


def blocks_of(op: LinearOperator) -> Blocks:
    """Of a symmetric float64 operator."""
    return _in_units(op) or _low_rank_form(op) or op._simplest()._own_blocks() or _DenseBlocks(op)


def trace_of_quotient(top: LinearOperator, bottom: LinearOperator) -> Array:
    """``trace(inverse(bottom) @ top)`` for symmetric float64 operators."""
    inverse = bottom._inverse()
    pairs = (top, inverse), (inverse, top)
    # The low-rank form of an inverse is a difference, and cancels where a precision's does not.
    for simple, other in sorted(pairs, key=lambda pair: isinstance(pair[0], Inverse)):
        if form := _low_rank_form(simple):
            left, right = form.update.sides()
            return dot(form.d, other._diagonal()) + (left * (other @ right)).sum(axis=(-2, -1))
    return (inverse @ top).trace()


def _in_units(op: LinearOperator) -> Blocks | None:
    """For ``a @ a.T``, if rows of ``a`` are so long or short that their squares leave the range."""
    half = op._half if isinstance(op, Composition) else None
    if half is None:
        return None
    sizes = largest(half._matvec(probes(op._xp, len(half.batch_shape), half._columns)), 0)
    if not is_extreme(sizes).any():
        return None
    units = units_of(sizes)
    half = linalg.algebra.product(op._derive(Diag, diag=1 / units), half)
    inner = op._derive(Composition, operators=(half, half.T))
    return _ScaledBlocks(_low_rank_form(inner) or _DenseBlocks(inner), units)


def _congruence(op: LinearOperator, units: Array) -> LinearOperator:
    outer = op._derive(Diag, diag=units)
    return op._derive(Composition, operators=(outer, op, outer))


def _roots(variances: Array) -> Array:
    return namespace(variances).maximum(variances, 0) ** 0.5


def _unless_indefinite(op: LinearOperator) -> Array:
    """What to add to its blocks: NaN for the members that ``validate=False`` let through."""
    try:
        levels = op._xp.asarray(op._definiteness(op._eps))
    except TooLarge:
        return op._xp.zeros((1, 1))
    return op._xp.where(levels >= SEMIDEFINITE, 0.0, math.nan)[..., None, None]


def _low_rank_form(op: LinearOperator) -> _LowRankBlocks | None:
    parts = op._simplest()._over_diagonal()
    if parts is None:
        return None
    d, update = parts
    return _LowRankBlocks(op, d, update if update.right is None else update.symmetrised())


class _ScaledBlocks(NamedTuple):
    """Of a matrix whose rows and columns are those of another in these units."""

    inner: Blocks
    units: Array

    @property
    def entries_per_mask(self) -> int:
        return self.inner.entries_per_mask

    def submatrix(self, indices: Array) -> LinearOperator:
        return _congruence(self.inner.submatrix(indices), self.units[..., indices])

    def split(self, observed: Array, wanted: Array) -> Regression:
        inner = self.inner.split(observed, wanted)
        return _ScaledRegression(inner, self.units[..., observed], self.units[..., wanted])

    def masked(self, is_observed: Array) -> Regression:
        given = namespace(self.units).where(is_observed, self.units, 1.0)
        return _ScaledRegression(self.inner.masked(is_observed), given, self.units)


class _ScaledRegression(Regression):
    def __init__(self, inner: Regression, given: Array, wanted: Array) -> None:
        self.inner, self.given, self.wanted = inner, given, wanted
        self.observed = _congruence(inner.observed, given)

    def shift(self, deviations: Array) -> Array:
        return self.wanted * self.inner.shift(deviations / self.given)

    def stddevs(self) -> Array:
        return self.wanted * self.inner.stddevs()

    def remainder(self) -> LinearOperator:
        return _congruence(self.inner.remainder(), self.wanted)


class _LowRankBlocks(NamedTuple):
    owner: LinearOperator
    d: Array
    update: Update

    @property
    def entries_per_mask(self) -> int:
        return self.d.shape[-1] * (self.update.rank + 1)

    def operator(self, core: Array | None = None) -> LinearOperator:
        base = self.owner._derive(Diag, diag=self.d)
        if not self.update.rank:
            return base._spread(broadcast_static_shape(base.batch_shape, self.owner.batch_shape))
        signs = self.update.signs if core is None else None
        return self.owner._derive(
            LowRankUpdate, base=base, u=self.update.left, diag_update=signs, core=core
        )

    def _with(self, d: Array, left: Array) -> _LowRankBlocks:
        return _LowRankBlocks(self.owner, d, self.update._replace(left=left))

    def _at(self, indices: Array) -> _LowRankBlocks:
        return self._with(self.d[..., indices], self.update.left[..., indices, :])

    def submatrix(self, indices: Array) -> LinearOperator:
        return self._at(indices).operator()

    def split(self, observed: Array, wanted: Array) -> Regression:
        return _LowRankRegression(self._at(observed), self._at(wanted))

    def masked(self, is_observed: Array) -> Regression:
        d = self.owner._xp.where(is_observed, self.d, 1.0)
        return _LowRankRegression(self._with(d, self.update.left * is_observed[..., None]), self)


class _LowRankRegression(Regression):
    """Through the k factors, which are all that the two sets of entries share."""

    def __init__(self, given: _LowRankBlocks, wanted: _LowRankBlocks) -> None:
        self.given, self.wanted, self.observed = given, wanted, given.operator()

    @cached
    def gain(self) -> Array:
        """From the deviations to the factors' means, transposed."""
        update = self.given.update
        if not update.rank:
            return update.left
        factor: Any = self.observed._factor
        return factor.solve_factor() * update.all_signs()[..., None, :]

    @cached
    def core(self) -> Array:
        """The factors' covariance, in Joseph's form: a sum, where the usual one cancels."""
        update, gain = self.given.update, self.gain
        kept = self.observed._xp.eye(update.rank) - transposed(gain) @ update.left
        core = (kept * update.all_signs()[..., None, :]) @ transposed(kept)
        core = core + transposed(gain * self.given.d[..., None]) @ gain
        return core / 2 + transposed(core) / 2

    def shift(self, deviations: Array) -> Array:
        return matvec(self.wanted.update.left, matvec(transposed(self.gain), deviations))

    def remainder(self) -> LinearOperator:
        wanted = self.wanted
        if wanted.update.is_semidefinite and all((b.d >= 0).all() for b in (self.given, wanted)):
            return wanted.operator(self.core)
        d = wanted.d + _unless_indefinite(wanted.owner)[..., 0]
        return wanted._replace(d=d).operator(self.core)


class _DenseBlocks(NamedTuple):
    op: LinearOperator

    @property
    def entries_per_mask(self) -> int:
        return self.op._rows**2

    def _block(self, rows: Array, columns: Array) -> Array:
        entries = self.op.batch_shape.size * len(rows) * len(columns)
        self.op._require_room(entries, f"a block of {len(rows)} by {len(columns)}")
        return self.op._entries(rows, columns)

    def submatrix(self, indices: Array) -> LinearOperator:
        # The block outlives the knowledge of how coarsely its entries were rounded.
        block = Stored(self._block(indices, indices))
        is_symmetric = block.xp.asarray(block.is_symmetric(SINGLE_EPS))[..., None, None]
        matrix = block.xp.where(is_symmetric, block.symmetric_part, block.matrices)
        return self.op._derive(Dense, matrix=matrix)

    def split(self, observed: Array, wanted: Array) -> Regression:
        cross, own = self._block(observed, wanted), self._block(wanted, wanted)
        return _DenseRegression(self.op, self.submatrix(observed), cross, own)

    def masked(self, is_observed: Array) -> Regression:
        xp, matrix = self.op._xp, self.op._stored.matrices
        cross = matrix * is_observed[..., None]
        both = is_observed[..., None] & is_observed[..., None, :]
        observed = self.op._derive(Dense, matrix=xp.where(both, matrix, xp.eye(self.op._rows)))
        return _DenseRegression(self.op, observed, cross, matrix)


class _DenseRegression(Regression):
    def __init__(
        self, whole: LinearOperator, observed: LinearOperator, cross: Array, own: Array
    ) -> None:
        self.whole, self.observed, self.cross, self.own = whole, observed, cross, own

    @cached
    def gain(self) -> Array:
        return transposed(self.observed.solve(self.cross))

    def shift(self, deviations: Array) -> Array:
        return matvec(self.gain, deviations)

    def stddevs(self) -> Array:
        return _roots(diagonal_of(self.own) - dot(self.gain, transposed(self.cross)))

    def remainder(self) -> LinearOperator:
        stored = Stored(self.own - self.gain @ self.cross)
        matrix = stored.symmetric_part
        if not stored.has_pivots.all():
            # In a semidefinite whole, a negative eigenvalue is the subtraction's rounding.
            units = Stored(self.own).units[..., None]
            values, vectors = decompose("eigh", matrix / units / transposed(units))
            root = units * vectors * stored.xp.sqrt(stored.xp.maximum(values, 0))[..., None, :]
            matrix = root @ transposed(root)
        if not (stored.has_pivots.all() and self.observed._stored.has_pivots.all()):
            matrix = matrix + _unless_indefinite(self.whole)
        return self.observed._derive(Dense, matrix=matrix)


class Masked(Cotangent):
    """That of a covariance, from the symmetric one of `Blocks.masked`, with the masks first."""

    is_symmetric = True

    def __init__(self, inner: Cotangent, is_observed: Array) -> None:
        self.inner, self.mask = inner, is_observed[..., None]

    @cached
    def _entries(self) -> Array:
        return (self.inner.dense() * (self.mask & transposed(self.mask))).sum(axis=0)

    def dense(self) -> Array:
        return self._entries

    def diagonal(self) -> Array:
        return (self.inner.diagonal() * self.mask[..., 0]).sum(axis=0)

    def times(self, matrix: Array) -> Array:
        return (self.inner.times(matrix * self.mask) * self.mask).sum(axis=0)

    def form(self, left: Array, right: Array) -> Array:
        masked = right * self.mask
        return self.inner.form(masked if left is right else left * self.mask, masked).sum(axis=0)


class Completion:
    """Vectors with gaps under a precision, which is never inverted.

    With its gaps at their conditional means, a vector has its marginal's squared distance.
    """

    def __init__(self, precision: LinearOperator, blocks: Blocks, is_observed: Array) -> None:
        self.precision, self.is_gap = precision, ~is_observed
        self.gaps = blocks.masked(self.is_gap).observed
        self.logdet = self.gaps._logdet.logabsdet - precision._logdet.logabsdet
        """Of the observed entries' covariance."""

    def completed(self, deviations: Array) -> Array:
        """From deviations that are 0 in the gaps."""
        pull = self.precision._matvec(deviations) * self.is_gap
        return deviations - self.gaps._factor.solve(pull) * self.is_gap
