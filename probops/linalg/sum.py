"""Sums of operators."""

from __future__ import annotations

from functools import reduce
from operator import add

from probops.backend.caching import cached
from probops.backend.devices import Array
from probops.linalg.base import LinearOperator
from probops.linalg.block import BlockRow
from probops.linalg.compound import Compound
from probops.linalg.cotangents import Cotangent
from probops.linalg.dense_factor import Factor, FunctionFactor, LogDet
from probops.linalg.diagonal import Diag, Diagonal
from probops.linalg.grades import DEFINITE, SEMIDEFINITE, grade_of_spectrum
from probops.linalg.gradients import Gradients, Keys
from probops.linalg.kronecker import InvertedSpectrum, Kronecker
from probops.shapes import Size


class Sum(Compound):
    """The sum of the operators, kept as its terms. It solves by merging them as ``+`` would.

    A Kronecker product of symmetric factors plus a multiple of the identity is solved through the
    factors' eigenvalues.

    Examples
    --------
    >>> linalg.Sum([linalg.Identity(2), linalg.LowRank([[1], [1]])]).solve([3, 3]).round(12)
    array([1., 1.])
    """

    def _size(self) -> tuple[Size, Size]:
        return self._shared(-2), self._shared(-1)

    def _matvec(self, v: Array) -> Array:
        return reduce(add, (op._matvec(v) for op in self.operators))

    def _transpose(self) -> LinearOperator:
        return self._each(lambda op: op.T)

    def _entries(self, rows: Array, columns: Array) -> Array:
        return reduce(add, (op._entries(rows, columns) for op in self.operators))

    def _diagonal(self) -> Array:
        return reduce(add, (op._diagonal() for op in self.operators))

    def _scaled(self, multiplier: Array) -> LinearOperator:
        return self._each(lambda op: op._scaled(multiplier))

    def _simplest(self) -> LinearOperator:
        def merge() -> LinearOperator | None:
            merged = reduce(add, (op._simplest() for op in self.operators))
            is_same = isinstance(merged, Sum) and len(merged.operators) == len(self.operators)
            return None if is_same else merged

        return self._remember("simplest", merge) or self

    @cached
    def _spectrum(self) -> tuple[LinearOperator, Array, Array] | None:
        """As `Kronecker._spectrum`, if this is such a product plus noise."""
        noise, *rest = sorted(self.operators, key=lambda op: not isinstance(op, Diagonal))
        if not (isinstance(noise, Diagonal) and len(rest) == 1 and isinstance(rest[0], Kronecker)):
            return None
        level = noise._values[..., :1]
        if not (noise._values == level).all() or not rest[0]._is_exactly_symmetric():
            return None
        vectors, values, error = rest[0]._spectrum()
        return vectors, values + level, error

    def _factorise(self) -> Factor:
        if self._simplest() is not self:
            return self._simplest()._factor
        if self._spectrum is None:
            return super()._factorise()
        vectors, values, error = self._spectrum
        return FunctionFactor(
            lambda: LogDet.of_pivots(values).zero_where((abs(values) <= error).any(axis=-1)),
            lambda v: vectors._matvec(vectors.T._matvec(v) / values),
        )

    def _explicit_inverse(self) -> LinearOperator | None:
        return None if self._simplest() is self else self._simplest()._explicit_inverse()

    def _gram(self) -> LinearOperator | None:
        return None if self._simplest() is self else self._simplest()._gram()

    def _symmetry(self, eps: float) -> bool | None:
        return (
            self._all_symmetric(eps)
            if self._simplest() is self
            else self._simplest()._symmetry(eps)
        )

    def _semidefinite_grades(self, eps: float) -> list[Array] | None:
        grades = self._member_grades(eps)
        return (
            grades if grades is not None and (self._lowest(grades) >= SEMIDEFINITE).all() else None
        )

    def _known_grade(self, eps: float) -> Array | None:
        if self._simplest() is not self:
            return self._simplest()._known_grade(eps)
        if self._spectrum is not None:
            return grade_of_spectrum(*self._spectrum[1:])
        grades = self._semidefinite_grades(eps)
        highest = None if grades is None else reduce(self._xp.maximum, grades)
        return highest if highest is not None and (highest == DEFINITE).all() else None

    def _root(self, eps: float) -> LinearOperator:
        if self._simplest() is not self:
            return self._simplest()._root(eps)
        if self._spectrum is not None:
            vectors, values, error = self._spectrum
            lengths = self._xp.sqrt(self._xp.where(abs(values) <= error, 0, values))
            return vectors @ self._derive(Diag, diag=lengths)
        if self._semidefinite_grades(eps) is None:
            return super()._root(eps)
        return self._derive(BlockRow, operators=tuple(op._root(eps) for op in self.operators))

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        return self._pull_each(keys, lambda _: g)

    def _inverted(self) -> Cotangent:
        if self._simplest() is not self:
            return self._simplest()._inverted()
        if self._spectrum is None:
            return super()._inverted()
        product = next(op for op in self.operators if isinstance(op, Kronecker))
        return InvertedSpectrum(self, product, self._spectrum[1])
