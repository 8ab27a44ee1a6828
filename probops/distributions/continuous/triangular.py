"""The triangular distribution."""

import math

import numpy as np

from probops.arrays.devices import Array
from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.uniform import Uniform
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Domain, Expr, cond, log, real, sqrt, where
from probops.formula.graph import Value
from probops.objects.parameters import Param
from probops.special.tail import Tail
from probops.special.units import log_ratio


class Triangular(Continuous):
    """The density that rises in a line from 0 at `low` to `peak`, and falls to 0 at `high`.

    SciPy: ``triang((peak - low) / (high - low), low, high - low)``.
    R: ``extraDistr::dtriang(x, low, high, peak)``.

    Parameters
    ----------
    low, peak, high
        Finite, with ``low < high``. The peak lies between them or at either.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Triangular(0, 1, 4).cdf([1, 2]).round(4)
    array([0.25  , 0.6667])
    """

    low = Param(real)
    peak = Param(Domain("low", "high", includes_low=True, includes_high=True), geometry="kink")
    high = Param(Domain("low"))
    support = real

    def __init__(
        self, low: ArrayLike, peak: ArrayLike, high: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(low=low, peak=peak, high=high, validate=validate)

    @staticmethod
    def _derived(low: Expr, peak: Expr, high: Expr) -> dict[str, Value]:
        terms = Uniform._derived(low, high)
        unit, width = terms["unit"], terms["width"]
        left, right = (unit * peak - unit * low) / width, (unit * high - unit * peak) / width
        return {**terms, "left": left, "right": right}

    @staticmethod
    def _support_ends(low: Expr, high: Expr) -> tuple[Value, Value]:
        return low, high

    @staticmethod
    def _log_prob(x: Expr, low: Expr, peak: Expr, high: Expr, unit: Expr, width: Expr) -> Expr:
        _, gap, side = _sides(x, low, peak, high, unit)
        return log_ratio(gap, side) - (log(width) - log(2 * unit))

    @staticmethod
    def _tail(
        x: Expr, low: Expr, peak: Expr, high: Expr, unit: Expr, width: Expr, left: Expr, right: Expr
    ) -> Tail:
        upper, gap, side = _sides(x, low, peak, high, unit)
        own = (gap / side) * (gap / width)
        other = where(upper, left, right) + abs(unit * peak - unit * x) / width * (1 + gap / side)
        return cond(
            own < 0.5,
            lambda: Tail.of_small(upper, own, lambda: log_ratio(gap, side) + log_ratio(gap, width)),
            lambda: Tail.of(~upper, other),
        )

    @staticmethod
    def _quantile(
        p: Expr,
        upper: Expr,
        low: Expr,
        high: Expr,
        unit: Expr,
        width: Expr,
        left: Expr,
        right: Expr,
    ) -> Expr:
        near, far = where(upper, right, left), where(upper, left, right)
        share = where(p <= near, sqrt(p) * sqrt(near), (near + p * far) / (1 + sqrt((1 - p) * far)))
        return where(upper, high, low) + where(upper, -share, share) * width / unit

    @staticmethod
    def _mean(low: Expr, unit: Expr, width: Expr, left: Expr) -> Expr:
        return low + (1 + left) / 3 * width / unit

    @staticmethod
    def _mode(peak: Expr) -> Expr:
        return peak

    @staticmethod
    def _stddev(unit: Expr, width: Expr, left: Expr, right: Expr) -> Expr:
        return sqrt((1 - left * right) / 18) * width / unit

    @staticmethod
    def _skewness(left: Expr, right: Expr) -> Expr:
        lean = (right - left) * (1 + left) * (1 + right)
        return math.sqrt(2) / 5 * lean / (1 - left * right) ** 1.5

    @staticmethod
    def _kurtosis() -> float:
        return -0.6

    @staticmethod
    def _entropy(unit: Expr, width: Expr) -> Expr:
        return log(width) - log(2 * unit) + 0.5

    @staticmethod
    def _fit_start(start: Start) -> None:
        least, most, mean = start.sample.least, start.sample.most, start.centre()[0]
        margin = (most - least) / np.sqrt(2 * start.sample.count)
        peak: Array = start.values.get("peak", mean)
        low = start.set("low", np.minimum(least, peak) - margin)
        high = start.set("high", np.maximum(most, peak) + margin)
        start.set("peak", np.clip(3 * mean - low - high, least, most))


def _sides(x: Expr, low: Expr, peak: Expr, high: Expr, unit: Expr) -> tuple[Expr, Expr, Expr]:
    """Whether `x` is past the peak, and how far it and the peak are from the end on that side."""
    upper = (x > peak) | (peak == low)
    end = unit * where(upper, high, low)
    gap, side = (where(upper, end - unit * own, unit * own - end) for own in (x, peak))
    return upper, gap, side
