"""The Rice distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Expr, cond, exp, log, maximum, nonnegative, positive, sqrt, where
from probops.formula.functions import hypot
from probops.formula.gamma_function import LOG_2PI
from probops.formula.graph import Value, as_expr
from probops.formula.operations import polynomial
from probops.objects.parameters import Param
from probops.special.bessel import log_scaled_i
from probops.special.inversion import search_peak
from probops.special.marcum import noncentral_guess, noncentral_tail
from probops.special.normal import normal_quantile
from probops.special.philox import Stream
from probops.special.tail import Tail
from probops.special.units import log_ratio

# From this half of the squared distance in scales, the moments come from their expansions.
_FAR = 40


class Rice(Continuous):
    """The length of two independent normals whose means lie at `distance` from the origin.

    The support is ``x >= 0``. SciPy: ``rice(distance / scale, scale=scale)``.
    R: ``VGAM::drice(x, scale, distance)``.

    Parameters
    ----------
    distance
        0 or more. 0 gives the `Rayleigh`.
    scale
        The standard deviation of each normal, positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Rice(3, 2).moment(2).round(6)
    np.float64(17.0)
    """

    distance = Param(nonnegative)
    scale = Param(positive)
    support = nonnegative

    def __init__(self, distance: ArrayLike, scale: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(distance=distance, scale=scale, validate=validate)

    @staticmethod
    def _derived(distance: Expr, scale: Expr) -> dict[str, Value]:
        return {"mu": (distance / scale) ** 2 / 2}

    @staticmethod
    def _log_prob(x: Expr, distance: Expr, scale: Expr) -> Expr:
        z, product = (x - distance) / scale, (x / scale) * (distance / scale)

        def far() -> Expr:
            return -(log(x) + log(distance) + LOG_2PI) / 2 + log(scale)

        bessel = cond(product < 1e300, lambda: log_scaled_i(as_expr(0.0), product), far)
        return log(x) - 2 * log(scale) - 0.5 * z * z + where((x == 0) | (distance == 0), 0, bessel)

    @staticmethod
    def _tail(x: Expr, scale: Expr, mu: Expr) -> Tail:
        y, log_y = (x / scale) ** 2 / 2, 2 * log_ratio(x, scale) - math.log(2)
        # Near 0 the first term alone keeps the digits that a logarithm would round.
        is_first = (y * (1 + mu) < 1e-17) & (y > 1e-300)
        first = Tail(as_expr(False), -mu, y)
        return cond(is_first, lambda: first, lambda: noncentral_tail(as_expr(1.0), mu, y, log_y))

    @staticmethod
    def _guess(p: Expr, upper: Expr, scale: Expr, mu: Expr) -> Expr:
        return scale * sqrt(2 * noncentral_guess(as_expr(1.0), mu, p, upper))

    @staticmethod
    def _sample(stream: Stream, distance: Expr, scale: Expr) -> Expr:
        u, v = stream.uniforms()
        return hypot(distance + scale * normal_quantile(u), scale * normal_quantile(v))

    @staticmethod
    def _mean(distance: Expr, scale: Expr, mu: Expr) -> Expr:
        far = distance * (1 + _excess(mu) / mu)
        return cond(mu < _FAR, lambda: scale * _standard_mean(mu), lambda: far)

    @staticmethod
    def _mode(distance: Expr, scale: Expr) -> Expr:
        ratio = distance / scale
        z = search_peak(
            lambda z: Rice._log_prob(z, ratio, as_expr(1.0)), maximum(ratio, 0.5), ratio + 1
        )
        return where(ratio < 1e9, scale * z, distance)

    @staticmethod
    def _stddev(scale: Expr, mu: Expr) -> Expr:
        far = 2 - 2 * _excess(mu) * (2 + _excess(mu) / mu)
        return scale * sqrt(
            cond(mu < _FAR, lambda: 2 + 2 * mu - _standard_mean(mu) ** 2, lambda: far)
        )

    @staticmethod
    def _fit_start(start: Start) -> None:
        deviation, root = start.centre()[1], start.spread_about(0)
        scale = start.set("scale", np.minimum(deviation * 1.1, 0.65 * root))
        start.set("distance", root * np.sqrt(np.maximum(1 - 2 * (scale / root) ** 2, 0.1)))


def _standard_mean(mu: Expr) -> Expr:
    first, second = (exp(log_scaled_i(as_expr(order), mu / 2)) for order in (0.0, 1.0))
    return math.sqrt(math.pi / 2) * ((1 + mu) * first + mu * second)


def _excess(mu: Expr) -> Expr:
    """``mu (mean / distance - 1)`` by its asymptotic series, DLMF 13.7.2."""
    terms = [math.gamma(k - 0.5) ** 2 / (4 * math.pi * math.factorial(k)) for k in range(1, 21)]
    return polynomial(1 / mu, terms)
