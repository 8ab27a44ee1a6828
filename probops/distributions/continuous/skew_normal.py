"""The skew normal distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.normal import Normal
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import (
    Expr,
    atan,
    cond,
    erf,
    exp,
    minimum,
    normal_log_cdf,
    positive,
    real,
    sqrt,
    where,
)
from probops.formula.functions import hypot, mills
from probops.formula.graph import Value, as_expr
from probops.formula.operations import folded, limit_product
from probops.objects.parameters import Param
from probops.special.inversion import search_peak
from probops.special.normal import half_normal_quantile, normal_quantile
from probops.special.owen import wedge
from probops.special.philox import Stream
from probops.special.tail import Tail
from probops.special.units import z_score


class SkewNormal(Continuous):
    """The density ``2 * phi(z) * Phi(skew * z) / scale``, ``z = (x - loc) / scale`` (Azzalini).

    Here ``phi`` and ``Phi`` are the standard normal's density and cdf. The support is the real
    line. SciPy: ``skewnorm(skew, loc, scale)``. R: ``sn::dsn(x, loc, scale, skew)``.

    Parameters
    ----------
    loc
        The location.
    scale
        Positive.
    skew
        Above 0 the upper tail is the longer. 0 gives the `Normal`.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.SkewNormal(0, 1, 1).cdf(0).round(6)
    np.float64(0.25)
    """

    loc = Param(real)
    scale = Param(positive)
    skew = Param(real)
    support = real

    def __init__(
        self, loc: ArrayLike, scale: ArrayLike, skew: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(loc=loc, scale=scale, skew=skew, validate=validate)

    @staticmethod
    def _derived(skew: Expr) -> dict[str, Value]:
        norm = hypot(as_expr(1.0), skew)
        # The standard form has the mean `shift`, and is `lean` standard deviations from 0.
        shift = math.sqrt(2 / math.pi) * (skew / norm)
        return {"norm": norm, "shift": shift, "lean": shift / sqrt(1 - shift * shift)}

    @staticmethod
    def _log_prob(x: Expr, loc: Expr, scale: Expr, skew: Expr) -> Expr:
        tilt = normal_log_cdf(limit_product(skew, z_score(x, loc, scale)))
        return Normal._log_prob(x, loc, scale) + (tilt + math.log(2))

    @staticmethod
    def _tail(x: Expr, loc: Expr, scale: Expr, skew: Expr) -> Tail:
        z, is_mirrored = z_score(x, loc, scale), skew < 0
        z = where(is_mirrored, -z, z)
        exponent, factor = wedge(folded(z), abs(skew))

        def long_side() -> Tail:
            lower = erf(z / math.sqrt(2)) + factor * exp(exponent)
            upper = 2 * mills(z) - where(z < 1e19, factor * exp(exponent + 0.5 * z * z), 0)
            return Tail(z > 0.5, where(z > 0.5, -0.5 * z * z, 0), where(z > 0.5, upper, lower))

        return cond(z > 0, long_side, lambda: Tail(as_expr(False), exponent, factor)).swapped(
            is_mirrored
        )

    @staticmethod
    def _guess(p: Expr, upper: Expr, loc: Expr, scale: Expr, skew: Expr, norm: Expr) -> Expr:
        """The long tail is nearly a half-normal's, and the short one a narrower normal's."""
        is_long = upper ^ (skew < 0)
        at_zero = atan(1 / abs(skew)) / math.pi
        short = normal_quantile(minimum(p / (2 * at_zero), 0.5)) / norm
        z = where(is_long | (p > at_zero), half_normal_quantile(p, is_long) - 1.3 * at_zero, short)
        return loc + scale * where(skew < 0, -z, z)

    @staticmethod
    def _sample(stream: Stream, loc: Expr, scale: Expr, skew: Expr, norm: Expr) -> Expr:
        u, v = stream.uniforms()
        return loc + scale * (
            skew / norm * half_normal_quantile(u, True) + normal_quantile(v) / norm
        )

    @staticmethod
    def _mean(loc: Expr, scale: Expr, shift: Expr) -> Expr:
        return loc + scale * shift

    @staticmethod
    def _mode(loc: Expr, scale: Expr, skew: Expr) -> Expr:
        def log_density(z: Expr) -> Expr:
            return normal_log_cdf(skew * z) - 0.5 * z * z

        return loc + scale * search_peak(log_density, -1, 1)

    @staticmethod
    def _stddev(scale: Expr, shift: Expr) -> Expr:
        return scale * sqrt(1 - shift * shift)

    @staticmethod
    def _skewness(lean: Expr) -> Expr:
        return (2 - math.pi / 2) * lean**3

    @staticmethod
    def _kurtosis(lean: Expr) -> Expr:
        return 2 * (math.pi - 3) * (lean * lean) ** 2

    @staticmethod
    def _fit_start(start: Start) -> None:
        """By moments, and away from a skew of 0, where the likelihood always has an inflection."""
        (mean, deviation), skewness = start.centre(), start.skewness()
        lean = np.copysign(np.cbrt(np.clip(abs(skewness), 0.01, 0.9) / (2 - math.pi / 2)), skewness)
        delta = math.sqrt(math.pi / 2) * lean / np.hypot(1, lean)
        skew = start.set("skew", delta / np.sqrt(1 - delta * delta))
        shift = math.sqrt(2 / math.pi) * skew / np.hypot(1, skew)
        start.set("loc", mean - shift * start.set("scale", deviation / np.sqrt(1 - shift * shift)))
