"""The von Mises distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import (
    Expr,
    asin,
    atan,
    cos,
    exp,
    log,
    minimum,
    nonnegative,
    real,
    sin,
    sqrt,
    where,
)
from probops.formula.derivatives import frozen, slope
from probops.formula.functions import hypot
from probops.formula.gamma_function import LOG_2PI
from probops.formula.graph import Value, as_expr
from probops.formula.operations import folded
from probops.formula.trigonometric import small_sin
from probops.objects.parameters import Param
from probops.special.bessel import log_scaled_i
from probops.special.normal import normal_quantile
from probops.special.philox import Stream
from probops.special.quadrature import legendre, weighted_sum
from probops.special.tail import Tail
from probops.special.variates import first_accepted

# What the float lacks of pi / 2.
_HALF_PI_LOW = math.cos(math.pi / 2)
# A tail's integral ends where the density has fallen by this exponent.
_DEPTH = 37


class VonMises(Continuous):
    """An angle, with density in proportion to ``exp(concentration * cos(x - loc))``.

    The density is periodic, so angles in any range can be scored and fitted. Tails, quantiles,
    draws and moments are those of the angle within pi of `loc`, and so are its truncations and
    transforms, which are not periodic.
    SciPy: ``vonmises(concentration, loc)``. R: ``circular::dvonmises(x, loc, concentration)``.

    Parameters
    ----------
    loc
        The mean direction, in radians.
    concentration
        0 or more. At 0 every direction is as likely.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.VonMises(0, 2).prob([1, 1 + 2 * np.pi]).round(4)
    array([0.2057, 0.2057])
    """

    loc = Param(real)
    concentration = Param(nonnegative)
    support = real

    def __init__(self, loc: ArrayLike, concentration: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(loc=loc, concentration=concentration, validate=validate)

    _is_periodic = True

    @staticmethod
    def _derived(concentration: Expr) -> dict[str, Value]:
        return {"log_width": log_scaled_i(as_expr(0.0), concentration) + LOG_2PI}

    @staticmethod
    def _support_ends(loc: Expr) -> tuple[Value, Value]:
        return loc - math.pi, loc + math.pi

    @staticmethod
    def _log_prob(x: Expr, loc: Expr, concentration: Expr, log_width: Expr) -> Expr:
        return -2 * sin(x / 2 - loc / 2) ** 2 * concentration - log_width

    @staticmethod
    def _tail(x: Expr, loc: Expr, concentration: Expr, log_width: Expr) -> Tail:
        """By Gauss's rule, in half the angle, from `x` to where the density is lost."""
        half = minimum(folded(x - loc) / 2, math.pi / 2)
        sine, rest = small_sin(half), (math.pi / 2 - half) + _HALF_PI_LOW
        cosine, room = small_sin(rest), _DEPTH / 2 / abs(concentration)
        # The half angle further on at which the squared sine has grown by `room`.
        far_sine, far_cosine = sqrt(sine * sine + room), sqrt(cosine * cosine - room)
        cut = frozen(asin(room / (far_sine * cosine + far_cosine * sine)))
        reach = where(room < cosine * cosine, cut, rest)

        def density(share: Expr) -> Expr:
            step = share * reach
            growth = small_sin(step) * small_sin(minimum(2 * half + step, 2 * rest - step))
            return exp(-2 * growth * concentration)

        factor = 2 * reach * weighted_sum(density, legendre(32)) * exp(-log_width)
        return Tail(x > loc, -2 * sine * sine * concentration, factor)

    @staticmethod
    def _guess(p: Expr, upper: Expr, loc: Expr, concentration: Expr, log_width: Expr) -> Expr:
        sine = abs(normal_quantile(p)) / (2 * sqrt(concentration + 0.3))
        flat = math.pi - p * exp(log_width + 2 * concentration)
        angle = where(flat > 1.5, flat, 2 * asin(minimum(sine, 0.99)))
        return loc + where(upper, angle, -angle)

    @staticmethod
    def _sample(stream: Stream, loc: Expr, concentration: Expr) -> Expr:
        """Best and Fisher's (1979) method, in the tangent of half the angle."""
        k = minimum(concentration, 1e300)
        least = 0.5 + 0.5 / (hypot(as_expr(1.0), 2 * k) + 2 * k)
        width = sqrt(least / (least + 2 * k))

        def propose(u: Expr, v: Expr) -> tuple[Expr, Expr]:
            t = width * small_sin(math.pi * (u - 0.5)) / small_sin(math.pi * minimum(u, 1 - u))
            c = least + 2 * k * (t * t / (1 + t * t))
            return t, v <= c * exp(1 - c)

        return loc + 2 * atan(first_accepted(stream, propose)[0])

    @staticmethod
    def _mean(loc: Expr) -> Expr:
        return loc

    @staticmethod
    def _mode(loc: Expr, concentration: Expr) -> Expr:
        return where(concentration > 0, loc, math.nan)

    @staticmethod
    def _skewness() -> float:
        return 0

    @staticmethod
    def _entropy(concentration: Expr, log_width: Expr) -> Expr:
        fall = slope(lambda log_k: log_scaled_i(as_expr(0.0), exp(log_k)), log(concentration))
        return log_width - where(concentration > 0, fall, 0)

    @staticmethod
    def _fit_start(start: Start) -> None:
        cosine, sine = start.sample.means(_direction)
        loc = start.set("loc", np.arctan2(sine, cosine))
        spread = np.clip(start.sample.means(_dispersion, loc)[0], 1e-300, 0.99)
        # Banerjee, Dhillon, Ghosh and Sra (2005).
        start.set("concentration", (1 - spread) * (2 - (1 - spread) ** 2) / (spread * (2 - spread)))


def _direction(x: Expr) -> tuple[Expr, Expr]:
    return cos(x), sin(x)


def _dispersion(x: Expr, loc: Expr) -> tuple[Expr]:
    return (2 * sin(x / 2 - loc / 2) ** 2,)
