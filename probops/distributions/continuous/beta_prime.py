"""The beta prime distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import (
    Expr,
    cond,
    log,
    log_beta,
    maximum,
    minimum,
    nonnegative,
    positive,
    softplus,
    sqrt,
    where,
)
from probops.formula.gamma_function import LOG_2PI, stirling_error
from probops.formula.graph import Value, as_expr
from probops.formula.operations import limit_product
from probops.objects.parameters import Param
from probops.special.gamma_function import digamma_gap
from probops.special.gamma_type import Base, GammaType
from probops.special.incomplete_beta import Share, beta_point, beta_quantile, beta_tail
from probops.special.philox import Stream
from probops.special.tail import Tail
from probops.special.units import log_ratio, times_exp
from probops.special.variates import beta_odds


class BetaPrime(Continuous):
    """The odds of a `Beta` variable, with density ``x**(a - 1) * (1 + x)**(-a - b) / beta(a, b)``.

    The support is ``x >= 0``. SciPy: ``betaprime(concentration1, concentration0)``.
    R: ``extraDistr::dbetapr(x, concentration1, concentration0)``.

    Parameters
    ----------
    concentration1, concentration0
        The shapes ``a`` and ``b``, positive. The second is the index of the tail.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.BetaPrime(3, [1, 4]).mean()
    array([inf,  1.])
    """

    concentration1 = Param(positive)
    concentration0 = Param(positive)
    support = nonnegative

    def __init__(
        self, concentration1: ArrayLike, concentration0: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(
            concentration1=concentration1, concentration0=concentration0, validate=validate
        )

    @staticmethod
    def _derived(concentration1: Expr, concentration0: Expr) -> dict[str, Value]:
        return {"a": concentration1, "b": concentration0}

    @staticmethod
    def _log_prob(x: Expr, a: Expr, b: Expr, scale: Value = 1.0) -> Expr:
        def near_zero() -> Expr:
            return limit_product(a - 1, log_ratio(x, as_expr(scale))) - log_beta(a, b) - log(scale)

        def inside() -> Expr:
            return beta_point(a, b, _share(x, a, b, as_expr(scale))).log_density - log(x)

        return cond(x * (1 + a + b) <= 1e-20 * scale, near_zero, inside)

    @staticmethod
    def _tail(x: Expr, a: Expr, b: Expr, scale: Value = 1.0) -> Tail:
        return beta_tail(a, b, _share(x, a, b, as_expr(scale)))

    @staticmethod
    def _quantile(p: Expr, upper: Expr, a: Expr, b: Expr, scale: Value = 1.0) -> Expr:
        a, b, scale = _moderate(a, b, scale)
        odds, exponent = beta_quantile(a, b, p, upper)
        return times_exp(scale * odds, exponent)

    @staticmethod
    def _sample(stream: Stream, a: Expr, b: Expr, scale: Value = 1.0) -> Expr:
        a, b, scale = _moderate(a, b, scale)
        return scale * beta_odds(stream, a, b)

    @staticmethod
    def _gamma_type(a: Expr, b: Expr, scale: Value = 1.0) -> GammaType:
        return GammaType(scale, as_expr(1.0), [Base(a), Base(b, -1)])

    @staticmethod
    def _mean(a: Expr, b: Expr, scale: Value = 1.0) -> Expr:
        return where(b > 1, scale * a / (b - 1), math.inf)

    @staticmethod
    def _mode(a: Expr, b: Expr, scale: Value = 1.0) -> Expr:
        return scale * maximum(a - 1, 0) / (b + 1)

    @staticmethod
    def _stddev(a: Expr, b: Expr, scale: Value = 1.0) -> Expr:
        return where(b > 2, scale * sqrt(a) / (b - 1) * sqrt((a + (b - 1)) / (b - 2)), math.inf)

    @staticmethod
    def _entropy(a: Expr, b: Expr, scale: Value = 1.0) -> Expr:
        total = a + b
        stirling = stirling_error(a) + stirling_error(b) - stirling_error(total)
        gaps = (a - 1) * digamma_gap(a) + (b + 1) * digamma_gap(b) - total * digamma_gap(total)
        width = (LOG_2PI + log_ratio(total, b) + log_ratio(a, b) - log(b)) / 2
        return width + stirling + gaps + log(scale)

    @staticmethod
    def _fit_start(start: Start) -> None:
        """As if the log of each gamma variable had mean ``log(a)`` and variance ``1 / a``."""
        mean, deviation = start.logs()
        odds = np.exp(np.clip(mean * np.minimum(1, 1 / deviation), -600, 600))
        precision = 1 / np.minimum(deviation, deviation**2)
        start.set("concentration1", (1 + odds) * precision)
        start.set("concentration0", (1 + 1 / odds) * precision)


def _share(x: Expr, a: Expr, b: Expr, scale: Expr) -> Share:
    odds = x / scale
    y = 1 / (1 + odds)
    share = where(odds < 1e300, odds * y, 1)
    return Share(
        share,
        y,
        b * share - a * y,
        lambda: -softplus(log_ratio(scale, x)),
        lambda: -softplus(log_ratio(x, scale)),
    )


def _moderate(a: Expr, b: Expr, scale: Value) -> tuple[Expr, Expr, Expr]:
    """A gamma variable of far the larger shape is a constant, and joins the scale."""
    first, second = minimum(a, 1e40 * maximum(b, 1)), minimum(b, 1e40 * maximum(a, 1))
    return first, second, scale * (a / first) * (second / b)
