"""The exponentially modified normal distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import (
    Expr,
    cond,
    erf,
    exp,
    expm1,
    log,
    maximum,
    minimum,
    normal_cdf,
    positive,
    real,
    where,
)
from probops.formula.functions import hypot, mills
from probops.formula.graph import Value, as_expr
from probops.formula.operations import folded
from probops.objects.parameters import Param
from probops.special.inversion import search_peak
from probops.special.normal import far_mills, mills_drop, normal_quantile
from probops.special.philox import Stream
from probops.special.tail import Tail, cumulative_hazard
from probops.special.units import log_ratio, z_score


class ExponentiallyModifiedNormal(Continuous):
    """The sum of independent `Normal` and `Exponential` variables.

    The support is the real line. SciPy: ``exponnorm(1 / (rate * scale), loc, scale)``.
    R: ``emg::demg(x, loc, scale, rate)``.

    Parameters
    ----------
    loc, scale
        The normal's mean and standard deviation; `scale` is positive.
    rate
        The exponential's, positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.ExponentiallyModifiedNormal(1, 3, 0.25).stddev()
    np.float64(5.0)
    """

    loc = Param(real)
    scale = Param(positive)
    rate = Param(positive)
    support = real
    _stable = ()  # Terms much larger than their sum cancel.

    def __init__(
        self, loc: ArrayLike, scale: ArrayLike, rate: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(loc=loc, scale=scale, rate=rate, validate=validate)

    @staticmethod
    def _derived(scale: Expr, rate: Expr) -> dict[str, Value]:
        return {"k": minimum(rate * scale, 1e300)}

    @staticmethod
    def _log_prob(x: Expr, loc: Expr, scale: Expr, rate: Expr, k: Expr) -> Expr:
        exponent, factor = _lag(x, loc, scale, rate, k)
        return exponent + log(factor) + where(k < 1e300, log(rate), log_ratio(k, scale))

    @staticmethod
    def _tail(x: Expr, loc: Expr, scale: Expr, rate: Expr, k: Expr) -> Tail:
        z, (exponent, factor) = z_score(x, loc, scale), _lag(x, loc, scale, rate, k)
        normal = -0.5 * z * z
        rest = where(z > k, exp(-0.5 * (z - k) ** 2), 1) * mills(z)
        upper = Tail(as_expr(True), exponent, factor + rest)

        def lower() -> Tail:
            """The normal's cdf less the lag, rearranged so that nothing cancels."""
            start, end = where(z > k, z - k, folded(z)), where(z > k, z, k - z)
            gap = where((z > 0) & (z <= k), k - 2 * z, k)
            drop = where(gap < 0, -1, 1) * mills_drop(where(gap < 0, end, start), abs(gap))
            lead = where(z > k, -expm1(exponent), erf(z / math.sqrt(2)))
            factor = where(z > 0, lead + exp(normal) * drop, maximum(drop, 1e-320))
            return Tail(as_expr(False), where(z > 0, 0, normal), where(k > 0, factor, math.nan))

        return cond((z > 0) & (upper.probability(True) < 0.5), lambda: upper, lower)

    @staticmethod
    def _guess(p: Expr, upper: Expr, loc: Expr, scale: Expr, rate: Expr, k: Expr) -> Expr:
        z, hazard = normal_quantile(p, upper), cumulative_hazard(p, upper)
        return loc + where(
            upper | (hazard > k), maximum(scale * z, hazard / rate), scale * (z + 1 / (1 + k))
        )

    @staticmethod
    def _sample(stream: Stream, loc: Expr, scale: Expr, rate: Expr) -> Expr:
        u, v = stream.uniforms()
        return loc + scale * normal_quantile(u) - log(v) / rate

    @staticmethod
    def _mean(loc: Expr, rate: Expr) -> Expr:
        return loc + 1 / rate

    @staticmethod
    def _mode(loc: Expr, scale: Expr, k: Expr) -> Expr:
        def log_density(z: Expr) -> Expr:
            return ExponentiallyModifiedNormal._log_prob(z, as_expr(0.0), as_expr(1.0), k, k)

        return loc + scale * search_peak(log_density, 0, minimum(1 / k, 40))

    @staticmethod
    def _stddev(scale: Expr, rate: Expr) -> Expr:
        return hypot(scale, 1 / rate)

    @staticmethod
    def _skewness(k: Expr) -> Expr:
        return 2 / (1 + k * k) ** 1.5

    @staticmethod
    def _kurtosis(k: Expr) -> Expr:
        return 6 / (1 + k * k) ** 2

    @staticmethod
    def _fit_start(start: Start) -> None:
        mean, deviation = start.centre()
        lag = deviation * np.clip(start.skewness() / 2, 0.01, 0.9) ** (1 / 3)
        start.set("scale", deviation * np.sqrt(1 - (lag / deviation) ** 2))
        start.set("loc", mean - 1 / start.set("rate", 1 / lag))


def _lag(x: Expr, loc: Expr, scale: Expr, rate: Expr, k: Expr) -> tuple[Expr, Expr]:
    """The density over the rate, by which the cdf lags the normal's: an exponent and a factor."""
    z = z_score(x, loc, scale)
    return cond(
        z > k,
        lambda: (where(z < math.inf, k * (k / 2 - z), rate * (loc - x)), normal_cdf(z - k)),
        lambda: (-0.5 * z * z, far_mills(k - z)),
    )
