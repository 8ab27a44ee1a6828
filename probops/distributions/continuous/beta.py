"""The beta distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous, Parameters
from probops.distributions.starts import Start
from probops.formula import Expr, expm1, log, maximum, minimum, sqrt, where
from probops.formula.domains import positive, unit_interval
from probops.formula.gamma_function import LOG_2PI, stirling_error
from probops.formula.graph import as_expr
from probops.objects.parameters import Param
from probops.special.deviance import Mean, deviance
from probops.special.divergences import log_change, mass_divergence, shape_divergence
from probops.special.gamma_function import digamma_gap
from probops.special.gamma_type import Base, GammaType
from probops.special.incomplete_beta import beta_quantile, beta_tail, share_of, shrinkage
from probops.special.logistic import Chance
from probops.special.philox import Stream
from probops.special.tail import Tail
from probops.special.units import log_ratio, times_exp
from probops.special.variates import beta_odds


class Beta(Continuous):
    """The density ``x**(a - 1) * (1 - x)**(b - 1) / beta(a, b)``.

    The support is the closed interval from 0 to 1. SciPy: ``beta(concentration1, concentration0)``.
    R: ``dbeta(x, concentration1, concentration0)``.

    Parameters
    ----------
    concentration1, concentration0
        The shapes ``a`` and ``b``, positive. The first draws the mass towards 1.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Beta(2, 6).mean()
    np.float64(0.25)
    """

    concentration1 = Param(positive)
    concentration0 = Param(positive)
    support = unit_interval

    def __init__(
        self, concentration1: ArrayLike, concentration0: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(
            concentration1=concentration1, concentration0=concentration0, validate=validate
        )

    @staticmethod
    def _derived(concentration1: Expr, concentration0: Expr) -> dict[str, Expr]:
        unit = shrinkage(concentration1, concentration0)
        return {"a": concentration1 * unit, "b": concentration0 * unit, "unit": unit}

    @staticmethod
    def _log_prob(x: Expr, a: Expr, b: Expr, unit: Expr) -> Expr:
        total, at = a + b, share_of(x, a, b)
        first = Mean(total * x, at.excess, lambda: log(total) + at.log_x())
        second = Mean(total * at.y, -at.excess, lambda: log(total) + at.log_y())
        exponent = deviance(a, first, jacobian=True) + deviance(b, second, jacobian=True)
        return -exponent / unit - _log_width(a, b, unit)

    @staticmethod
    def _tail(
        x: Expr, concentration1: Expr, concentration0: Expr, a: Expr, b: Expr, unit: Expr
    ) -> Tail:
        at = share_of(x, a, b)
        return beta_tail(concentration1, concentration0, at._replace(excess=at.excess / unit))

    @staticmethod
    def _quantile(p: Expr, upper: Expr, a: Expr, b: Expr) -> Expr:
        # Beside so large a second shape, the odds are a gamma variable over that shape.
        enough = minimum(b, 1e40 * maximum(a, 1))
        odds = times_exp(*beta_quantile(a, enough, p, upper)) * (enough / b)
        # With two huge shapes, whose log gammas may overflow, all the mass is at one float.
        return Chance.from_odds(where(minimum(a, b) > 1e100, a / b, odds)).p

    @staticmethod
    def _sample(stream: Stream, a: Expr, b: Expr) -> Expr:
        return Chance.from_odds(beta_odds(stream, a, b)).p

    @staticmethod
    def _mean(a: Expr, b: Expr) -> Expr:
        return a / (a + b)

    @staticmethod
    def _mode(a: Expr, b: Expr) -> Expr:
        """NaN where the density is flat, or infinite at both ends."""
        rise, fall = maximum(a - 1, 0), maximum(b - 1, 0)
        end = where((a < 1) & (b == 1), 0, where((a == 1) & (b < 1), 1, math.nan))
        return where(rise + fall > 0, rise / (rise + fall), end)

    @staticmethod
    def _stddev(a: Expr, b: Expr, unit: Expr) -> Expr:
        total = a + b
        return sqrt(a) / sqrt(total) * (sqrt(b) / sqrt(total)) * sqrt(unit) / sqrt(total + 1)

    @staticmethod
    def _skewness(a: Expr, b: Expr) -> Expr:
        return 2 * ((b - a) / (a + b + 2)) * (sqrt(a + b + 1) / sqrt(a) / sqrt(b))

    @staticmethod
    def _kurtosis(a: Expr, b: Expr) -> Expr:
        return (1.5 * (a + b + 2) * Beta._skewness(a, b) ** 2 - 6) / (a + b + 3)

    @staticmethod
    def _gamma_type(a: Expr, b: Expr) -> GammaType:
        return GammaType(1, as_expr(1.0), [Base(a, 1, b)])

    @staticmethod
    def _entropy(a: Expr, b: Expr, unit: Expr) -> Expr:
        ends = (a - 1) * digamma_gap(a) + (b - 1) * digamma_gap(b)
        value = _log_width(a, b, unit) + ends - (a + b - 2) * digamma_gap(a + b)
        return where(ends == -math.inf, ends, value)

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        total, other_total = p.a + p.b, q.a + q.b
        first, second = log_ratio(p.a, q.a), log_ratio(p.b, q.b)
        # The means differ by a change in the log odds.
        rise, fall = expm1(first - second), expm1(second - first)
        changes = (
            log_change(rise * (p.b / total), first - log_ratio(total, other_total)),
            log_change(fall * (p.a / total), second - log_ratio(total, other_total)),
        )
        means = sum(
            mass_divergence(shape, times_exp(shape, change), change)
            for shape, change in zip((q.a, q.b), changes, strict=True)
        )
        shapes = shape_divergence(p.a, q.a) + shape_divergence(p.b, q.b)
        shapes = where(shapes == math.inf, shapes, shapes - shape_divergence(total, other_total))
        return means / q.unit + shapes

    @staticmethod
    def _fit_start(start: Start) -> None:
        mean, deviation = start.centre()
        size = np.maximum(mean * (1 - mean) / deviation**2 - 1, 0.01)
        start.set("concentration1", mean * size)
        start.set("concentration0", (1 - mean) * size)


def _log_width(a: Expr, b: Expr, unit: Expr) -> Expr:
    """Minus the log density at the mean."""
    total = a + b
    stirling = stirling_error(a) + stirling_error(b) - stirling_error(total)
    return (
        log_ratio(a, total) + log_ratio(b, total) - log_ratio(total, unit) + LOG_2PI
    ) / 2 + stirling
