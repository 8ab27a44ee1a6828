"""The Dirichlet-multinomial distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from probops.arrays.devices import FLOAT64, Array, cast
from probops.arrays.inputs import ArrayLike
from probops.distributions.discrete.beta_binomial import beta_binomial_log_mass
from probops.distributions.keys import branch_key
from probops.distributions.multivariate.dirichlet import Dirichlet
from probops.distributions.multivariate.multinomial import Multinomial, valid_count
from probops.distributions.multivariate.proportions import covariance_of
from probops.distributions.starts import Estimate, Rows
from probops.distributions.supports import partitions_of
from probops.distributions.vector import VectorDistribution
from probops.formula import Domain, Expr, cond, count, floor, isnan, positive, where
from probops.formula.graph import as_expr
from probops.kernels.layout import Sizes
from probops.kernels.rows import mapped, others, running_sums, summed
from probops.linalg import LinearOperator
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.shapes import Shape, ShapeError


class DirichletMultinomial(VectorDistribution):
    """The counts of a `Multinomial` whose probabilities are a `Dirichlet` variable.

    The support is the vectors of counts that add up to `total_count`.
    SciPy: ``dirichlet_multinomial(concentration, total_count)``.
    R: ``extraDistr::ddirmnom(x, total_count, concentration)``.

    Parameters
    ----------
    total_count
        The number of draws, from 0 to ``2**53 - 1``.
    concentration
        Positive, along a last axis.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.DirichletMultinomial(2, [1, 1]).prob([[2, 0], [1, 1]]).round(6)
    array([0.333333, 0.333333])
    """

    total_count = Param(count)
    concentration = Param(positive, rank=1)
    _is_constrained = True
    _event_rank, _takes_counts = 1, True

    def __init__(
        self, total_count: ArrayLike, concentration: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(total_count=total_count, concentration=concentration, validate=validate)
        shape = self.concentration.shape
        self._set(_batch_shape=self._joint_batch(), _event_shape=Shape([shape[-1]]))
        if shape[-1] == 0:
            raise ShapeError(f"DirichletMultinomial: concentration of shape {shape} is empty")
        self._check_domains(self.domains)

    @property
    def support(self) -> Domain:  # type: ignore[override]
        """The vectors of counts that add up to `total_count`."""
        return partitions_of(self)

    def _is_discrete(self) -> bool:
        return True

    @cached
    def _shares(self) -> Dirichlet:
        return self._precise._derive(Dirichlet, concentration=cast(self.concentration, FLOAT64))

    @cached
    def _trials(self) -> Array:
        """With an axis for the categories, and NaN for an invalid member."""
        return mapped(valid_count, self.total_count[..., None], self._shares._sum)[0]

    def _values(self, method: str, x: Array) -> Array:
        """Each count is beta-binomial, given those before it."""
        a, x = self._shares.concentration, cast(x, FLOAT64)
        sums = summed(_terms, x, running_sums(x)[1], a, running_sums(a)[1])
        return mapped(_given_total, self._trials, *sums)[0][..., 0]

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        probs = self._shares._draw(shape, branch_key(key, 0))
        given = self._shares._derive(Multinomial, total_count=self._trials[..., 0], probs=probs)
        return given._draw(shape, branch_key(key, 1))

    @property
    def _multiplier(self) -> Array:
        """Of the covariance of one trial."""
        return self._trials * ((self._trials + self._shares._sum) / (1 + self._shares._sum))

    def _covariance(self) -> LinearOperator:
        return covariance_of(self, self._shares.concentration / self._shares._sum, self._multiplier)

    def _statistic(self, name: str) -> Array:
        if name in ("mode", "entropy"):
            raise self._missing(name)
        a, total = self._shares.concentration, self._shares._sum
        if name == "mean":
            return self._full(self._trials * (a / total), self.event_shape)
        variance = self._multiplier * (a / total) * (others(a) / total)
        return self._full(variance if name == "variance" else variance**0.5, self.event_shape)

    @staticmethod
    def _estimate(rows: Rows) -> Estimate:
        pooled = Multinomial._estimate(rows).parameters
        start = rows.xp.maximum(5 * pooled["probs"], 1e-3)
        return Estimate({"total_count": pooled["total_count"], "concentration": start})


def _terms(x: Expr, later: Expr, a: Expr, rest: Expr) -> tuple[Expr, Expr]:
    is_count = (x >= 0) & (floor(x) == x)
    value = cond(
        rest > 0, lambda: beta_binomial_log_mass(x, as_expr(0.0), x + later, a, rest), lambda: 0
    )
    return value, where(is_count | isnan(x), x, math.inf)


def _given_total(n: Expr, terms: Expr, total: Expr) -> tuple[Expr]:
    return (where(isnan(total + n), math.nan, where(total == n, terms, -math.inf)),)
