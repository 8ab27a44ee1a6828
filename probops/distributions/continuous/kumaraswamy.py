"""The Kumaraswamy distribution."""

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.beta import Beta
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Expr, cond, exp, log, log1p, positive, unit_interval, where
from probops.formula.functions import log1m_exp
from probops.formula.graph import Value, as_expr
from probops.formula.operations import limit_product
from probops.objects.parameters import Param
from probops.special.gamma_function import digamma_rise
from probops.special.gamma_type import Base, GammaType
from probops.special.philox import Stream
from probops.special.tail import Tail, cumulative_hazard
from probops.special.units import multiple_of


class Kumaraswamy(Continuous):
    """A proportion with sf ``(1 - x**a)**b``.

    The support is the closed interval from 0 to 1.
    R: ``extraDistr::dkumar(x, concentration1, concentration0)``.

    Parameters
    ----------
    concentration1, concentration0
        The shapes ``a`` and ``b``, positive. The first draws the mass towards 1.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Kumaraswamy(2, 2).sf(0.5).round(6)
    np.float64(0.5625)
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
    def _derived(concentration1: Expr, concentration0: Expr) -> dict[str, Value]:
        return {"a": concentration1, "b": concentration0}

    @staticmethod
    def _log_prob(x: Expr, a: Expr, b: Expr) -> Expr:
        ends = limit_product(a - 1, log(x)) + limit_product(b - 1, _log_rest(a, -log(x)))
        return log(a) + log(b) + ends

    @staticmethod
    def _tail(x: Expr, a: Expr, b: Expr) -> Tail:
        log_power, fall = a * log(x), -_log_rest(a, -log(x))

        def log_fall() -> Expr:
            return where(log_power < -40, log_power, log(fall))

        return Tail.of_hazard(multiple_of(b, fall, log_fall), lambda: log(b) + log_fall())

    @staticmethod
    def _quantile(p: Expr, upper: Expr, a: Expr, b: Expr) -> Expr:
        return exp(_log_rest(1 / b, cumulative_hazard(p, upper)) / a)

    @staticmethod
    def _sample(stream: Stream, a: Expr, b: Expr) -> Expr:
        return exp(_log_rest(1 / b, -log(stream.uniforms()[0])) / a)

    @staticmethod
    def _gamma_type(a: Expr, b: Expr) -> GammaType:
        return GammaType(1, 1 / a, [Base(1, 1, b)])

    @staticmethod
    def _mode(a: Expr, b: Expr) -> Expr:
        inside = exp(-log1p((b - 1) * (a / (a - 1))) / a)
        return where((a > 1) & (b > 1), inside, Beta._mode(a, b))

    @staticmethod
    def _entropy(a: Expr, b: Expr) -> Expr:
        return (1 - 1 / b) + (1 - 1 / a) * digamma_rise(as_expr(1.0), b) - log(a) - log(b)

    @staticmethod
    def _fit_start(start: Start) -> None:
        a = start.set("concentration1", 1 / start.logs()[1])
        start.set(
            "concentration0", -1 / start.sample.means(_log_rests, a + 0 * start.sample.least)[0]
        )


def _log_rest(factor: Expr, fall: Expr) -> Expr:
    """``log(1 - exp(-factor * fall))``, also where the product underflows."""
    product = limit_product(fall, factor)
    return cond(product < 1e-300, lambda: log(factor) + log(fall), lambda: log1m_exp(-product))


def _log_rests(x: Expr, a: Expr) -> tuple[Expr]:
    return (_log_rest(a, -log(x)),)
