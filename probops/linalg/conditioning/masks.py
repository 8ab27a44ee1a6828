"""Blocks of a structure that keeps its form under a mask, but not under a choice of indices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from probops import linalg
from probops.arrays.devices import Array
from probops.arrays.matrices import transposed
from probops.linalg.base import LinearOperator
from probops.linalg.conditioning.blocks import Regression
from probops.linalg.gradients.cotangents import Cotangent, Entries
from probops.linalg.gradients.pullbacks import Gradients
from probops.linalg.gradients.selected import Selected
from probops.runtime.caching import cached

# A block of so few entries is formed, since each use of a view goes through the whole operator.
_FEW = 32


class MaskedBlocks(NamedTuple):
    op: LinearOperator
    masked: Callable[[Array], Regression]
    entries_per_mask: int

    def submatrix(self, indices: Array) -> LinearOperator:
        if own := self.op._restricted(indices):
            return own
        if len(indices) <= min(_FEW, self.op._rows**0.5):
            return linalg.conditioning.dense.DenseBlocks(self.op).submatrix(indices)
        return linalg.operators.conditional.marginal(self.op, indices)

    def split(self, observed: Array, wanted: Array) -> Regression:
        return _Split(self, observed, wanted)


class _Split(Regression):
    def __init__(self, blocks: MaskedBlocks, given: Array, wanted: Array) -> None:
        self.op, self.given, self.wanted = blocks.op, given, wanted
        self.observed = linalg.operators.conditional.marginal(self.op, given)
        self.whole = blocks.masked(mask_of(given, self.op))

    def shift(self, deviations: Array) -> Array:
        return self.whole.shift(scattered(deviations, self.given, self.op))[..., self.wanted]

    def remainder(self) -> LinearOperator:
        return linalg.operators.conditional.conditional(self.op, self.wanted, self.given)


def scattered(vectors: Array, indices: Array, op: LinearOperator) -> Array:
    """Vectors of the operator's size, with these entries at the indices and 0 elsewhere."""
    whole = op._xp.zeros((*vectors.shape[:-1], op._rows), vectors.dtype)
    whole[..., indices] = vectors
    return whole


def mask_of(indices: Array, op: LinearOperator) -> Array:
    return scattered(op._xp.ones(len(indices), bool), indices, op)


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

    def at(self, rows: Array, columns: Array) -> Array:
        both = self.mask[..., rows, 0] & self.mask[..., columns, 0]
        return (self.inner.at(rows, columns) * both).sum(axis=0)

    def of_process(self, process: Any, weights: Array) -> Gradients:
        own = self.inner if self.inner.skips_gaps(process) else Entries(self.dense())
        return own.of_process(process, weights)

    def factor(self, product: Any, position: int) -> Cotangent:
        is_effects = isinstance(product, linalg.operators.effects.Effects)
        if not (is_effects and self.inner.skips_gaps(product)):
            return super().factor(product, position)
        inner = self.inner.factor(product, position)

        def entries(rows: Array, columns: Array) -> Array:
            return inner.at(*map(product._xp.asarray, (rows, columns))).sum(axis=0)

        return Selected(entries, product._part_shape(position), product)

    def diagonal(self) -> Array:
        return (self.inner.diagonal() * self.mask[..., 0]).sum(axis=0)

    def times(self, matrix: Array) -> Array:
        return (self.inner.times(matrix * self.mask) * self.mask).sum(axis=0)

    def form(self, left: Array, right: Array) -> Array:
        masked = right * self.mask
        return self.inner.form(masked if left is right else left * self.mask, masked).sum(axis=0)
