"""The exponential distribution."""

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous
from probops.formula import Expr, log, nonnegative, positive
from probops.objects.parameters import Param
from probops.special.philox import Stream
from probops.special.tail import Tail, cumulative_hazard


class Exponential(Continuous):
    """Waiting time at a constant rate, with density ``rate * exp(-rate * x)``.

    The support is ``x >= 0``. SciPy: ``expon(scale=1 / rate)``. R: ``dexp(x, rate)``.

    Parameters
    ----------
    rate
        Positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Exponential(2).log_sf([1, 1000])
    array([   -2., -2000.])
    """

    rate = Param(positive)
    support = nonnegative

    def __init__(self, rate: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(rate=rate, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, rate: Expr) -> Expr:
        return log(rate) - rate * x

    @staticmethod
    def _tail(x: Expr, rate: Expr) -> Tail:
        return Tail.of_hazard(rate * x, lambda: log(rate) + log(x))

    @staticmethod
    def _quantile(p: Expr, upper: Expr, rate: Expr) -> Expr:
        return cumulative_hazard(p, upper) / rate

    @staticmethod
    def _sample(stream: Stream, rate: Expr) -> Expr:
        return -log(stream.uniforms()[0]) / rate

    @staticmethod
    def _mean(rate: Expr) -> Expr:
        return 1 / rate

    _stddev = _mean

    @staticmethod
    def _mode() -> float:
        return 0

    @staticmethod
    def _entropy(rate: Expr) -> Expr:
        return 1 - log(rate)
