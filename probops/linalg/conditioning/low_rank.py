"""Blocks of a low-rank update: of a diagonal, which keep that form, or of a structure."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from probops.arrays.devices import Array
from probops.arrays.matrices import by_columns, dot, matvec, symmetric_part, transposed
from probops.linalg.base import LinearOperator
from probops.linalg.conditioning.blocks import Blocks, Regression, roots, unless_indefinite
from probops.linalg.conditioning.dense import DenseBlocks
from probops.linalg.conditioning.masks import MaskedBlocks
from probops.linalg.factors.dense import Stored
from probops.linalg.factors.update import Update
from probops.linalg.operators.diagonal import Diag
from probops.linalg.operators.effects import Effects
from probops.linalg.operators.low_rank import LowRankUpdate, Updated
from probops.runtime.caching import cached
from probops.shapes import broadcast_static_shape


def low_rank_blocks(op: LinearOperator) -> LowRankBlocks | None:
    parts = op._simplest()._over_diagonal()
    if parts is None:
        return None
    d, update = parts
    return LowRankBlocks(op, d, update if update.right is None else update.symmetrised())


class LowRankBlocks(NamedTuple):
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

    def _with(self, d: Array, left: Array) -> LowRankBlocks:
        return LowRankBlocks(self.owner, d, self.update._replace(left=left))

    def _at(self, indices: Array) -> LowRankBlocks:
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

    def __init__(self, given: LowRankBlocks, wanted: LowRankBlocks) -> None:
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
        return symmetric_part(core)

    def shift(self, deviations: Array) -> Array:
        return matvec(self.wanted.update.left, matvec(transposed(self.gain), deviations))

    def remainder(self) -> LinearOperator:
        wanted = self.wanted
        if wanted.update.is_semidefinite and all((b.d >= 0).all() for b in (self.given, wanted)):
            return wanted.operator(self.core)
        d = wanted.d + unless_indefinite(wanted.owner)[..., 0]
        return wanted._replace(d=d).operator(self.core)


def updated_blocks(op: LinearOperator) -> Blocks | None:
    """Of an update of a base that has blocks of its own."""
    simplest = op._simplest()
    if isinstance(simplest, Effects):
        return low_rank_blocks(simplest._formed) or updated_blocks(simplest._formed)
    parts = simplest._symmetric_split(op._eps) if isinstance(simplest, Updated) else None
    if parts is None or (inner := parts[0]._own_blocks()) is None:
        return None

    def masked(is_observed: Array) -> Regression:
        base = inner.masked(is_observed)
        if base.observed._is_singular.any():
            return DenseBlocks(op).masked(is_observed)
        return _UpdatedRegression(base, parts[1], is_observed)

    return MaskedBlocks(op, masked, inner.entries_per_mask + op._rows * parts[1].rank)


class _UpdatedRegression(Regression):
    """Given the k factors, it is the base's regression. So they are found first."""

    def __init__(self, base: Regression, update: Update, is_observed: Array) -> None:
        self.base, self.update, self.seen = base, update, update.left * is_observed[..., None]
        self.observed = base.observed._derive(
            LowRankUpdate, base=base.observed, u=self.seen, diag_update=update.signs
        )

    def _each(self, apply: Callable[[Array], Array]) -> Array:
        return by_columns(apply, tuple(self.observed.batch_shape), self.seen)

    @cached
    def _factors(self) -> tuple[Array, Array]:
        """The base's solution for their columns, and their covariance given the observed."""
        xp, solved = self.observed._xp, self._each(self.base.observed._factor.solve)
        signs = xp.eye(self.update.rank) * self.update.all_signs()[..., None]
        information = Stored(signs + transposed(self.seen) @ solved)
        batch = information.matrices.shape[:-2]
        return solved, by_columns(information.factor.solve, batch, xp.eye(self.update.rank))

    def shift(self, deviations: Array) -> Array:
        solved, core = self._factors
        means = matvec(core, matvec(transposed(solved), deviations))
        rest = self.base.shift(deviations - matvec(self.seen, means))
        return rest + matvec(self.update.left, means)

    def stddevs(self) -> Array:
        rest = self.update.left - self._each(self.base.shift)
        return roots(self.base.stddevs() ** 2 + dot(rest @ self._factors[1], rest))
