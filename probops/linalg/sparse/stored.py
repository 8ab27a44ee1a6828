"""One square sparse matrix: solved by Cholesky's factor if it is definite, and else by SuperLU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from probops.arrays.devices import Array
from probops.arrays.matrices import dot
from probops.arrays.sparse import compressed_rows
from probops.linalg.base import DENSE_LIMIT, TooLarge
from probops.linalg.factors.base import LogDet
from probops.linalg.factors.definiteness import (
    ASYMMETRIC,
    DEFINITE,
    EPS,
    INDEFINITE,
    SEMIDEFINITE,
    last_bits,
    strict,
)
from probops.linalg.factors.dense import DOUBTFUL_PIVOT
from probops.linalg.factors.refinement import has_no_digits, probes
from probops.linalg.sparse.cholesky import Cholesky, cholesky
from probops.linalg.sparse.matrices import (
    At,
    congruent,
    diagonal_matrix,
    from_entries,
    mirrored,
    times,
    total,
)
from probops.runtime.caching import cached

Solve = Callable[[Array], Array]

# Up to this many entries, the inverse of a matrix that has no Cholesky factor is formed by solves.
_SMALL = 2**22


class StoredSparse:
    """What there is to know about a CSR matrix, each part on demand. It is a `structure.Member`."""

    def __init__(self, matrix: Any, is_mirrored: bool = False) -> None:
        matrix.sum_duplicates()
        self.matrix, self.n = matrix, matrix.shape[0]
        if is_mirrored:
            self.asymmetry = 0.0

    @cached
    def asymmetry(self) -> float:
        """The largest difference of mirrored entries, over the size of the diagonal."""
        difference = (self.matrix - self.matrix.T).tocoo()
        units = np.sqrt(abs(self.matrix.diagonal()))
        shares = abs(difference.data) / (units[difference.row] * units[difference.col])
        return float(np.nanmax(shares, initial=0))

    @cached
    def diagonal(self) -> Array:
        return self.matrix.diagonal()

    @cached
    def cholesky(self) -> Cholesky | None:
        is_possible = (self.diagonal > 0).all() and np.isfinite(self.matrix.data).all()
        return cholesky(self.matrix) if is_possible else None

    @cached
    def has_pivots(self) -> bool:
        if (factor := self.cholesky) is None:
            return False
        least = (factor.pivots / self.diagonal[factor.order]).min()
        if least > DOUBTFUL_PIVOT:
            return True
        return bool(least > 4 * self.n * EPS) and not self._is_singular(factor.solve)

    def _is_singular(self, solve: Solve) -> bool:
        """To rounding, which a pivot need not show where the entries before it have cancelled."""
        vectors = probes(np, 0, self.n) * (abs(self.matrix) @ np.ones(self.n))
        return bool(has_no_digits(solve, self.product, vectors))

    def is_symmetric(self, eps: float) -> bool:
        return self.asymmetry <= eps**0.5

    def lifted(self, eps: float, multiple: float = 1) -> Cholesky | None:
        """The factor with the diagonal raised by its rounding, if that makes it definite."""
        lifts = np.where(self.diagonal == 0, 1, self.diagonal) * max(last_bits(EPS), 4 * eps)
        factor = StoredSparse(total([self.matrix, diagonal_matrix(multiple * lifts)])).cholesky
        is_loose = (abs(self.matrix) @ (self.diagonal == 0)).any()
        return factor if factor and not is_loose and (factor.pivots > 0).all() else None

    def definiteness(self, eps: float) -> int:
        if not self.is_symmetric(eps):
            return ASYMMETRIC
        if self.has_pivots:
            return DEFINITE
        return SEMIDEFINITE if self.lifted(eps) else INDEFINITE

    @property
    def _definite(self) -> Cholesky | None:
        return self.cholesky if self.asymmetry <= last_bits(EPS) and self.has_pivots else None

    @cached
    def _solver(self) -> tuple[Solve, LogDet]:
        if factor := self._definite:
            return factor.solve, LogDet.of_pivots(factor.pivots)
        lu = _superlu(self.matrix)

        def solve(rows: Array) -> Array:
            return lu.solve(rows.T).T

        if lu is not None and not self._is_singular(solve):
            return solve, _logdet(lu)
        pivot = np.full(1, 0.0 if np.isfinite(self.matrix.data).all() else np.nan)
        return lambda rows: rows * np.nan, LogDet.of_pivots(pivot)

    @property
    def logdet(self) -> LogDet:
        return self._solver[1]

    def product(self, rows: Array) -> Array:
        return rows @ self.matrix.T

    def solve(self, rows: Array) -> Array:
        return self._solver[0](rows) if rows.size else rows.copy()

    def inv_quad(self, rows: Array) -> Array:
        return dot(rows, self.solve(rows))

    @property
    def root(self) -> Any:
        """Of a definite matrix."""
        assert self.cholesky
        return self.cholesky.root

    def through_root(self, left: Array, right: Array) -> At:
        if not (self.has_pivots and (factor := self.cholesky)):
            return lambda rows, _: np.full(len(rows), np.nan)
        adjoint = np.append(factor.through_root(left, right), np.nan)
        return lambda rows, columns: adjoint[factor.positions(rows, columns)]

    def inverse_at(self, rows: Array, columns: Array) -> Array:
        factor = self._definite
        if factor and (entries := factor.inverse_at(rows, columns)) is not None:
            return entries
        if factor and self.n**2 > _SMALL:  # Stored as zeros, they are part of the next factor.
            zeros = from_entries(np.zeros(len(rows)), rows, columns, self.matrix.shape)
            wider = cholesky(total([self.matrix, zeros, zeros.T]))
            if wider and (entries := wider.inverse_at(rows, columns)) is not None:
                return entries
        if not abs(self.logdet.sign) > 0:
            return np.full(len(rows), np.nan)
        if self.n**2 > _SMALL and self._gram.has_pivots and self._is_well_conditioned:
            return mirrored(times(self._gram.inverse_at, self.matrix.T))(rows, columns)
        return self._inverse[rows, columns]

    @cached
    def _gram(self) -> StoredSparse:
        """The inverse is this one's times the transpose."""
        return StoredSparse((self.matrix.T @ self.matrix).tocsr(), is_mirrored=True)

    @cached
    def _is_well_conditioned(self) -> bool:
        """Enough for its square to leave half of the digits."""
        vectors = probes(np, 0, self.n)
        errors = self._gram.solve(self.product(vectors) @ self.matrix) - vectors
        return bool(abs(errors).max() < EPS**0.5)

    @cached
    def _inverse(self) -> Array:
        """Transposed."""
        if self.n**2 > DENSE_LIMIT:
            raise TooLarge(
                f"a matrix of shape {self.matrix.shape} is indefinite or asymmetric, and badly "
                "conditioned, so the entries of its inverse need the whole inverse, which is past "
                f"the dense fallback's {DENSE_LIMIT:,} entries"
            )
        return self.solve(np.eye(self.n))

    def masked(self, is_seen: Array) -> StoredSparse:
        kept = self.matrix.tocoo(copy=True)
        kept.data *= is_seen[kept.row] & is_seen[kept.col]
        return StoredSparse(
            total([kept, diagonal_matrix(~is_seen)]), self.is_symmetric(strict(EPS))
        )

    def predicted(self, masked: StoredSparse, rows: Array) -> Array:
        return self.product(masked.solve(rows))

    def variances_at(self, masked: StoredSparse, gaps: Array) -> Array:
        is_seen = np.ones(self.n)
        is_seen[gaps] = 0
        explained = congruent(masked.inverse_at, self.matrix @ diagonal_matrix(is_seen))
        return self.diagonal[gaps] - explained(gaps, gaps)


def _logdet(lu: Any) -> LogDet:
    upper = lu.U
    pivots = upper.diagonal()
    # A pivot is noise if it is no larger than the rounding of the products taken from it.
    taken = np.ravel(abs(lu.L).multiply(abs(upper).T).sum(axis=1))
    is_noise = abs(pivots) <= 4 * EPS * len(pivots) ** 0.5 * taken
    sign, size = LogDet.of_pivots(np.where(is_noise, 0, pivots))
    return LogDet(sign * _parity(lu.perm_r) * _parity(lu.perm_c), size)


def _superlu(matrix: Any) -> Any:
    """``None`` where a pivot is exactly 0, or an entry not finite."""
    from scipy.sparse.linalg import splu

    try:
        return splu(matrix.tocsc()) if np.isfinite(matrix.data).all() else None
    except RuntimeError:
        return None


def _parity(permutation: Array) -> int:
    """Its sign, from the number of its cycles."""
    from scipy.sparse.csgraph import connected_components

    n = len(permutation)
    starts = np.arange(n + 1, dtype=permutation.dtype)
    graph = compressed_rows(np.ones(n), permutation.copy(), starts, (n, n))
    return -1 if (n - connected_components(graph)[0]) % 2 else 1
