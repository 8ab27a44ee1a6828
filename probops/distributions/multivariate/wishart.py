"""The Wishart distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from probops.arrays.devices import Array
from probops.arrays.matrices import diagonal_of, sum_to, transposed
from probops.distributions.divergence import register_kl
from probops.distributions.multivariate.bartlett import (
    Bartlett,
    data_eps,
    divergence,
    gram,
    lower_inverse,
    stored_of,
)
from probops.distributions.starts import Estimate, Rows
from probops.distributions.terms import gradient_weights
from probops.formula import Expr, lgamma
from probops.kernels.rows import mapped, weighted
from probops.linalg.factors.dense import Stored
from probops.linalg.gradients.cotangents import Entries
from probops.linalg.gradients.pullbacks import pull_part
from probops.linalg.traced.methods import dense


class Wishart(Bartlett):
    """The density in proportion to ``det(x)**((df - n - 1) / 2) * exp(-trace(inv(V) @ x) / 2)``.

    It is that of the sum of `df` outer products of normal vectors with covariance ``V``, the
    dispersion. The support is the symmetric positive definite n-by-n matrices.
    SciPy: ``wishart(df, dispersion)``. R: ``CholWishart::dWishart(x, df, dispersion)``.

    Parameters
    ----------
    df
        The degrees of freedom, above ``n - 1``.
    dispersion
        A positive definite operator or matrix. Like a draw, its factor is stored densely.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Wishart(5, linalg.Diag([1, 2])).mean()
    array([[ 5.,  0.],
           [ 0., 10.]])
    """

    _is_inverse = False

    def _limit(self, x: Stored) -> Array:
        """The log density at a singular matrix, where the power of the determinant decides."""
        xp, size, df = self._placement.xp, self._size, self._degrees
        trace = (gram(self._whitener) * x.matrices).sum(axis=(-2, -1))
        gammas = mapped(_log_gamma, self._squares.concentration)[0].sum(axis=-1)
        scale = df * (size * math.log(2) + self._log_det) + self._pairs * math.log(math.pi)
        level = -(trace + scale) / 2 - gammas
        return xp.where(xp.asarray(df == size + 1), level, (size + 1 - df) * math.inf)

    def _score(
        self, x: Array, weights: Array, keys: Sequence[str], of: str
    ) -> tuple[Array, dict[str, Array]]:
        stored, size = stored_of(x), self._size
        values, diagonal = self._density(stored, data_eps(self, x))
        weights, gradients = gradient_weights(weights, values), {}
        each, df = weights[..., None, None], self._degrees[..., None, None]
        if "df" in keys:
            gradients["df"] = self._by_df(diagonal, weights)
        inverse = gram(self._whitener)
        if "x" in keys:
            by_x = weighted(df - size - 1, gram(lower_inverse(stored.lower))) - inverse
            gradients["x"] = sum_to(weighted(each, by_x / 2), x.shape)
        if any(key.startswith("dispersion") for key in keys):
            op = self._operator._precise
            excess = weighted(each, stored.symmetric_part - df * op._stored.symmetric_part)
            pull = inverse @ sum_to(excess, tuple(op.shape)) @ inverse
            entries = Entries((pull + transposed(pull)) / 4, is_symmetric=True)
            gradients |= pull_part("dispersion", op, entries, keys)
        return values, gradients

    def _statistic(self, name: str) -> Array:
        xp, size = self._placement.xp, self._size
        if name == "entropy":
            return self._full(self._entropy())
        df, matrix = self._valid_degrees, dense(self._operator._precise)
        if name == "mean":
            value = df * matrix
        elif name == "mode":
            # Short of n + 1, the density is infinite at every singular matrix; at n = 1 that is 0.
            rise = xp.maximum(df - size - 1, 0)
            value = xp.where((df < size + 1) & (size > 1), math.nan, rise) * matrix
        else:
            root = xp.sqrt(diagonal_of(matrix))
            unit = root[..., :, None] * root[..., None, :]
            value = xp.sqrt(df * (1 + (matrix / unit) ** 2)) * unit
            value = value**2 if name == "variance" else value
        return self._full(value, self.event_shape)

    @staticmethod
    def _estimate(rows: Rows) -> Estimate:
        mean = rows.mean(rows.x)
        ratio = rows.mean((diagonal_of(rows.x) / diagonal_of(mean) - 1) ** 2).mean(axis=-1)
        df = rows.xp.clip(rows.xp.asarray(2 / ratio), mean.shape[-1], 1e9)
        return Estimate({"df": df, "dispersion": mean / df[..., None, None]})


def _log_gamma(a: Expr) -> tuple[Expr]:
    return (lgamma(a),)


register_kl(Wishart, Wishart)(divergence)
