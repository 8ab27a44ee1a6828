"""The inverse Wishart distribution."""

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
from probops.distributions.multivariate.wishart import Wishart
from probops.distributions.starts import Estimate, Rows
from probops.distributions.terms import gradient_weights
from probops.kernels.rows import weighted
from probops.linalg.gradients.cotangents import Entries
from probops.linalg.gradients.pullbacks import pull_part
from probops.linalg.traced.methods import dense


class InverseWishart(Bartlett):
    """The density in proportion to ``det(x)**(-(df + n + 1) / 2) * exp(-trace(V @ inv(x)) / 2)``.

    Here ``V`` is the dispersion, and ``inv(x)`` is a `Wishart` of dispersion ``inv(V)``. The
    support is the symmetric positive definite n-by-n matrices.
    SciPy: ``invwishart(df, dispersion)``. R: ``CholWishart::dInvWishart(x, df, dispersion)``.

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
    >>> po.InverseWishart(5, linalg.Diag([2, 4])).mean()
    array([[1., 0.],
           [0., 2.]])
    """

    _is_inverse = True

    def _score(
        self, x: Array, weights: Array, keys: Sequence[str], of: str
    ) -> tuple[Array, dict[str, Array]]:
        stored, op = stored_of(x), self._operator._precise
        values, diagonal = self._density(stored, data_eps(self, x))
        weights, gradients = gradient_weights(weights, values), {}
        each, df = weights[..., None, None], self._degrees[..., None, None]
        inverse = gram(lower_inverse(stored.lower))
        if "df" in keys:
            gradients["df"] = self._by_df(diagonal, weights)
        if "x" in keys:
            by_x = gram(transposed(self._root) @ inverse) - (df + self._size + 1) * inverse
            gradients["x"] = sum_to(weighted(each, by_x / 2), x.shape)
        if any(key.startswith("dispersion") for key in keys):
            pull = sum_to(
                weighted(each, (df * gram(self._whitener) - inverse) / 2), tuple(op.shape)
            )
            gradients |= pull_part("dispersion", op, Entries(pull, is_symmetric=True), keys)
        return values, gradients

    def _statistic(self, name: str) -> Array:
        if name == "entropy":
            return self._full(self._entropy())
        xp, df, matrix = self._placement.xp, self._valid_degrees, dense(self._operator._precise)
        spare, is_diagonal = df - self._size, xp.eye(self._size, dtype=bool)
        if name == "mode":
            return self._full(matrix / (df + self._size + 1), self.event_shape)
        if name == "mean":
            value, is_finite = matrix / (spare - 1), spare > 1
        else:
            root = xp.sqrt(diagonal_of(matrix))
            unit = root[..., :, None] * root[..., None, :]
            share = ((spare + 1) * (matrix / unit) ** 2 + spare - 1) / spare / (spare - 3)
            value, is_finite = xp.sqrt(share) * unit / (spare - 1), spare > 3
            value = value**2 if name == "variance" else value
        # Where the mean is not finite, an entry off the diagonal has no sign to diverge with.
        otherwise = xp.where(is_diagonal | (spare > 1), math.inf + 0 * df, math.nan)
        return self._full(xp.where(is_finite, value, otherwise), self.event_shape)

    @staticmethod
    def _estimate(rows: Rows) -> Estimate:
        xp = rows.xp
        counts = rows.weights[..., None, None] > 0
        inverses = _inverse(xp.where(counts, rows.x, xp.eye(rows.x.shape[-1])))
        inverted = rows._replace(x=xp.where(xp.isnan(inverses), 0, inverses))
        start = Wishart._estimate(inverted).parameters
        return Estimate({"df": start["df"], "dispersion": _inverse(start["dispersion"])})


def _inverse(matrices: Array) -> Array:
    return gram(lower_inverse(stored_of(matrices).lower))


register_kl(InverseWishart, InverseWishart)(divergence)
