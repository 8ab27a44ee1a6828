"""Exact random variates, at a cost that does not grow with the parameters."""

import math
from collections.abc import Callable

from probops.formula.control import cond, while_loop
from probops.formula.graph import Expr, as_expr
from probops.formula.operations import exp, floor, isnan, log, sqrt, where
from probops.special.binomial import binomial_log_mass
from probops.special.logistic import Chance
from probops.special.normal import normal_quantile
from probops.special.philox import Stream
from probops.special.units import Wide

# Every method here accepts at least seven proposals in ten, so this fails once in 10^66 draws.
_MOST_ATTEMPTS = 128
# The mean below which a binomial is drawn by adding up its masses; Hörmann's method needs 10.
_SMALL_MEAN = 10


def standard_normal(stream: Stream) -> Expr:
    return normal_quantile(stream.uniforms()[0])


def _first_accepted(stream: Stream, propose: Callable[[Expr, Expr], tuple[Expr, Expr]]) -> Expr:
    """Rejection sampling. `propose` turns two uniforms into a value and whether to accept it."""

    def attempt(turn: Expr, value: Expr, accepted: Expr) -> tuple[Expr, ...]:
        value, accepted = propose(*stream.uniforms(turn))
        return turn + 1, value, accepted | isnan(value)

    _, value, accepted = while_loop(
        lambda turn, value, accepted: ~accepted,
        attempt,
        (0, 0, False),
        maximum_iterations=_MOST_ATTEMPTS,
    )
    return where(accepted, value, math.nan)


def standard_gamma(stream: Stream, shape: Expr) -> Wide:
    """By Marsaglia and Tsang (2000), who get a shape below 1 from that shape plus 1."""
    d = where(shape < 1, shape + 1, shape) - 1 / 3
    c = (1 / 3) / sqrt(d)

    def propose(u: Expr, v: Expr) -> tuple[Expr, Expr]:
        z = normal_quantile(u)
        t = c * z
        growth = t * (3 + t * (3 + t))  # (1 + t)^3 - 1
        cube = where(t < -0.25, (1 + t) ** 3, 1 + growth)
        # The log ratio is d (log(cube) - growth) + z^2 / 2. Its series serves where that cancels.
        series = (z * t) ** 2 * (-1 / 12 + t * (1 / 15 - t / 18))
        log_ratio = where(abs(t) < 1e-4, series, d * (log(cube) - (cube - 1)) + 0.5 * (z * z))
        return d * cube, (t > -1) & (v < exp(log_ratio))

    value = _first_accepted(stream, propose)
    return Wide(value, cond(shape < 1, lambda: log(stream.uniforms()[0]) / shape, lambda: 0))


def binomial(stream: Stream, n: Expr, chance: Chance) -> Expr:
    """Draws the rarer outcome's count, and subtracts if that is the failures'."""
    flip = chance.p > 0.5
    p, q = where(flip, chance.q, chance.p), where(flip, chance.p, chance.q)
    log_p, log_q = where(flip, chance.log_q, chance.log_p), where(flip, chance.log_p, chance.log_q)
    rare = Chance(p, q, log_p, log_q, as_expr(0.0), p)
    k = cond(
        n * p < _SMALL_MEAN,
        lambda: _binomial_by_inversion(stream, n, rare),
        lambda: _binomial_by_rejection(stream, n, rare),
    )
    return where(flip, n - k, k)


def _binomial_by_inversion(stream: Stream, n: Expr, chance: Chance) -> Expr:
    odds = chance.p / chance.q

    def advance(k: Expr, left: Expr, mass: Expr) -> tuple[Expr, ...]:
        return k + 1, left - mass, mass * ((n - k) * odds / (k + 1))

    # Rounding can leave a sliver of the uniform that no mass covers; it ends with the masses.
    k, _, _ = while_loop(
        lambda k, left, mass: (left > mass) & (k < n) & (mass > 2.0**-56),
        advance,
        (0, stream.uniforms()[0], exp(n * chance.log_q)),
        maximum_iterations=8 * _SMALL_MEAN,
    )
    return k


def _binomial_by_rejection(stream: Stream, n: Expr, chance: Chance) -> Expr:
    """Hörmann's (1993) BTRS, with masses that stay accurate at any count."""
    deviation = sqrt(n * chance.p * chance.q)
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * chance.p
    height = (2.83 + 5.1 / b) * deviation
    mode = floor((n + 1) * chance.p)
    # Measured from the mode, since near 1e15 a sum with the mean has only eighths.
    centre = chance.excess(n, mode) + 0.5
    log_peak = binomial_log_mass(mode, n, chance)

    def propose(first: Expr, v: Expr) -> tuple[Expr, Expr]:
        u = first - 0.5
        gap = 0.5 - abs(u)
        slope = a / gap
        k = mode + floor((2 * slope + b) * u + centre)
        is_possible = (k >= 0) & (k <= n)
        ratio = exp(binomial_log_mass(where(is_possible, k, mode), n, chance) - log_peak)
        return k, is_possible & (v * height * gap <= ratio * (slope + b * gap))

    return _first_accepted(stream, propose)
