"""The generalized Pareto distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.generalized_extreme_value import (
    reduced,
    restored,
    shape_from_gaps,
)
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Domain, Expr, log, positive, real, sqrt, where
from probops.formula.graph import Value
from probops.formula.operations import limit_product
from probops.objects.parameters import Param
from probops.special.gamma_type import if_finite
from probops.special.philox import Stream
from probops.special.tail import Tail, cumulative_hazard


class GeneralizedPareto(Continuous):
    """The excess over a threshold, with sf ``(1 + c * z)**(-1 / c)``, ``z = (x - loc) / scale``.

    Here ``c`` is the concentration. The support is where ``z >= 0`` and ``1 + c * z >= 0``.
    SciPy: ``genpareto(concentration, loc, scale)``. R: ``evd::dgpd(x, loc, scale, concentration)``.

    Parameters
    ----------
    loc
        The threshold.
    scale
        Positive.
    concentration
        The shape. Above 0 the tail is heavy, and below 0 it ends. 0 gives the `Exponential`.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.GeneralizedPareto(0, 1, [-0.5, 0, 0.5]).sf(1).round(3)
    array([0.25 , 0.368, 0.444])
    """

    loc = Param(real)
    scale = Param(positive)
    concentration = Param(real)
    support = Domain("loc", includes_low=True)
    _stable = ()  # A rounding would move the end of the support.

    def __init__(
        self, loc: ArrayLike, scale: ArrayLike, concentration: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(loc=loc, scale=scale, concentration=concentration, validate=validate)

    @staticmethod
    def _support_ends(loc: Expr, scale: Expr, concentration: Expr) -> tuple[Value, Value]:
        return loc, where(concentration < 0, loc - scale / concentration, math.inf)

    @staticmethod
    def _log_prob(x: Expr, loc: Expr, scale: Expr, concentration: Expr) -> Expr:
        y = reduced(x, loc, scale, concentration)
        return 0 - limit_product(1 + concentration, y) - log(scale)

    @staticmethod
    def _tail(x: Expr, loc: Expr, scale: Expr, concentration: Expr) -> Tail:
        y = reduced(x, loc, scale, concentration)
        return Tail.of_hazard(
            y, lambda: where(abs(concentration) * y > 1e-17, log(y), log(x - loc) - log(scale))
        )

    @staticmethod
    def _log_hazard(x: Expr, loc: Expr, scale: Expr, concentration: Expr) -> Expr:
        return 0 - limit_product(concentration, reduced(x, loc, scale, concentration)) - log(scale)

    @staticmethod
    def _quantile(p: Expr, upper: Expr, loc: Expr, scale: Expr, concentration: Expr) -> Expr:
        return restored(cumulative_hazard(p, upper), loc, scale, concentration)

    @staticmethod
    def _sample(stream: Stream, loc: Expr, scale: Expr, concentration: Expr) -> Expr:
        return restored(-log(stream.uniforms()[0]), loc, scale, concentration)

    @staticmethod
    def _mean(loc: Expr, scale: Expr, concentration: Expr) -> Expr:
        return where(concentration < 1, loc + scale / (1 - concentration), math.inf)

    @staticmethod
    def _mode(loc: Expr, scale: Expr, concentration: Expr) -> Expr:
        c = concentration
        return where(c > -1, loc, where(c < -1, loc - scale / c, math.nan))

    @staticmethod
    def _stddev(scale: Expr, concentration: Expr) -> Expr:
        c = concentration
        return where(c < 0.5, scale / (1 - c) / sqrt(1 - 2 * c), math.inf)

    @staticmethod
    def _skewness(concentration: Expr) -> Expr:
        c = concentration
        return if_finite(
            3, where(c > 0, 1 / c, math.inf), 2 * ((1 + c) / (1 - 3 * c)) * sqrt(1 - 2 * c)
        )

    @staticmethod
    def _kurtosis(concentration: Expr) -> Expr:
        c = concentration
        value = 3 * ((1 - 2 * c) / (1 - 3 * c)) * ((3 + c * (1 + 2 * c)) / (1 - 4 * c)) - 3
        return if_finite(4, where(c > 0, 1 / c, math.inf), value)

    @staticmethod
    def _entropy(scale: Expr, concentration: Expr) -> Expr:
        return log(scale) + concentration + 1

    @staticmethod
    def _fit_start(start: Start) -> None:
        loc, (median, high) = start.values["loc"], start.sample.quantiles([0.5, 0.75])
        c = start.set(
            "concentration", np.maximum(shape_from_gaps(median - loc, high - median), -0.4)
        )
        scale = np.where(median > loc, median - loc, start.mean() - loc) * 1.44 * 0.7**c
        start.set("scale", np.maximum(scale, -1.2 * c * (start.sample.most - loc)))
