"""The beta-binomial distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Discrete
from probops.distributions.starts import Start
from probops.formula import Expr, cond, exp, floor, log, minimum, sqrt, where, while_loop
from probops.formula.domains import Domain, count, positive
from probops.formula.gamma_function import stirling_error, stirling_error_from_one
from probops.formula.graph import as_expr
from probops.formula.operations import product_error
from probops.objects.parameters import Param
from probops.special import variates
from probops.special.deviance import Mean, deviance, product_excess
from probops.special.incomplete_beta import shrinkage
from probops.special.logistic import Chance
from probops.special.normal import normal_quantile
from probops.special.philox import Stream
from probops.special.summation import sum_masses, summed_entropy
from probops.special.tail import Tail
from probops.special.variates import beta_odds


class BetaBinomial(Discrete):
    """The mass ``comb(n, x) * beta(x + a, n - x + b) / beta(a, b)``.

    It is a binomial count whose chance is a `Beta` variable. The support is the whole numbers from
    0 to `total_count`. SciPy: ``betabinom(total_count, concentration1, concentration0)``.
    R: ``extraDistr::dbbinom(x, total_count, concentration1, concentration0)``.

    A tail is a sum of masses: up to 256 of them, or at most 900 for any larger count.

    Parameters
    ----------
    total_count
        The number of trials ``n``, from 0 to ``2**53 - 1``.
    concentration1, concentration0
        The shapes ``a`` and ``b``, positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.BetaBinomial(9, 1, 1).cdf([0, 4]).round(6)
    array([0.1, 0.5])
    """

    total_count = Param(count)
    concentration1 = Param(positive)
    concentration0 = Param(positive)
    support = Domain(0, "total_count", includes_low=True, includes_high=True, integer=True)
    _stable = ()  # Terms much larger than their sum cancel.

    def __init__(
        self,
        total_count: ArrayLike,
        concentration1: ArrayLike,
        concentration0: ArrayLike,
        *,
        validate: bool = True,
    ) -> None:
        super().__init__(
            total_count=total_count,
            concentration1=concentration1,
            concentration0=concentration0,
            validate=validate,
        )

    @staticmethod
    def _derived(total_count: Expr, concentration1: Expr, concentration0: Expr) -> dict[str, Expr]:
        # Shapes whose sum overflows are binomial to rounding, and stay so when shrunk.
        unit = shrinkage(concentration1, concentration0)
        return {"n": total_count, "a": concentration1 * unit, "b": concentration0 * unit}

    @staticmethod
    def _log_prob(x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
        return beta_binomial_log_mass(x, as_expr(0.0), n, a, b)

    @staticmethod
    def _tail(x: Expr, n: Expr, a: Expr, b: Expr) -> Tail:
        def sum_side(upper: Expr, *_: Expr) -> Tail:
            upper = ~upper
            first, last = where(upper, x + 1, 0), where(upper, n, x)
            run = sum_masses(
                lambda k, offset: beta_binomial_log_mass(k, offset, n, a, b), first, last
            )
            return Tail(upper, run.log_scale, run.total)

        # The side away from the mean goes first. If a skew leaves it most of the mass, the other.
        return Tail(
            *while_loop(
                lambda upper, log_scale, factor: factor * exp(log_scale) > 0.9,
                sum_side,
                (x < n * (a / (a + b)), 0, 1),
                maximum_iterations=2,
            )
        )

    @staticmethod
    def _quantile(p: Expr, upper: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
        return BetaBinomial._mean(n, a, b) + normal_quantile(p, upper) * sqrt(
            BetaBinomial._variance(n, a, b)
        )

    @staticmethod
    def _sample(stream: Stream, n: Expr, a: Expr, b: Expr) -> Expr:
        return variates.binomial(stream, n, Chance.from_odds(beta_odds(stream, a, b)))

    @staticmethod
    def _mean(n: Expr, a: Expr, b: Expr) -> Expr:
        return n * (a / (a + b))

    @staticmethod
    def _mode(n: Expr, a: Expr, b: Expr) -> Expr:
        peak = minimum(floor((n + 1) * ((a - 1) / ((a - 1) + (b - 1)))), n)
        end = where((a == 1) & (b == 1) & (n > 0), math.nan, where(a < b, 0, n))
        return where((a > 1) & (b > 1), peak, end)

    @staticmethod
    def _variance(n: Expr, a: Expr, b: Expr) -> Expr:
        total = a + b
        return n * (a / total) * (b / total) * ((total + n) / (total + 1))

    @staticmethod
    def _skewness(n: Expr, a: Expr, b: Expr) -> Expr:
        lean = (b - a) / (a + b) * ((a + b + 2 * n) / (a + b + 2))
        return where(n > 0, lean / sqrt(BetaBinomial._variance(n, a, b)), math.nan)

    @staticmethod
    def _entropy(n: Expr, a: Expr, b: Expr) -> Expr:
        centre = floor(BetaBinomial._mean(n, a, b))
        return summed_entropy(
            lambda k, offset: beta_binomial_log_mass(k, offset, n, a, b), centre, 0, n
        )

    @staticmethod
    def _fit_start(start: Start) -> None:
        (mean, deviation), n = start.centre(), start.values["total_count"]
        p = np.clip(mean / n, 1e-6, 1 - 1e-6)
        correlation = np.clip(
            (deviation**2 / (n * p * (1 - p)) - 1) / np.maximum(n - 1, 1), 1e-3, 0.9
        )
        start.set("concentration1", p * (1 / correlation - 1))
        start.set("concentration0", (1 - p) * (1 / correlation - 1))


def beta_binomial_log_mass(start: Expr, offset: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
    """At ``start + offset``, by Bayes's rule: likelihood times prior over posterior.

    That holds at any chance. At the posterior mean, the first two are saddle-point forms with one
    excess between them, and the third has no deviance.
    """
    k, rest, prior = start + offset, (n - start) - offset, a + b
    ones, zeros, total = k + a, rest + b, n + prior
    # A power of two keeps the products in range without rounding them.
    unit = where(prior > 1e250, 2.0**-200, 1)
    cross = product_excess(a * unit, n - start, start * (b * unit)) - product_error(start, b * unit)
    excess = cross / (total * unit) - offset * (prior / total)

    def term(size: Expr, whole: Expr, part: Expr, sign: int) -> Expr:
        # The posterior chance, part / total, may underflow where the mean does not.
        value = where(part < 1e-300 * total, part * (whole / total), whole * (part / total))
        mean = Mean(value, sign * excess, lambda: log(whole) + log(part) - log(total))
        return cond(size == 0, lambda: value, lambda: deviance(size, mean))

    def normaliser(first: Expr, second: Expr, both: Expr) -> Expr:
        """The log density of a beta's log odds at its peak, but for a constant."""
        small, large = where(first < second, first, second), where(first < second, second, first)
        stirling = stirling_error(both) - stirling_error(first) - stirling_error(second)
        return (log(small) + log(large / both)) / 2 + stirling

    def interior() -> Expr:
        error = stirling_error_from_one
        return error(n) - error(k) - error(rest) - log(k * rest * (2 * math.pi / n)) / 2

    likelihood = cond((k == 0) | (rest == 0), lambda: 0, interior)
    likelihood -= term(k, n, ones, 1) + term(rest, n, zeros, -1)
    exponent = term(a, prior, ones, -1) + term(b, prior, zeros, 1)
    value = likelihood - exponent + (normaliser(a, b, prior) - normaliser(ones, zeros, total))
    return where(n == 0, 0, minimum(value, 0))
