"""The inverse gamma distribution."""

import math

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.gamma import likeliest_shape, log_shortfall
from probops.distributions.family import Continuous, Parameters
from probops.distributions.starts import Start
from probops.formula import Expr, cond, log, positive, sqrt, where
from probops.formula.gamma_function import LOG_2PI, stirling_error
from probops.formula.graph import as_expr
from probops.kernels import evaluate
from probops.objects.parameters import Param
from probops.special.deviance import deviance
from probops.special.divergences import between_gammas
from probops.special.gamma_function import digamma_gap
from probops.special.gamma_type import Base, GammaType
from probops.special.incomplete_gamma import gamma_point, gamma_quantile
from probops.special.philox import Stream
from probops.special.tail import Tail
from probops.special.units import Units, Wide, log_ratio, times_exp
from probops.special.variates import standard_gamma


class InverseGamma(Continuous):
    """The density ``scale**a * x**(-a - 1) * exp(-scale / x) / gamma(a)``.

    Here ``a`` is the concentration, and ``1 / x`` is a `Gamma` of rate `scale`. The support is
    ``x > 0``. SciPy: ``invgamma(concentration, scale=scale)``.
    R: ``dgamma(1 / x, concentration, scale) / x^2``.

    Parameters
    ----------
    concentration, scale
        Positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.InverseGamma([1, 3], 4).mean()
    array([inf,  2.])
    """

    concentration = Param(positive)
    scale = Param(positive)
    support = positive

    def __init__(
        self, concentration: ArrayLike, scale: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(concentration=concentration, scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, concentration: Expr, scale: Expr) -> Expr:
        a = concentration
        peak = (log(a) - LOG_2PI) / 2 - stirling_error(a)
        return peak - deviance(a, Units(x, is_rate=False).standardise(scale, a)) - log(x)

    @staticmethod
    def _tail(x: Expr, concentration: Expr, scale: Expr) -> Tail:
        point = Units(x, is_rate=False).standardise(scale, concentration)
        return cond(
            abs(point.value) < math.inf,
            lambda: gamma_point(concentration, point).tail.swapped(),
            lambda: Tail.of(False, 0),
        )

    @staticmethod
    def _quantile(p: Expr, upper: Expr, concentration: Expr, scale: Expr) -> Expr:
        return _divided(scale, gamma_quantile(concentration, p, ~upper))

    @staticmethod
    def _sample(stream: Stream, concentration: Expr, scale: Expr) -> Expr:
        return _divided(scale, standard_gamma(stream, concentration))

    @staticmethod
    def _mean(concentration: Expr, scale: Expr) -> Expr:
        return where(concentration > 1, scale / (concentration - 1), math.inf)

    @staticmethod
    def _mode(concentration: Expr, scale: Expr) -> Expr:
        return scale / (concentration + 1)

    @staticmethod
    def _stddev(concentration: Expr, scale: Expr) -> Expr:
        a = concentration
        return where(a > 2, scale / (a - 1) / sqrt(a - 2), math.inf)

    @staticmethod
    def _gamma_type(concentration: Expr, scale: Expr) -> GammaType:
        return GammaType(scale, as_expr(-1.0), [Base(concentration)])

    @staticmethod
    def _entropy(concentration: Expr, scale: Expr) -> Expr:
        a = concentration
        remainder = stirling_error(a) + (a + 1) * digamma_gap(a)
        return log(scale) - 1.5 * log(a) + LOG_2PI / 2 + remainder

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        return between_gammas(p.concentration, q.concentration, log_ratio(q.scale, p.scale))

    @staticmethod
    def _fit_start(start: Start) -> None:
        sample = start.sample
        harmonic = sample.least / sample.means(_reciprocal, sample.least)[0]
        (shape,) = evaluate(likeliest_shape, *sample.means(_reciprocal_shortfall, harmonic))
        start.set("scale", start.set("concentration", shape) * harmonic)


def _divided(scale: Expr, by: Wide) -> Expr:
    return cond(
        by.exponent == 0,
        lambda: scale / by.value,
        lambda: times_exp(scale, -by.exponent - log(by.value)),
    )


def _reciprocal(x: Expr, unit: Expr) -> tuple[Expr]:
    return (unit / x,)


def _reciprocal_shortfall(x: Expr, harmonic: Expr) -> tuple[Expr]:
    return log_shortfall(harmonic, x)
