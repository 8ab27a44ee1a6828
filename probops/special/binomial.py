"""The mass and the tails of the binomial distribution."""

import math

from probops.formula.control import cond
from probops.formula.derivatives import with_tangent
from probops.formula.gamma_function import stirling_error_from_one as stirling_error
from probops.formula.graph import Expr
from probops.formula.operations import clip, exp, floor, log, minimum, scaled, where
from probops.special.deviance import Mean, deviance
from probops.special.incomplete_beta import Share, beta_point
from probops.special.logistic import Chance
from probops.special.tail import Tail

# A computed tail is right to well over this many bits.
_TRUSTED_BITS = 46


def binomial_log_mass(k: Expr, n: Expr, chance: Chance) -> Expr:
    """For whole ``0 <= k <= n``, in the saddle-point form of Loader (2000)."""

    def interior() -> Expr:
        excess = chance.excess(n, k)
        successes = Mean(n * chance.p, excess, lambda: log(n) + chance.log_p)
        failures = Mean(n * chance.q, -excess, lambda: log(n) + chance.log_q)
        stirling = stirling_error(n) - stirling_error(k) - stirling_error(n - k)
        spread = log(k * (n - k) * (2 * math.pi / n))
        return stirling - deviance(k, successes) - deviance(n - k, failures) - 0.5 * spread

    return cond(
        (k == 0) | (k == n), lambda: scaled(n, where(k == 0, chance.log_q, chance.log_p)), interior
    )


def binomial_tail(k: Expr, n: Expr, chance: Chance) -> Tail:
    """For whole ``0 <= k < n``.

    Where the true tail is a short binary fraction, as for a fair coin, the result is exactly that.
    A quantile at such a tie then falls on the right side of it.
    """
    share = Share(
        chance.p, chance.q, chance.excess(n + 1, k + 1), lambda: chance.log_p, lambda: chance.log_q
    )
    tail = beta_point(k + 1, n - k, share, whole=True).tail.swapped()

    def exact() -> Tail:
        p, q = chance.p, chance.q
        # With p a multiple of 2^-bits, every tail is a multiple of 2^(-bits n).
        bits = where(
            2 * p == 1, 1, where(floor(4 * p) == 4 * p, 2, where(floor(8 * p) == 8 * p, 3, 4))
        )
        grid = floor(2.0 ** clip(bits * n, 0, 52) + 0.5)
        multiple = tail.factor * exp(tail.log_scale) * grid
        is_known = (bits * n <= 52) & (multiple < 2.0**_TRUSTED_BITS)
        is_even = (n == 1) | ((p == 0.5) & (2 * k + 1 == n))
        side = (is_even & (p < q)) | (~is_even & tail.upper)
        value = where(is_even, minimum(p, q), floor(multiple + 0.5) / grid)
        snapped = Tail.of(side, with_tangent(value, tail.probability(side)))
        return cond(is_known | is_even, lambda: snapped, lambda: tail)

    sixteenths = 16 * chance.p
    is_short = floor(sixteenths) == sixteenths
    is_short &= (chance.anchor == 0) | (chance.offset == 0)
    return cond((is_short | (n == 1)) & (minimum(chance.p, chance.q) > 1e-300), exact, lambda: tail)
