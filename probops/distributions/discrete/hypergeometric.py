"""The hypergeometric distribution."""

import math

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Discrete
from probops.formula import (
    Domain,
    Expr,
    count,
    exp,
    floor,
    maximum,
    minimum,
    sqrt,
    where,
    while_loop,
)
from probops.formula.graph import Value
from probops.formula.operations import clip, negligible
from probops.objects.parameters import Param
from probops.special.binomial import binomial_log_mass
from probops.special.logistic import Chance
from probops.special.normal import skewed_quantile
from probops.special.philox import Stream
from probops.special.tail import Tail
from probops.special.variates import first_accepted


class Hypergeometric(Discrete):
    """The number of successes among `draws` items that are taken without replacement.

    The support is the whole numbers from ``max(0, draws + successes - population)`` to
    ``min(draws, successes)``. SciPy: ``hypergeom(population, successes, draws)``.
    R: ``dhyper(x, successes, population - successes, draws)``.

    A tail is a sum of masses, and is NaN past a standard deviation of about 100,000.

    Parameters
    ----------
    population
        The number of items, from 0 to ``2**53 - 1``.
    successes, draws
        How many of them are successes, and how many are taken.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Hypergeometric(8, 4, 4).sf(3).round(4)
    np.float64(0.0143)
    """

    population = Param(count)
    successes = Param(Domain(0, "population", includes_low=True, includes_high=True, integer=True))
    draws = Param(Domain(0, "population", includes_low=True, includes_high=True, integer=True))
    support = count
    _stable = ()  # Terms much larger than their sum cancel.

    def __init__(
        self,
        population: ArrayLike,
        successes: ArrayLike,
        draws: ArrayLike,
        *,
        validate: bool = True,
    ) -> None:
        super().__init__(population=population, successes=successes, draws=draws, validate=validate)

    @staticmethod
    def _derived(population: Expr, successes: Expr, draws: Expr) -> dict[str, Value]:
        size = maximum(population, 1)
        share = (successes / size) * ((population - successes) / size)
        variance = share * draws * ((population - draws) / maximum(population - 1, 1))
        return {"centre": draws * (successes / size), "spread": variance}

    @staticmethod
    def _support_ends(population: Expr, successes: Expr, draws: Expr) -> tuple[Value, Value]:
        return maximum(draws - (population - successes), 0), minimum(draws, successes)

    @staticmethod
    def _log_prob(x: Expr, population: Expr, successes: Expr, draws: Expr, spread: Expr) -> Expr:
        """Two binomial counts given their sum, at the chance that makes that sum likeliest."""
        chance = Chance.from_probs(draws / maximum(population, 1))
        value = binomial_log_mass(x, successes, chance) - binomial_log_mass(
            draws, population, chance
        )
        value += binomial_log_mass(draws - x, population - successes, chance)
        return where(spread == 0, 0, minimum(value, 0))

    @staticmethod
    def _tail(
        x: Expr, population: Expr, successes: Expr, draws: Expr, centre: Expr, spread: Expr
    ) -> Tail:
        upper = x + 0.5 >= centre
        k = where(upper, x + 1, x)
        # Each step moves one item from each of two cells of the two-by-two table to the others.
        same, other = (k, population - successes - draws + k), (successes - k, draws - k)
        a, b = (where(upper, *pair) for pair in zip(other, same, strict=True))
        c, d = (where(upper, *pair) for pair in zip(same, other, strict=True))

        def add(n: Expr, term: Expr, total: Expr) -> tuple[Expr, ...]:
            term = term * ((a - n) * (b - n) / ((c + (n + 1)) * (d + (n + 1))))
            return n + 1, term, total + term

        most = where(spread < 1e10, 10 * sqrt(spread) + 40, 0)
        _, last, total = while_loop(
            lambda n, term, total: ~negligible(term, total) & (n < most),
            add,
            (0, 1, 1),
            maximum_iterations=2**20,
        )
        log_mass = Hypergeometric._log_prob(k, population, successes, draws, spread)
        return Tail(upper, log_mass, where(negligible(last, total), total, math.nan))

    @staticmethod
    def _quantile(p: Expr, upper: Expr, centre: Expr, spread: Expr) -> Expr:
        return skewed_quantile(p, upper, centre, sqrt(spread), 0)

    @staticmethod
    def _sample(
        stream: Stream, population: Expr, successes: Expr, draws: Expr, centre: Expr, spread: Expr
    ) -> Expr:
        """Stadlober's (1990) ratio of uniforms."""
        low, high = Hypergeometric._support_ends(population, successes, draws)
        mode = Hypergeometric._mode(population, successes, draws)
        width = math.sqrt(8 / math.e) * sqrt(spread + 0.5) + (3 - math.sqrt(12 / math.e))

        def log_mass(k: Expr) -> Expr:
            return Hypergeometric._log_prob(k, population, successes, draws, spread)

        def propose(u: Expr, v: Expr) -> tuple[Expr, Expr]:
            k = mode + floor((centre - mode + 0.5) + width * (v - 0.5) / u)
            ratio = exp(log_mass(clip(k, low, high)) - log_mass(mode))
            return k, (k >= low) & (k <= high) & (u * u <= ratio)

        return first_accepted(stream, propose)[0]

    @staticmethod
    def _mean(centre: Expr) -> Expr:
        return centre

    @staticmethod
    def _mode(population: Expr, successes: Expr, draws: Expr) -> Expr:
        guess = floor((draws + 1) * (successes + 1) / (population + 2))
        return clip(guess, *Hypergeometric._support_ends(population, successes, draws))

    @staticmethod
    def _variance(spread: Expr) -> Expr:
        return spread

    @staticmethod
    def _skewness(population: Expr, successes: Expr, draws: Expr, spread: Expr) -> Expr:
        n = population
        lean = (n - 2 * successes) * (n - 2 * draws) / (n * maximum(n - 2, 1))
        return where(spread > 0, lean / sqrt(spread), math.nan)

    @staticmethod
    def _kurtosis(population: Expr, successes: Expr, draws: Expr, spread: Expr) -> Expr:
        n = population
        items, taken = successes * (n - successes), draws * (n - draws)
        top = (n * (n + 1) - 6 * items - 6 * taken) / spread + 6 * (5 * n - 6)
        # Up to three items leave only two counts, whose kurtosis their variance gives.
        value = where(n > 3, top / ((n - 2) * (n - 3)), 1 / spread - 6)
        return where(spread > 0, value, math.nan)
