"""The noncentral t distribution."""

import math
from typing import NamedTuple

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.student_t import half, over_root
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Expr, cond, exp, expm1, log, log1p, maximum, minimum, real, sqrt, where
from probops.formula.domains import extended_positive
from probops.formula.functions import hypot
from probops.formula.gamma_function import LOG_2PI, stirling_error
from probops.formula.graph import Value, as_expr
from probops.formula.operations import folded
from probops.objects.parameters import Param
from probops.special.deviance import exp_remainder
from probops.special.gamma_type import Base, GammaType, if_finite
from probops.special.inversion import search_peak
from probops.special.normal import far_mills, normal_quantile
from probops.special.philox import Stream
from probops.special.quadrature import peaked_integral
from probops.special.tail import Tail
from probops.special.units import log_ratio
from probops.special.variates import standard_gamma, standard_normal

# Below this one side has nearly all the mass, and leaves the other too few digits.
_LEAST_DF = 1e-4


class NoncentralT(Continuous):
    """A normal variable of mean `noncentrality` and variance 1, over ``sqrt(Chi2(df) / df)``.

    The support is the real line. SciPy: ``nct(df, noncentrality)``.
    R: ``dt(x, df, noncentrality)``.

    Parameters
    ----------
    df
        The degrees of freedom, positive. Below 1e-4 the tails and quantiles are NaN.
    noncentrality
        0 gives `StudentT`.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.NoncentralT(30, 2.9).sf(po.StudentT(30).isf(0.025)).round(2)
    np.float64(0.8)
    """

    df = Param(extended_positive)
    noncentrality = Param(real)
    support = real

    def __init__(self, df: ArrayLike, noncentrality: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(df=df, noncentrality=noncentrality, validate=validate)

    @staticmethod
    def _derived(df: Expr) -> dict[str, Value]:
        return {"a": half(df)}

    @staticmethod
    def _log_prob(x: Expr, a: Expr, noncentrality: Expr) -> Expr:
        peak = _Peak.of(x, a, noncentrality, 2 * a + 1)
        integral = peaked_integral(lambda u: exp(peak.fall(u)), peak.width)
        return peak.level + peak.log_s - 0.5 * peak.z * peak.z + log(integral) - LOG_2PI / 2

    @staticmethod
    def _tail(x: Expr, a: Expr, noncentrality: Expr) -> Tail:
        """The mean of a normal tail over the denominator, on the side away from the centre."""
        upper, peak = x > noncentrality, _Peak.of(x, a, noncentrality, 2 * a)
        exponent = -0.5 * peak.z * peak.z

        def term(u: Expr) -> Expr:
            z = where(upper, 1, -1) * (peak.z + peak.product * expm1(u))
            tail = exp(peak.fall(u)) * far_mills(folded(z))

            def whole() -> Expr:
                # The first form does not cancel at a large `a`, nor the second at a small `s`.
                growth = expm1(2 * u)
                near = exp_remainder(2 * u) + expm1(2 * peak.log_s) * growth
                fall = where(peak.log_s > -0.1, near, exp(2 * peak.log_s) * growth - 2 * u)
                return exp(-a * fall - exponent) - tail

            return cond(z > 0, lambda: tail, whole)

        integral = cond(
            a >= _LEAST_DF / 2, lambda: peaked_integral(term, peak.width), lambda: math.nan
        )
        return Tail(upper, peak.level + exponent, where(exponent == -math.inf, 1, integral))

    @staticmethod
    def _guess(p: Expr, upper: Expr, a: Expr, noncentrality: Expr) -> Expr:
        """Where ``x S - Z`` is taken for normal; past that, the tail is a power."""
        z, mean, variance = normal_quantile(p, upper), 1 - 1 / (8 * a + 1), 1 / (4 * a + 1)
        room = mean * mean - z * z * variance
        near = (noncentrality * mean + z * sqrt(room + noncentrality**2 * variance)) / room
        far = where(upper, 1, -1) * (1 + abs(noncentrality)) * exp(-log(p) / (2 * a))
        return where(room > 0.1, near, far)

    @staticmethod
    def _sample(stream: Stream, a: Expr, noncentrality: Expr) -> Expr:
        z = standard_normal(stream) + noncentrality
        return over_root(z, as_expr(1.0), a, standard_gamma(stream, a))

    @staticmethod
    def _mean(a: Expr, noncentrality: Expr) -> Expr:
        return where(a > 0.5, noncentrality * _stretch(a).mean(), math.nan)

    @staticmethod
    def _mode(a: Expr, noncentrality: Expr) -> Expr:
        low, high = minimum(noncentrality, 0), maximum(noncentrality, 0)
        return search_peak(lambda x: NoncentralT._log_prob(x, a, noncentrality), low, high)

    @staticmethod
    def _stddev(a: Expr, noncentrality: Expr) -> Expr:
        value = hypot(noncentrality * _stretch(a).stddev(), sqrt(a / (a - 1)))
        return where(a > 1, value, where(a > 0.5, math.inf, math.nan))

    @staticmethod
    def _skewness(a: Expr, noncentrality: Expr) -> Expr:
        d, (second, third, _) = noncentrality, _relative_moments(a)
        value = d * (d * d * third + 6 * second + 3 * third) / (1 + (1 + d * d) * second) ** 1.5
        return where(a > 1.5, value, math.nan)

    @staticmethod
    def _kurtosis(a: Expr, noncentrality: Expr) -> Expr:
        square, (second, third, fourth) = noncentrality**2, _relative_moments(a)
        top = square * (square * fourth + 6 * (second + 2 * third + fourth))
        top += 3 * (1 + 6 * second + 4 * third + fourth)
        return if_finite(4, 2 * a, top / (1 + (1 + square) * second) ** 2 - 3)

    @staticmethod
    def _fit_start(start: Start) -> None:
        start.set("df", 4.0)
        start.set("noncentrality", start.quartiles()[0])


class _Peak(NamedTuple):
    """Where ``s^power exp(-a s^2 - (x s - noncentrality)^2 / 2)`` is largest.

    Density and tails are integrals of that over ``log(s)``, ``s`` being the denominator.
    """

    power: Expr
    log_s: Expr
    product: Expr
    """``x s``."""
    z: Expr
    bend: Expr
    """``(2 a + x^2) s^2``."""
    width: Expr
    level: Expr
    """The log density of ``log(s)``."""

    @classmethod
    def of(cls, x: Expr, a: Expr, noncentrality: Expr, power: Expr) -> "_Peak":
        norm = hypot(sqrt(2 * a), x)
        lean = x / norm * noncentrality
        width = hypot(lean, 2 * sqrt(power))
        root = where(lean > 0, (lean + width) / 2, 2 * power / (width - lean))
        product = root * (x / norm)
        # s - 1 by the equation that s solves, since a huge `a` magnifies its rounding.
        z = product - noncentrality
        rise = ((power - 2 * a) - product * z) / (2 * a)
        is_near = (abs(rise) < 0.5) & (a > product * product)
        log_s = where(is_near, log1p(rise) / 2, log_ratio(root, norm))
        level = (
            (log(a) - LOG_2PI) / 2 - stirling_error(a) + math.log(2) - a * exp_remainder(2 * log_s)
        )
        return cls(power, log_s, product, z, root * root, 1 / sqrt(root * root + power + 3), level)

    def fall(self, u: Expr) -> Expr:
        """The change of the exponent, at `u` from the peak."""
        rest = exp_remainder(u)
        return -self.power * rest - self.bend / 2 * where(u < -1, expm1(u), u + rest) ** 2


def _stretch(a: Expr) -> GammaType:
    """One over the denominator."""
    return GammaType(sqrt(a), as_expr(-0.5), [Base(a)])


def _relative_moments(a: Expr) -> tuple[Expr, Expr, Expr]:
    """The central moments of `_stretch` over its mean."""
    stretch = _stretch(a)
    spread = stretch.stddev() / stretch.mean()
    return spread**2, stretch.skewness() * spread**3, (stretch.kurtosis() + 3) * (spread**2) ** 2
