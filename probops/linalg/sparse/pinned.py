"""A semidefinite sparse matrix on its range."""

from __future__ import annotations

from typing import Any

import numpy as np

from probops.arrays.devices import Array
from probops.linalg.base import DENSE_LIMIT, TooLarge
from probops.linalg.factors.base import LogDet
from probops.linalg.factors.definiteness import ASYMMETRIC, DEFINITE, INDEFINITE
from probops.linalg.sparse.matrices import diagonal_matrix, from_entries, total
from probops.linalg.sparse.stored import Solve, StoredSparse
from probops.linalg.sparse.structure import SparseBatch
from probops.runtime.caching import cached


class Pinned(StoredSparse):
    """A spring at each entry whose pivot is 0 makes it definite, and finds its null space.

    The inverse of that is a generalised inverse, which projections make the pseudo-inverse.
    """

    def __init__(self, matrix: Any, eps: float) -> None:
        super().__init__(matrix)
        slight, more = self.lifted(eps), self.lifted(eps, 4)
        self.springs, self.is_semidefinite = np.zeros(self.n), bool(slight and more)
        if slight and more:  # A pivot that grows with the lift has nothing else.
            pins = slight.order[more.pivots > 2 * slight.pivots]
            self.springs[pins] = np.where(self.diagonal == 0, 1, self.diagonal)[pins]
        self.pins = np.flatnonzero(self.springs)
        self.firm = StoredSparse(total([matrix, diagonal_matrix(self.springs)]), is_mirrored=True)

    def definiteness(self, eps: float) -> int:
        """On its range."""
        if not self.is_symmetric(eps):
            return ASYMMETRIC
        return DEFINITE if self.is_semidefinite else INDEFINITE

    @cached
    def has_pivots(self) -> bool:
        if self.is_semidefinite and not self.firm.has_pivots:
            raise np.linalg.LinAlgError(
                f"a singular sparse matrix of shape {self.matrix.shape} is too badly conditioned "
                "on its range for its rank to be told; observe or condition it first"
            )
        return self.is_semidefinite

    @cached
    def _labels(self) -> Array:
        from scipy.sparse.csgraph import connected_components

        return connected_components(self.matrix != 0, directed=False)[1]

    @cached
    def _null(self) -> tuple[Array, float]:
        """An orthonormal basis, with the log of the volume that the pinned one spans.

        Its vectors lie in connected components, so those of different ones share a row.
        """
        labels, pins = self._labels, self.pins[np.argsort(self._labels[self.pins], kind="stable")]
        places = np.arange(len(pins)) - np.searchsorted(labels[pins], labels[pins])
        count = places.max(initial=-1) + 1
        if count * self.n > DENSE_LIMIT:
            raise TooLarge(
                f"a sparse matrix of shape {self.matrix.shape} has a null space of {count:,} "
                f"dimensions in one connected part, whose basis is past {DENSE_LIMIT:,} entries"
            )
        basis = np.zeros((count, self.n))
        basis[places, pins] = self.springs[pins]
        basis, volume = self.firm.solve(basis), 0.0
        for j, row in enumerate(basis):
            for earlier in (*basis[:j], *basis[:j]):  # The second pass removes what rounding left.
                row -= earlier * np.bincount(labels, earlier * row)[labels]
            lengths = np.sqrt(np.bincount(labels, row * row))
            lengths[lengths == 0] = 1
            row /= lengths[labels]
            volume += np.log(lengths).sum()
        return basis, volume

    @cached
    def _basis(self) -> Any:
        basis, parts = self._null[0], self._labels.max() + 1
        rows, columns = np.nonzero(basis)
        vectors = rows * parts + self._labels[columns]
        return from_entries(basis[rows, columns], vectors, columns, (len(basis) * parts, self.n))

    def outside(self, rows: Array) -> Array:
        """The parts in the null space."""
        return (rows @ self._basis.T) @ self._basis

    @property
    def _solver(self) -> tuple[Solve, LogDet]:
        if not self.has_pivots:
            return lambda rows: rows * np.nan, LogDet(np.nan, np.nan)

        def solve(rows: Array) -> Array:
            solutions = self.firm.solve(rows - self.outside(rows))
            return solutions - self.outside(solutions)

        size = self.firm.logdet.logabsdet - np.log(self.springs[self.pins]).sum()
        return solve, LogDet(1.0, size + 2 * self._null[1])

    @cached
    def root(self) -> Any:
        """The springs are all that the factor has in the pins' columns."""
        return self.firm.root @ diagonal_matrix(self.springs == 0)

    def inverse_at(self, rows: Array, columns: Array) -> Array:
        if not self.has_pivots:
            return np.full(len(rows), np.nan)
        basis = self._null[0]
        solved = self.firm.solve(basis)
        solved -= self.outside(solved) / 2
        pairs = zip(basis, solved, strict=True)
        projected = sum(a[rows] * b[columns] + b[rows] * a[columns] for a, b in pairs)
        is_connected = self._labels[rows] == self._labels[columns]
        return self.firm.inverse_at(rows, columns) - projected * is_connected


class PinnedBatch(SparseBatch):
    @property
    def _nullity(self) -> Array:
        return self._stacked(lambda member: len(member.pins))

    def _outside(self, v: Array) -> tuple[Array, Array | float]:
        """The parts in the null space, and how large the matrix's rounding lets them be."""
        return self._mapped(Pinned.outside, v), 0.0
