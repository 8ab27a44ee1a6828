"""What Toeplitz and circulant matrices share: they are constant along their diagonals."""

from __future__ import annotations

from probops.arrays.devices import FLOAT64, Array, cast
from probops.arrays.matrices import concatenate, largest
from probops.linalg.base import LinearOperator
from probops.linalg.factors.definiteness import last_bits
from probops.linalg.factors.fourier import convolved
from probops.linalg.factors.scaling import ORDINARY, units_of
from probops.linalg.gradients.cotangents import Cotangent
from probops.linalg.gradients.pullbacks import Inverted
from probops.runtime.caching import cached


class ConstantDiagonals(LinearOperator):
    column: Array

    @cached
    def _row(self) -> Array:
        """The first row."""
        raise NotImplementedError

    def _diagonal(self) -> Array:
        size, batch = min(self._rows, self._columns), self.column.shape[:-1]
        return self._xp.broadcast_to(self.column[..., : min(size, 1)], (*batch, size))

    def _magnitude(self) -> Array:
        return self._xp.maximum(largest(self.column), largest(self._row))

    def _matvec(self, v: Array) -> Array:
        xp, v = self._xp, cast(v, FLOAT64)
        if self._balanced:
            inner, root = self._balanced
            return inner._matvec(v * root[..., None]) * root[..., None]
        sizes = xp.asarray(largest(v))[..., None]
        if not (sizes > ORDINARY).any():
            return cast(self._convolved(v), self.dtype)
        units = units_of(sizes)  # The transform's sums would overflow before the product does.
        return cast(self._convolved(v / units) * units, self.dtype)

    def _convolved(self, v: Array) -> Array:
        """The products in float64, by Fourier transform."""
        raise NotImplementedError

    def _is_mirrored(self, eps: float) -> Array:
        """Whether each member is symmetric, to rounding."""
        return largest(self.column - self._row) <= last_bits(eps) * largest(self.column)

    def _symmetry(self, eps: float) -> bool:
        return self._row is self.column or bool(self._is_mirrored(eps).all())

    def _inverted(self) -> Cotangent:
        return _InvertedToeplitz(self)


class _InvertedToeplitz(Inverted):
    """The inverse, summed along its diagonals from two solves.

    With ``Z`` the downward shift, ``T Z - Z T`` has rank 2, and so the inverse is ``L(x) U(p) +
    L(y) U(q)``, in lower and upper triangular Toeplitz matrices. Unlike the form of Gohberg and
    Semencul, this one divides by no entry, and holds for every regular matrix.
    """

    op: ConstantDiagonals

    @cached
    def _generators(self) -> tuple[Array, Array]:
        """``(x, y)`` and ``(p, q)``, each pair along the last axis but one."""
        op, xp = self.op, self.op._xp
        x = op._factor.solve((xp.arange(op._rows) == 0).astype(float))
        y = op._factor.solve(concatenate([xp.zeros(1), op._row[..., :0:-1]]))
        p, q = concatenate([xp.ones(1), -y[..., :0:-1]]), concatenate([xp.zeros(1), x[..., :0:-1]])
        return xp.stack(xp.broadcast_arrays(x, y), -2), xp.stack(xp.broadcast_arrays(p, q), -2)

    def diagonal(self) -> Array:
        lower, upper = self._generators
        return self.op._xp.cumsum((lower * upper).sum(axis=-2), axis=-1)

    def bands(self) -> Array:
        # The product of lower[a] and upper[b] occurs n - max(a, b) times on diagonal a - b.
        (lower, upper), n = self._generators, self.op._rows
        counts = n - self.op._xp.arange(n)
        above = convolved(lower, (counts * upper)[..., ::-1])[..., : n - 1]
        below = convolved(counts * lower, upper[..., ::-1])[..., n - 1 :]
        return concatenate([above, below])[..., ::-1]
