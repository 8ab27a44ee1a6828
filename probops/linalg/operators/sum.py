"""Sums of operators."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from operator import add
from typing import Any

from probops import linalg
from probops.arrays.devices import Array
from probops.arrays.matrices import largest
from probops.interop.labels import Tail, plain
from probops.linalg.base import DENSE_LIMIT, LinearOperator, TooLarge
from probops.linalg.factors.base import Factor
from probops.linalg.factors.definiteness import DEFINITE
from probops.linalg.factors.kronecker_spectrum import InvertedSpectrum, Spectrum
from probops.linalg.factors.scaling import in_range, middle
from probops.linalg.gradients.cotangents import Cotangent
from probops.linalg.gradients.pullbacks import Gradients, Keys
from probops.linalg.operators.block import BlockRow
from probops.linalg.operators.compound import Compound
from probops.linalg.operators.diagonal import Diagonal
from probops.linalg.operators.kronecker import Kronecker
from probops.linalg.series.structure import series_of
from probops.linalg.sparse.matrices import is_sparse_kind
from probops.linalg.sparse.structure import sparse_of
from probops.linalg.structure import Structure
from probops.runtime.caching import cached
from probops.shapes import Size

_WIDEST_UNITS = 1e-8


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

    @classmethod
    def _usual_axes(cls, given: Mapping[str, Any], path: str, rank: int) -> Tail:
        return plain(rank)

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

    @cached
    def _merged(self) -> LinearOperator | None:
        """What ``+`` makes of the terms, if that is fewer of them."""
        if is_sparse_kind(self):  # Merging would drop the entries that cancel from the pattern.
            return None
        merged = linalg.algebra.total([op._simplest() for op in self.operators])
        is_same = isinstance(merged, Sum) and len(merged.operators) == len(self.operators)
        return None if is_same else merged

    @cached
    def _spectrum(self) -> Spectrum | None:
        """If this is a Kronecker product of symmetric factors, plus noise."""
        if len(self.operators) != 2:
            return None
        noise, product = sorted(self.operators, key=lambda op: isinstance(op, Kronecker))
        level = noise._level if isinstance(noise, Diagonal) else None
        if level is None or not isinstance(product, Kronecker):
            return None
        try:
            if not product._is_exactly_symmetric():
                return None
        except TooLarge:  # The terms may still have levels and roots of their own.
            return None
        spectrum, sizes = product._spectrum.shifted(level), abs(self._diagonal())
        # Rows in much smaller units than the rest are lost in the largest eigenvalue's rounding.
        if ((sizes > 0) & (sizes < _WIDEST_UNITS * largest(sizes)[..., None])).any() and (
            self.shape.size <= DENSE_LIMIT or spectrum.eigenvalues.is_singular().any()
        ):
            return None
        return spectrum

    @cached
    def _structure(self) -> Structure | None:
        return self._merged._structure if self._merged else series_of(self) or sparse_of(self)

    def _restricted(self, indices: Array) -> LinearOperator | None:
        terms = tuple(op._restricted(indices) for op in self.operators)
        return self._derive(Sum, operators=terms) if all(terms) else None

    def _inverse_diagonal(self) -> Array | None:
        return self._merged._inverse_diagonal() if self._merged else super()._inverse_diagonal()

    def _is_semidefinite(self) -> bool:
        return self._merged._is_semidefinite() if self._merged else super()._is_semidefinite()

    def _magnitude(self) -> Array | None:
        """The largest of the terms', since their sum may overflow where none of them does."""
        sizes = [
            middle(abs(op._values)) if isinstance(op, Diagonal) else op._magnitude()
            for op in self.operators
        ]
        known = [size for size in sizes if size is not None]
        if not known:
            return None
        # A term that tells no size counts as ordinary.
        return reduce(self._xp.maximum, known, self._xp.asarray(float(len(known) < len(sizes))))

    def _simplest(self) -> LinearOperator:
        return self._merged or self

    def _factorise(self) -> Factor:
        if self._merged:
            return self._merged._factor
        return self._spectrum.factor() if self._spectrum else super()._factorise()

    def _explicit_inverse(self) -> LinearOperator | None:
        return self._merged and self._merged._explicit_inverse()

    def _gram(self) -> LinearOperator | None:
        return self._merged and self._merged._gram()

    def _symmetry(self, eps: float) -> bool | None:
        if self._merged:
            return self._merged._symmetry(eps)
        if self._all_symmetric(eps):
            return True
        return self._structure._symmetry(eps) if self._structure else None

    @in_range(0)
    def _known_definiteness(self, eps: float) -> Array | None:
        if self._merged:
            return self._merged._known_definiteness(eps)
        if self._spectrum:
            return self._spectrum.eigenvalues.definiteness(eps)
        if (known := super()._known_definiteness(eps)) is not None:
            return known
        if not (levels := self._semidefinite_members(eps)):
            return None
        highest = reduce(self._xp.maximum, levels)
        return highest if (highest == DEFINITE).all() else None

    @in_range(1 / 2)
    def _root(self, eps: float) -> LinearOperator:
        if self._merged:
            return self._merged._root(eps)
        if self._spectrum:
            return self._spectrum.root(eps)
        has_root = self._structure and self._structure._has_root(eps)
        if has_root or not self._semidefinite_members(eps):
            return super()._root(eps)
        return self._derive(BlockRow, operators=tuple(op._root(eps) for op in self.operators))

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        return self._pull_each(keys, lambda _: g)

    def _inverted(self) -> Cotangent:
        if self._merged:
            return self._merged._inverted()
        return InvertedSpectrum(self, self._spectrum) if self._spectrum else super()._inverted()
