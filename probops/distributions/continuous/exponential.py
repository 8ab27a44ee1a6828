"""The exponential distribution."""

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.gamma import Gamma
from probops.distributions.divergence import FormulaRule, register_kl
from probops.distributions.family import Continuous, Parameters
from probops.distributions.starts import Start
from probops.formula import Expr, log, nonnegative, positive
from probops.formula.graph import as_expr
from probops.objects.parameters import Param
from probops.special.deviance import exp_remainder
from probops.special.gamma_type import Base, GammaType
from probops.special.philox import Stream
from probops.special.tail import Tail, cumulative_hazard
from probops.special.units import Units, log_ratio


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
    def _skewness() -> float:
        return 2

    @staticmethod
    def _kurtosis() -> float:
        return 6

    @staticmethod
    def _gamma_type(rate: Expr) -> GammaType:
        return GammaType(1 / rate, as_expr(1.0), [Base(1)])

    @staticmethod
    def _entropy(rate: Expr) -> Expr:
        return 1 - log(rate)

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        return exp_remainder(log_ratio(q.rate, p.rate))

    @staticmethod
    def _fit_start(start: Start) -> None:
        start.set("rate", 1 / start.mean())


def _as_gamma(p: Parameters) -> Parameters:
    return Parameters(concentration=as_expr(1.0), units=Units(p.rate, is_rate=True))


register_kl(Gamma, Exponential)(FormulaRule(lambda p, q: Gamma._kl(p, _as_gamma(q))))
register_kl(Exponential, Gamma)(FormulaRule(lambda p, q: Gamma._kl(_as_gamma(p), q)))
