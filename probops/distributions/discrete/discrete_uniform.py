"""The discrete uniform distribution."""

import math

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Discrete
from probops.distributions.starts import Start
from probops.formula import Domain, Expr, floor, log, minimum, where
from probops.formula.graph import Value
from probops.formula.operations import product_error
from probops.objects.parameters import Param
from probops.special.philox import Stream
from probops.special.tail import Tail


class DiscreteUniform(Discrete):
    """Equal mass on the whole numbers from `low` to `high`, both included.

    SciPy: ``randint(low, high + 1)``. R: ``extraDistr::ddunif(x, low, high)``.

    Parameters
    ----------
    low, high
        Whole numbers with ``low <= high``, within ``2**52`` of 0.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.DiscreteUniform(1, 6).mean()
    np.float64(3.5)
    """

    low = Param(
        Domain(-(2**52), 2**52, includes_low=True, includes_high=True, integer=True), geometry="end"
    )
    high = Param(
        Domain("low", 2**52, includes_low=True, includes_high=True, integer=True), geometry="end"
    )
    support = Domain("low", "high", includes_low=True, includes_high=True, integer=True)

    def __init__(self, low: ArrayLike, high: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(low=low, high=high, validate=validate)

    @staticmethod
    def _derived(low: Expr, high: Expr) -> dict[str, Value]:
        return {"size": high - low + 1}

    @staticmethod
    def _log_prob(x: Expr, size: Expr) -> Expr:
        return 0 - log(size)

    @staticmethod
    def _tail(x: Expr, low: Expr, high: Expr, size: Expr) -> Tail:
        below, above = x - low + 1, high - x
        return Tail.of(above < below, minimum(below, above) / size)

    @staticmethod
    def _quantile(p: Expr, upper: Expr, low: Expr, high: Expr, size: Expr) -> Expr:
        return where(upper, high - p * size + 0.5, low + p * size - 0.5)

    @staticmethod
    def _sample(stream: Stream, low: Expr, size: Expr) -> Expr:
        """From 104 random bits, so that no count of a wide range is favoured."""
        u, v = stream.uniforms()
        coarse = u - 2.0**-53
        whole = floor(size * coarse)
        rest = (size * coarse - whole) + product_error(size, coarse) + size * 2.0**-52 * v
        return low + minimum(whole + floor(rest), size - 1)

    @staticmethod
    def _mean(low: Expr, high: Expr) -> Expr:
        return (low + high) / 2

    @staticmethod
    def _mode(low: Expr, size: Expr) -> Expr:
        return where(size == 1, low, math.nan)

    @staticmethod
    def _variance(size: Expr) -> Expr:
        return (size - 1) * (size + 1) / 12

    @staticmethod
    def _skewness(size: Expr) -> Expr:
        return where(size > 1, 0, math.nan)

    @staticmethod
    def _kurtosis(size: Expr) -> Expr:
        return where(size > 1, -1.2 * (size * size + 1) / ((size - 1) * (size + 1)), math.nan)

    @staticmethod
    def _entropy(size: Expr) -> Expr:
        return log(size)

    @staticmethod
    def _fit_start(start: Start) -> None:
        """Both parameters are ends of the support, which are set already."""
