"""The gamma distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous, Parameters
from probops.distributions.starts import Start
from probops.formula import Expr, cond, log, maximum, nonnegative, positive, sqrt, while_loop
from probops.formula.gamma_function import LOG_2PI, stirling_error
from probops.formula.graph import as_expr
from probops.kernels import evaluate
from probops.objects.parameters import Param
from probops.special.deviance import Mean, deviance
from probops.special.divergences import between_gammas, log_change
from probops.special.gamma_function import digamma_gap, gamma_entropy
from probops.special.gamma_type import Base, GammaType
from probops.special.incomplete_gamma import gamma_point, gamma_quantile
from probops.special.philox import Stream
from probops.special.tail import Tail
from probops.special.units import Units, log_ratio
from probops.special.variates import standard_gamma


class Gamma(Continuous):
    """The density ``rate**a * x**(a - 1) * exp(-rate * x) / gamma(a)``, ``a`` the concentration.

    The support is ``x >= 0``. SciPy: ``gamma(concentration, scale=1 / rate)``.
    R: ``dgamma(x, concentration, rate)``.

    Parameters
    ----------
    concentration
        The shape, positive.
    rate, scale
        Exactly one of the two, positive; ``scale`` is ``1 / rate``.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Gamma(45, rate=2).log_sf(700).round(4)
    np.float64(-1206.5394)
    """

    concentration = Param(positive)
    rate = Param(positive)
    scale = Param(positive, instead_of="rate")
    support = nonnegative

    def __init__(
        self,
        concentration: ArrayLike,
        rate: ArrayLike | None = None,
        *,
        scale: ArrayLike | None = None,
        validate: bool = True,
    ) -> None:
        super().__init__(concentration=concentration, rate=rate, scale=scale, validate=validate)

    @staticmethod
    def _derived(rate: Expr | None = None, scale: Expr | None = None) -> dict[str, object]:
        if scale is None:
            assert rate is not None
            return {"scale": 1 / rate, "units": Units(rate, is_rate=True)}
        return {"rate": 1 / scale, "units": Units(scale, is_rate=False)}

    @staticmethod
    def _log_prob(x: Expr, concentration: Expr, units: Units) -> Expr:
        a = concentration
        peak = units.log_rate() - ((log(a) + LOG_2PI) / 2 + stirling_error(a))
        return peak - deviance(a, units.standardise(x, a), jacobian=True)

    @staticmethod
    def _tail(x: Expr, concentration: Expr, units: Units) -> Tail:
        point = units.standardise(x, concentration)
        return cond(
            point.value < math.inf,
            lambda: gamma_point(concentration, point).tail,
            lambda: Tail.of(True, 0),
        )

    @staticmethod
    def _quantile(p: Expr, upper: Expr, concentration: Expr, units: Units) -> Expr:
        return units.restore_wide(gamma_quantile(concentration, p, upper))

    @staticmethod
    def _sample(stream: Stream, concentration: Expr, units: Units) -> Expr:
        return units.restore_wide(standard_gamma(stream, concentration))

    @staticmethod
    def _mean(concentration: Expr, units: Units) -> Expr:
        return units.restore(concentration)

    @staticmethod
    def _mode(concentration: Expr, units: Units) -> Expr:
        return units.restore(maximum(concentration - 1, 0))

    @staticmethod
    def _variance(concentration: Expr, units: Units) -> Expr:
        return units.restore(units.restore(concentration))

    @staticmethod
    def _stddev(concentration: Expr, units: Units) -> Expr:
        return units.restore(sqrt(concentration))

    @staticmethod
    def _skewness(concentration: Expr) -> Expr:
        return 2 / sqrt(concentration)

    @staticmethod
    def _kurtosis(concentration: Expr) -> Expr:
        return 6 / concentration

    @staticmethod
    def _gamma_type(concentration: Expr, units: Units) -> GammaType:
        return GammaType(units.restore(as_expr(1.0)), as_expr(1.0), [Base(concentration)])

    @staticmethod
    def _entropy(concentration: Expr, units: Units) -> Expr:
        return gamma_entropy(concentration) - units.log_rate()

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        units, other = p.units, q.units
        if units.is_rate == other.is_rate:
            change = log_ratio(other.size, units.size)
        else:
            product = units.size * other.size
            change = log_change(product - 1, log(units.size) + log(other.size))
        rate_change = change if other.is_rate else -change
        return between_gammas(p.concentration, q.concentration, rate_change)

    @staticmethod
    def _fit_start(start: Start) -> None:
        mean = start.mean()
        (shortfall,) = start.sample.means(log_shortfall, mean)
        a = start.set("concentration", evaluate(likeliest_shape, shortfall)[0])
        # Two points with the same mean, and the same mean of their logarithms.
        above = 1 + np.sqrt(-np.expm1(-2 * shortfall))
        points = mean * above, mean * np.exp(-2 * shortfall) / above
        if ((points[1] > 1e-300) & (points[0] < math.inf) & (shortfall < 300)).all():
            start.sufficient = points
        start.set("rate", a / mean)
        start.set("scale", mean / a)


def log_shortfall(x: Expr, mean: Expr) -> tuple[Expr]:
    """Its mean is the log of the mean less the mean of the logs, with nothing cancelled."""
    ratio = Mean(x * (1 / mean), (x - mean) * (1 / mean), lambda: log(x) - log(mean))
    return (deviance(1, ratio, relative=True),)


def likeliest_shape(shortfall: Expr) -> tuple[Expr, ...]:
    """Solves ``log(a) - digamma(a) == shortfall``. The left side is close to ``c / a``."""
    return while_loop(
        lambda a: True,
        lambda a: (a * digamma_gap(a) / shortfall,),
        (0.5 / shortfall,),
        maximum_iterations=20,
    )
