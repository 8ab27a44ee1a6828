"""Blocks of a matrix whose rows and columns are another's in other units."""

from __future__ import annotations

from typing import NamedTuple

from probops import linalg
from probops.arrays.devices import Array, namespace
from probops.linalg.base import LinearOperator
from probops.linalg.conditioning.blocks import Blocks, Regression


def _congruence(op: LinearOperator, units: Array) -> LinearOperator:
    outer = op._derive(linalg.Diag, diag=units)
    return op._derive(linalg.Composition, operators=(outer, op, outer))


class ScaledBlocks(NamedTuple):
    inner: Blocks
    units: Array

    @property
    def entries_per_mask(self) -> int:
        return self.inner.entries_per_mask

    def submatrix(self, indices: Array) -> LinearOperator:
        return _congruence(self.inner.submatrix(indices), self.units[..., indices])

    def split(self, observed: Array, wanted: Array) -> Regression:
        inner = self.inner.split(observed, wanted)
        return ScaledRegression(inner, self.units[..., observed], self.units[..., wanted])

    def masked(self, is_observed: Array) -> Regression:
        given = namespace(self.units).where(is_observed, self.units, 1.0)
        return ScaledRegression(self.inner.masked(is_observed), given, self.units)


class ScaledRegression(Regression):
    def __init__(self, inner: Regression, given: Array, wanted: Array) -> None:
        self.inner, self.given, self.wanted = inner, given, wanted
        self.observed = _congruence(inner.observed, given)

    def shift(self, deviations: Array) -> Array:
        return self.wanted * self.inner.shift(deviations / self.given)

    def stddevs(self) -> Array:
        return self.wanted * self.inner.stddevs()

    def remainder(self) -> LinearOperator:
        return _congruence(self.inner.remainder(), self.wanted)
