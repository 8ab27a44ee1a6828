"""The Burr distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import (
    Expr,
    cond,
    digamma,
    exp,
    expm1,
    log,
    log1p,
    nonnegative,
    positive,
    softplus,
    where,
)
from probops.formula.functions import exprel
from probops.formula.operations import folded, limit_product
from probops.objects.parameters import Param
from probops.special.gamma_type import Base, GammaType
from probops.special.philox import Stream
from probops.special.tail import Tail, cumulative_hazard
from probops.special.units import log_ratio, multiple_of, times_exp


class Burr(Continuous):
    """Burr's type XII, with sf ``(1 + (x / scale)**concentration)**-power``.

    The support is ``x >= 0``. SciPy: ``burr12(concentration, power, scale=scale)``.
    R: ``actuar::dburr(x, power, concentration, scale=scale)``.

    Parameters
    ----------
    concentration, power
        The shapes, positive. Their product is the index of the tail.
    scale
        Positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Burr(2, 3, 1).sf(1).round(6)
    np.float64(0.125)
    """

    concentration = Param(positive)
    power = Param(positive)
    scale = Param(positive)
    support = nonnegative

    def __init__(
        self, concentration: ArrayLike, power: ArrayLike, scale: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(concentration=concentration, power=power, scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, concentration: Expr, power: Expr, scale: Expr) -> Expr:
        c, log_z = concentration, log_ratio(x, scale)
        lead = where(log_z > 0, -(c * log_z) * power - log_z, limit_product(c - 1, log_z))
        return (
            log_ratio(c, scale) + log(power) + lead - (power + 1) * log1p(exp(-folded(c * log_z)))
        )

    @staticmethod
    def _tail(x: Expr, concentration: Expr, power: Expr, scale: Expr) -> Tail:
        log_odds = concentration * log_ratio(x, scale)
        rise = log1p(x / scale) if _is_one(concentration) else softplus(log_odds)
        rise = where(log_odds > 40, log_odds, rise)

        def log_rise() -> Expr:
            return where(log_odds < -40, log_odds, log(rise))

        return Tail.of_hazard(multiple_of(power, rise, log_rise), lambda: log(power) + log_rise())

    @staticmethod
    def _quantile(p: Expr, upper: Expr, concentration: Expr, power: Expr, scale: Expr) -> Expr:
        return _at_hazard(cumulative_hazard(p, upper), concentration, power, scale)

    @staticmethod
    def _sample(stream: Stream, concentration: Expr, power: Expr, scale: Expr) -> Expr:
        return _at_hazard(-log(stream.uniforms()[0]), concentration, power, scale)

    @staticmethod
    def _gamma_type(concentration: Expr, power: Expr, scale: Expr) -> GammaType:
        return GammaType(scale, 1 / concentration, [Base(1), Base(power, -1)])

    @staticmethod
    def _mode(concentration: Expr, power: Expr, scale: Expr) -> Expr:
        c = concentration
        return where(c > 1, times_exp(scale, log_ratio(1 - 1 / c, power + 1 / c) / c), 0)

    @staticmethod
    def _entropy(concentration: Expr, power: Expr, scale: Expr) -> Expr:
        c = concentration
        # The pole of the digamma function goes with that of the last term.
        poles = (digamma(power + 1) + np.euler_gamma) * (1 - 1 / c) + 1 / c / power
        return log_ratio(scale, c) - log(power) + poles + 1

    @staticmethod
    def _fit_start(start: Start) -> None:
        mean, deviation = start.logs()
        start.set("power", 1.0)
        start.set("concentration", math.pi / math.sqrt(3) / deviation)
        start.set("scale", np.exp(mean))


def _is_one(concentration: Expr) -> bool:
    """Then no logarithm need round a point near 0."""
    return concentration.op == "const" and concentration.data == 1


def _at_hazard(hazard: Expr, concentration: Expr, power: Expr, scale: Expr) -> Expr:
    rise = hazard / power

    def by_logs() -> Expr:
        log_odds = where(
            rise > 1, rise + log1p(-exp(-rise)), log_ratio(hazard, power) + log(exprel(rise))
        )
        return times_exp(scale, log_odds / concentration)

    is_plain = (rise > 1e-300) & (rise < 700)
    odds = expm1(rise)
    return cond(
        is_plain,
        lambda: (
            scale * odds if _is_one(concentration) else times_exp(scale, log(odds) / concentration)
        ),
        by_logs,
    )
