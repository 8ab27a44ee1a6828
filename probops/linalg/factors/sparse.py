"""Factorisations of a sparse matrix, on the CPU by SciPy's SuperLU."""

from typing import Any

import numpy as np

from probops.arrays.devices import Array, move
from probops.arrays.matrices import by_rows
from probops.arrays.sparse import compressed_rows
from probops.linalg.factors.base import Factor, FunctionFactor, LogDet
from probops.linalg.factors.definiteness import ASYMMETRIC, DEFINITE, EPS, INDEFINITE
from probops.linalg.factors.dense import DOUBTFUL_PIVOT
from probops.linalg.factors.refinement import has_no_digits, probes
from probops.runtime.caching import cached


class StoredSparse:
    """What there is to know about one square SciPy matrix, each part on demand."""

    def __init__(self, matrix: Any) -> None:
        self.matrix, self.n = matrix, matrix.shape[0]

    @cached
    def asymmetry(self) -> float:
        """The largest difference of mirrored entries, over the size of the diagonal."""
        difference = (self.matrix - self.matrix.T).tocoo()
        units = np.sqrt(abs(self.matrix.diagonal()))
        shares = abs(difference.data) / (units[difference.row] * units[difference.col])
        return float(np.nanmax(shares, initial=0))

    @cached
    def symmetric_lu(self) -> Any:
        """The factorisation with pivots from the diagonal, if it gets through."""
        options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0}
        lu = _superlu(self.matrix, **options, options={"SymmetricMode": True}) if self.n else None
        return lu if lu is not None and (lu.perm_r == lu.perm_c).all() else None

    @cached
    def shares(self) -> Array:
        """Its pivots, over the size of the diagonal; NaN if there are none."""
        if (lu := self.symmetric_lu) is None:
            return np.full(1, np.nan)
        return lu.U.diagonal()[lu.perm_c] / abs(self.matrix.diagonal())

    @cached
    def has_pivots(self) -> bool:
        least = self.shares.min()
        if least > DOUBTFUL_PIVOT:
            return True
        return bool(least > 4 * self.n * EPS) and not self._is_singular(self.symmetric_lu)

    def _is_singular(self, lu: Any) -> bool:
        """To rounding, which a pivot need not show where the entries before it have cancelled."""
        vectors = probes(np, 0, self.n) * (abs(self.matrix) @ np.ones(self.n))
        return bool(
            has_no_digits(lambda v: lu.solve(v.T).T, lambda v: (self.matrix @ v.T).T, vectors)
        )

    def is_symmetric(self, eps: float) -> bool:
        return self.asymmetry <= eps**0.5

    def definiteness(self, eps: float) -> int | None:
        """``None`` if a pivot is too small to tell by."""
        if not self.is_symmetric(eps):
            return ASYMMETRIC
        if self.has_pivots:
            return DEFINITE
        return INDEFINITE if (abs(self.shares) > eps**0.5).all() else None

    def root(self) -> Any:
        """Of a definite matrix."""
        lu = self.symmetric_lu
        return lu.L.multiply(np.sqrt(lu.U.diagonal())).tocsr()[lu.perm_r]

    def factor(self, xp: Any) -> Factor:
        """For vectors of that array module."""
        is_definite = self.asymmetry <= 4 * EPS and self.has_pivots
        lu = self.symmetric_lu if is_definite else _superlu(self.matrix)
        if lu is None or (not is_definite and self._is_singular(lu)):
            pivot = xp.asarray([0.0 if np.isfinite(self.matrix.data).all() else np.nan])
            return FunctionFactor(lambda: LogDet.of_pivots(pivot), lambda v: v * np.nan)
        logdet = LogDet(*map(xp.asarray, _logdet(lu)))

        def solve(rows: Array) -> Array:
            return xp.asarray(lu.solve(move(rows, "cpu").T).T)

        return FunctionFactor(lambda: logdet, lambda v: by_rows(solve, (), v))


def _logdet(lu: Any) -> LogDet:
    upper = lu.U
    pivots = upper.diagonal()
    # A pivot is noise if it is no larger than the rounding of the products taken from it.
    taken = np.ravel(abs(lu.L).multiply(abs(upper).T).sum(axis=1))
    is_noise = abs(pivots) <= 4 * EPS * len(pivots) ** 0.5 * taken
    sign, size = LogDet.of_pivots(np.where(is_noise, 0, pivots))
    return LogDet(sign * _parity(lu.perm_r) * _parity(lu.perm_c), size)


def _superlu(matrix: Any, **options: Any) -> Any:
    """``None`` where a pivot is exactly 0, or an entry not finite."""
    from scipy.sparse.linalg import splu

    try:
        return splu(matrix.tocsc(), **options) if np.isfinite(matrix.data).all() else None
    except RuntimeError:
        return None


def _parity(permutation: Array) -> int:
    """Its sign, from the number of its cycles."""
    from scipy.sparse.csgraph import connected_components

    n = len(permutation)
    starts = np.arange(n + 1, dtype=permutation.dtype)
    graph = compressed_rows(np.ones(n), permutation.copy(), starts, (n, n))
    return -1 if (n - connected_components(graph)[0]) % 2 else 1
