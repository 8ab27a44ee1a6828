"""The noncentral chi-squared distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Expr, cond, exp, log, maximum, nonnegative, positive, sqrt, where
from probops.formula.graph import Value, as_expr
from probops.objects.parameters import Param
from probops.special import variates
from probops.special.inversion import search_peak
from probops.special.marcum import noncentral_guess, noncentral_log_density, noncentral_tail
from probops.special.philox import Stream
from probops.special.tail import Tail
from probops.special.variates import standard_gamma, standard_normal


class NoncentralChi2(Continuous):
    """The sum of the squares of `df` independent normals of variance 1 and any means.

    The support is ``x >= 0``. SciPy: ``ncx2(df, noncentrality)``.
    R: ``dchisq(x, df, noncentrality)``.

    Parameters
    ----------
    df
        The degrees of freedom, positive.
    noncentrality
        The sum of the squares of the means, 0 or more.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.NoncentralChi2(1, 7.85).sf(po.Chi2(1).isf(0.05)).round(3)
    np.float64(0.8)
    """

    df = Param(positive)
    noncentrality = Param(nonnegative)
    support = nonnegative

    def __init__(self, df: ArrayLike, noncentrality: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(df=df, noncentrality=noncentrality, validate=validate)

    @staticmethod
    def _derived(df: Expr, noncentrality: Expr) -> dict[str, Value]:
        return {"a": maximum(df / 2, math.ulp(0)), "mu": noncentrality / 2}

    @staticmethod
    def _log_prob(x: Expr, a: Expr, mu: Expr) -> Expr:
        return noncentral_log_density(a, mu, x / 2, log(x) - math.log(2)) - math.log(2)

    @staticmethod
    def _tail(x: Expr, a: Expr, mu: Expr) -> Tail:
        return noncentral_tail(a, mu, x / 2, log(x) - math.log(2))

    @staticmethod
    def _guess(p: Expr, upper: Expr, a: Expr, mu: Expr) -> Expr:
        return 2 * noncentral_guess(a, mu, p, upper)

    @staticmethod
    def _sample(stream: Stream, a: Expr, mu: Expr) -> Expr:
        """One normal can carry all the means; short of one, a Poisson count raises the shape."""
        is_whole = a > 0.5
        shape, square = cond(
            is_whole,
            lambda: (a - 0.5, (standard_normal(stream) + sqrt(2 * mu)) ** 2),
            lambda: (a + variates.poisson(stream, mu), as_expr(0.0)),
        )
        value, exponent = standard_gamma(stream, shape)
        return square + 2 * value * exp(exponent)

    @staticmethod
    def _mean(df: Expr, noncentrality: Expr) -> Expr:
        return df + noncentrality

    @staticmethod
    def _mode(a: Expr, mu: Expr) -> Expr:
        """With less than two degrees of freedom, it is the pole at 0."""
        low = maximum(a + mu - 2, 0)
        y = search_peak(lambda y: noncentral_log_density(a, mu, y, log(y)), low, a + mu)
        return where((a < 1) | ((a == 1) & (mu <= 1)), 0, 2 * y)

    @staticmethod
    def _variance(a: Expr, mu: Expr) -> Expr:
        return 4 * (a + 2 * mu)

    @staticmethod
    def _skewness(a: Expr, mu: Expr) -> Expr:
        return 2 * (1 + mu / (a + 2 * mu)) / sqrt(a + 2 * mu)

    @staticmethod
    def _kurtosis(a: Expr, mu: Expr) -> Expr:
        return 6 * (1 + 2 * mu / (a + 2 * mu)) / (a + 2 * mu)

    @staticmethod
    def _fit_start(start: Start) -> None:
        mean, deviation = start.centre()
        rest = np.clip(deviation**2 / 2 - mean, 0.05 * mean, 0.95 * mean)
        df = start.set(
            "df", np.maximum(mean - start.values.get("noncentrality", rest), 0.05 * mean)
        )
        start.set("noncentrality", np.maximum(mean - df, 0.05 * mean))
