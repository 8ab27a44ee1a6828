"""Exact random variates, at a cost that does not grow with the parameters."""

import math
from collections.abc import Callable, Sequence

from probops.formula.control import cond, while_loop
from probops.formula.derivatives import frozen, frozen_slope, with_tangent
from probops.formula.gamma_function import log_gamma_1p, stirling_error
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import exp, floor, isnan, log, minimum, sqrt, where
from probops.special.deviance import Mean, deviance
from probops.special.incomplete_gamma import POWER_LAW, gamma_point
from probops.special.logistic import Chance
from probops.special.normal import normal_quantile
from probops.special.philox import Stream
from probops.special.units import Wide, times_exp

# Every method accepts at least one proposal in five, so this fails once in 10^49 draws.
_MOST_ATTEMPTS = 512
# The mean below which a count is drawn by adding up its masses; Hörmann's methods need 10.
_SMALL_MEAN = 10
# From this rate on, every Poisson count rounds to the rate.
_NO_SPREAD = 1e36


def standard_normal(stream: Stream) -> Expr:
    return normal_quantile(stream.uniforms()[0])


def first_accepted(
    stream: Stream, propose: Callable[..., tuple[Expr, ...]], pairs: int = 1, values: int = 1
) -> tuple[Expr, ...]:
    """Rejection sampling. `propose` turns pairs of uniforms into values, then their verdict."""

    def attempt(turn: Expr, *last: Expr) -> tuple[Expr, ...]:
        *proposal, accepted = propose(*(u for _ in range(pairs) for u in stream.uniforms(turn)))
        return turn + 1, accepted | isnan(proposal[0]), *proposal

    _, accepted, value, *others = while_loop(
        lambda turn, accepted, *proposal: ~accepted,
        attempt,
        (0, False, *[0] * values),
        maximum_iterations=_MOST_ATTEMPTS,
    )
    return where(accepted, value, math.nan), *others


def standard_gamma(stream: Stream, shape: Expr) -> Wide:
    """By Marsaglia and Tsang (2000), who get a shape below 1 from that shape plus 1."""
    d = where(shape < 1, shape + 1, shape) - 1 / 3
    c = (1 / 3) / sqrt(d)

    def propose(u: Expr, v: Expr) -> tuple[Expr, ...]:
        z = normal_quantile(u)
        t = c * z
        growth = t * (3 + t * (3 + t))  # (1 + t)^3 - 1
        cube = where(t < -0.25, (1 + t) ** 3, 1 + growth)

        def in_full() -> tuple[Expr, Expr]:
            # The log ratio is d (log(cube) - growth) + z^2 / 2. A series serves where that cancels.
            series = (z * t) ** 2 * (-1 / 12 + t * (1 / 15 - t / 18))
            plain = d * (log(cube) - (cube - 1)) + 0.5 * (z * z)
            # Once it is accepted, v over the ratio is a fresh uniform, which a small shape needs.
            spare = log(v) - where(abs(t) < 1e-4, series, plain)
            return where(shape < 1, spare / shape, 0), (t > -1) & (spare < 0)

        # The ratio is at least 1 - (z t)^2 / (12 min(1, 1 + t)), which is right to first order.
        is_sure = ((z * t) ** 2 < 12 * (1 - v) * minimum(1 + t, 1)) & (shape >= 1)
        return d * cube, *cond(is_sure, lambda: (as_expr(0), as_expr(True)), in_full)

    return Wide(*first_accepted(stream, propose, values=2))


def moving_with_shape(draw: Wide, a: Expr) -> Wide:
    """A gamma draw, with the derivative that keeps its tail (Figurnov, Mohamed and Mnih 2018)."""
    value, exponent = map(frozen, draw)
    x, log_x = value * exp(exponent), log(value) + exponent

    def by_tail() -> Expr:
        is_upper, point = x > a, gamma_point(a, Mean(x, x - a, lambda: log_x))
        level = point.tail.log_probability(is_upper)
        run = exp(level - point.log_density)
        return level * frozen_slope(where(is_upper, run, -run))

    # The power law of the lower tail serves where x has underflowed too.
    like = cond(log_x < POWER_LAW, lambda: (log_gamma_1p(a) - a * log_x) / frozen(a), by_tail)
    return Wide(value * with_tangent(1, where(abs(like) < math.inf, like, 0)), exponent)


def binomial(stream: Stream, n: Expr, chance: Chance) -> Expr:
    """Draws the rarer outcome's count, and subtracts if that is the failures'."""
    flip, rare = chance.p > 0.5, chance.of_rarer()
    k = cond(
        n * rare.p < _SMALL_MEAN,
        lambda: _binomial_by_inversion(stream, n, rare),
        lambda: _binomial_by_rejection(stream, n, rare),
    )
    return where(flip, n - k, k)


def _by_adding_masses(
    stream: Stream, first: Expr, ratio: Callable[[Expr], Expr], last: Value
) -> Expr:
    """Inversion, from the mass at 0 and the ratio of the mass at ``k + 1`` to that at ``k``."""
    # Rounding can leave a sliver of the uniform that no mass covers; it ends with the masses.
    k, _, _ = while_loop(
        lambda k, left, mass: (left > mass) & (k < last) & (mass > 2.0**-56),
        lambda k, left, mass: (k + 1, left - mass, mass * ratio(k)),
        (0, stream.uniforms()[0], first),
        maximum_iterations=8 * _SMALL_MEAN,
    )
    return k


def _binomial_by_inversion(stream: Stream, n: Expr, chance: Chance) -> Expr:
    odds = chance.p / chance.q
    return _by_adding_masses(stream, exp(n * chance.log_q), lambda k: (n - k) * odds / (k + 1), n)


def _binomial_by_rejection(stream: Stream, n: Expr, chance: Chance) -> Expr:
    """Hörmann's (1993) BTRS."""
    deviation = sqrt(n * chance.p * chance.q)
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * chance.p
    # His height is in units of the greatest mass. That weighs most at n = 20: under exp(1 / 126).
    height = 1.008 * (2.83 + 5.1 / b) * deviation
    mode = floor((n + 1) * chance.p)
    # Measured from the mode, since near 1e15 a sum with the mean has only eighths.
    centre = chance.excess(n, mode) + 0.5

    def counts(step: Expr) -> list[tuple[Expr, Expr, Expr]]:
        excess = (centre + chance.p - 1) - step
        successes, failures = ((n + 1) * share for share in (chance.p, chance.q))
        return [(mode + step, successes, excess), (n - mode - step, failures, -excess)]

    return _transformed_rejection(stream, a, b, centre, height, counts)


def poisson(stream: Stream, rate: Expr) -> Expr:
    return cond(
        rate < _SMALL_MEAN,
        lambda: _by_adding_masses(stream, exp(-rate), lambda k: rate / (k + 1), math.inf),
        lambda: cond(rate < _NO_SPREAD, lambda: _poisson_by_rejection(stream, rate), lambda: rate),
    )


def _poisson_by_rejection(stream: Stream, rate: Expr) -> Expr:
    """Hörmann's (1993) PTRS."""
    b = 0.931 + 2.53 * sqrt(rate)
    a = -0.059 + 0.02483 * b
    height = (1.1239 + 1.1328 / (b - 3.4)) * sqrt(2 * math.pi * rate)
    mode = floor(rate)

    def counts(step: Expr) -> list[tuple[Expr, Expr, Expr]]:
        return [(mode + step, rate, (rate - mode - 0.5) - step)]

    return _transformed_rejection(stream, a, b, (rate - mode) + 0.43, height, counts)


def _transformed_rejection(
    stream: Stream,
    a: Expr,
    b: Expr,
    centre: Expr,
    height: Expr,
    counts: Callable[[Expr], Sequence[tuple[Expr, Expr, Expr]]],
) -> Expr:
    """The first of some counts whose mass is in proportion to the product of their weights.

    For a step from the mode, `counts` gives each with its mean, and the mean less ``count + 1/2``.
    """

    def propose(first: Expr, v: Expr) -> tuple[Expr, Expr]:
        u = first - 0.5
        gap = 0.5 - abs(u)
        own = counts(floor((2 * a / gap + b) * u + centre))
        level = log(v * height * gap**2 / (a + b * gap**2))
        is_possible, low, high = as_expr(True), as_expr(0.0), as_expr(0.0)
        for count, mean, excess in own:
            least, most = log_weight_bounds(count, mean, excess)
            is_possible, low, high = is_possible & (count >= 0), low + least, high + most
        return own[0][0], cond(
            is_possible & (level > low) & (level <= high),
            lambda: level <= sum(log_weight(*terms) for terms in own),
            lambda: is_possible & (level <= low),
        )

    return first_accepted(stream, propose)[0]


def log_weight(count: Expr, mean: Expr, excess: Expr) -> Expr:
    """Of ``sqrt(2 pi mean)`` times the Poisson mass, by Stirling's series about ``count + 1/2``."""
    x = count + 0.5
    rest = stirling_error(x) - stirling_error(2 * x)
    return rest - deviance(x, Mean(mean, excess, lambda: log(mean)))


def log_weight_bounds(count: Expr, mean: Expr, excess: Expr) -> tuple[Expr, Expr]:
    """For a mean from 10 up. They take no logarithm, and leave under 1% of proposals in doubt."""
    total = count + 0.5 + mean
    v = -excess * (1 / total)
    square = v * v
    # The deviance is total ((1 + v) atanh(v) - v), and Stirling's rest is below 1 / (24 x).
    series = total * square * (1 + (v + square) * (1 / 3 + square * (1 / 5)))
    slack = (2 / 7) * abs(excess) * square**3 + (1 / 6) * (1 / total)
    return where(v < 0.5, -series - slack, -math.inf), slack - series


def beta_odds(stream: Stream, a: Expr, b: Expr) -> Expr:
    """``X / (1 - X)`` for a beta variable, as a ratio of gammas whose exponents cancel first."""
    # Shapes this small give 0 or infinity, by their ratio alone, but overflow both exponents.
    unit = where(a + b < 1e-200, 1e100, 1)
    top, bottom = standard_gamma(stream, a * unit), standard_gamma(stream, b * unit)
    ratio, exponent = top.value / bottom.value, top.exponent - bottom.exponent
    return cond(exponent == 0, lambda: ratio, lambda: times_exp(ratio, exponent))
