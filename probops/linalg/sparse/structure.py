"""A batch of matrices that are each solved on the host."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from probops import linalg
from probops.arrays.devices import Array
from probops.arrays.matrices import by_rows
from probops.linalg.base import LinearOperator
from probops.linalg.conditioning.blocks import Blocks, Regression, roots
from probops.linalg.conditioning.masks import MaskedBlocks
from probops.linalg.factors.base import Factor, LogDet
from probops.linalg.factors.definiteness import DEFINITE
from probops.linalg.gradients.cotangents import Cotangent, Outer
from probops.linalg.gradients.pullbacks import Inverted
from probops.linalg.gradients.selected import Selected
from probops.linalg.sparse.matrices import At, each, is_sparse_kind, matrices_of, members_of
from probops.linalg.sparse.stored import StoredSparse
from probops.linalg.structure import Structure
from probops.runtime.caching import cached
from probops.shapes import Shape


class Member(Protocol):
    """One square matrix. Vectors are the rows of a matrix."""

    n: int

    @property
    def logdet(self) -> LogDet: ...

    def product(self, rows: Array) -> Array: ...

    def solve(self, rows: Array) -> Array: ...

    def inv_quad(self, rows: Array) -> Array: ...

    def is_symmetric(self, eps: float) -> bool: ...

    def definiteness(self, eps: float) -> int: ...

    def inverse_at(self, rows: Array, columns: Array) -> Array:
        """Entries of the inverse's transpose."""

    def masked(self, is_seen: Array) -> Member:
        """With the identity's rows and columns in the gaps."""

    def predicted(self, masked: Any, rows: Array) -> Array:
        """The conditional means, from deviations that are 0 in the gaps of `masked`."""

    def variances_at(self, masked: Any, gaps: Array) -> Array:
        """The conditional variances of the entries at these indices."""


class Members(NamedTuple):
    """An array of objects, which must not be read as a parameter."""

    array: Array


def sparse_of(op: LinearOperator) -> SparseBatch | None:
    if op._rows != op._columns or not op.shape.size or not is_sparse_kind(op):
        return None
    return op._derive(SparseBatch, members=Members(each(StoredSparse, matrices_of(op))))


class SparseBatch(Structure):
    members: Members

    def __init__(self, members: Members) -> None:
        super().__init__(members=members)
        n = members.array.flat[0].n
        self._set_shape(n, n, {"members": Shape(members.array.shape)})

    def _stacked(self, function: Callable[..., Any], *others: Array) -> Array:
        results = each(function, self.members.array, *others)
        stacked = np.array(list(results.flat))
        return self._xp.asarray(stacked.reshape(results.shape + stacked.shape[1:]))

    def _mapped(self, function: Callable[..., Array], v: Array, *others: Array) -> Array:
        """``function(member, *others, rows)`` for the vectors that each member meets."""

        def apply(rows: Array) -> Array:
            return self._stacked(function, *others, members_of(rows, 2))

        return by_rows(apply, tuple(self.batch_shape), v)

    def _cotangent(
        self, entries: Callable[..., At], shape: tuple[int, int], *others: Array
    ) -> Selected:
        """From each member's own entries."""
        functions = each(entries, self.members.array, *others)

        def at(rows: Array, columns: Array) -> Array:
            return self._stacked(lambda _, own: own(rows, columns), functions)

        return Selected(at, shape, self)

    def _matvec(self, v: Array) -> Array:
        return self._mapped(lambda own, rows: own.product(rows), v)

    def _symmetry(self, eps: float) -> bool:
        return all(own.is_symmetric(eps) for own in self.members.array.flat)

    def _known_definiteness(self, eps: float) -> Array | None:
        return self._stacked(lambda member: member.definiteness(eps))

    def _factorise(self) -> Factor:
        return _EachFactor(self)

    def _inverse_diagonal(self) -> Array:
        return self._inverted().diagonal()

    def _inverted(self) -> Cotangent:
        return _InvertedMembers(self)

    def _blocks(self, owner: LinearOperator) -> Blocks:
        # A factor's size is not known beforehand; 64 entries a row is a large grid's.
        return MaskedBlocks(owner, lambda is_seen: _EachRegression(self, is_seen), 64 * self._rows)

    def _has_root(self, eps: float) -> bool:
        members = self.members.array.flat
        return all(
            isinstance(own, StoredSparse) and own.definiteness(eps) == DEFINITE for own in members
        )

    def _root_times(self, v: Array, transposed: bool) -> Array:
        def product(own: StoredSparse, rows: Array) -> Array:
            if not own.has_pivots:
                return rows * np.nan
            return rows @ (own.root if transposed else own.root.T)

        return self._mapped(product, v)

    def _through_root(self, g: Outer) -> Cotangent:
        sides = members_of(g.left, 2), members_of(g.right, 2)
        return self._cotangent(StoredSparse.through_root, (self._rows, self._rows), *sides)


class _EachFactor(Factor):
    def __init__(self, op: SparseBatch) -> None:
        self.op = op

    @cached
    def logdet(self) -> LogDet:
        both = self.op._stacked(lambda own: own.logdet)
        return LogDet(both[..., 0], both[..., 1])

    def solve(self, vectors: Array) -> Array:
        return self.op._mapped(lambda own, rows: own.solve(rows), vectors)

    def inv_quad(self, vectors: Array) -> Array:
        return self.op._mapped(lambda own, rows: own.inv_quad(rows)[:, None], vectors)[..., 0]


class _InvertedMembers(Selected, Inverted):
    op: SparseBatch

    def __init__(self, op: SparseBatch) -> None:
        Inverted.__init__(self, op)
        self.shape = op._rows, op._rows
        self.entries = op._cotangent(lambda own: own.inverse_at, self.shape).entries

    dense, times, transposed_times = Inverted.dense, Inverted.times, Inverted.transposed_times

    def _term(self, part: LinearOperator) -> int | None:
        first = self.op.members.array.flat[0]
        return first.term_of(part) if isinstance(first, linalg.sparse.mixed.Mixed) else None

    def skips_gaps(self, part: LinearOperator) -> bool:
        return self._term(part) is not None

    def factor(self, product: Any, position: int) -> Cotangent:
        if (term := self._term(product)) is None:
            return super().factor(product, position)
        shape = product._part_shape(position)
        return self.op._cotangent(lambda own: own.by_part(term, position), shape)


class _EachRegression(Regression):
    def __init__(self, whole: SparseBatch, is_seen: Array) -> None:
        self.whole, self.masks = whole.members.array, members_of(is_seen, 1)
        members = each(lambda own, mask: own.masked(mask), self.whole, self.masks)
        self.observed: SparseBatch = whole._derive(SparseBatch, members=Members(members))

    def shift(self, deviations: Array) -> Array:
        return self.observed._mapped(
            lambda own, whole, rows: whole.predicted(own, rows), deviations, self.whole
        )

    def stddevs(self) -> Array:
        def variances(own: Member, whole: Member, is_seen: Array) -> Array:
            result = np.zeros(own.n)
            result[~is_seen] = whole.variances_at(own, np.flatnonzero(~is_seen))
            return result

        return roots(self.observed._stacked(variances, self.whole, self.masks))
