"""The binomial distribution."""

import math

from probops.arrays.inputs import ArrayLike
from probops.distributions.discrete.bernoulli import Bernoulli
from probops.distributions.family import Discrete, Parameters
from probops.distributions.starts import Start
from probops.formula import Domain, Expr, count, floor, minimum, sqrt, unit_interval, where
from probops.formula.domains import extended_real
from probops.formula.operations import limit_product
from probops.objects.parameters import Param
from probops.special import variates
from probops.special.binomial import binomial_log_mass, binomial_tail
from probops.special.logistic import Chance, chance_terms
from probops.special.normal import skewed_quantile
from probops.special.philox import Stream
from probops.special.summation import bell_entropy
from probops.special.tail import Tail


class Binomial(Discrete):
    """The number of successes in ``n`` trials, with mass ``comb(n, x) * p**x * (1 - p)**(n - x)``.

    The support is the whole numbers from 0 to `total_count`. SciPy: ``binom(total_count, probs)``.
    R: ``dbinom(x, total_count, probs)``.

    Parameters
    ----------
    total_count
        The number of trials, from 0 to ``2**53 - 1``.
    probs, logits
        Exactly one of the two: the chance of a success, from 0 to 1, or its log odds, which may
        be infinite.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Binomial(6, logits=-950).log_prob([0, 1, 1.5]).round(2)
    array([  -0.  , -948.21,    -inf])
    """

    total_count = Param(count)
    probs = Param(unit_interval)
    logits = Param(extended_real, instead_of="probs")
    support = Domain(0, "total_count", includes_low=True, includes_high=True, integer=True)
    _has_exact_ties = True
    _kl_unless = "total_count", "grows"

    def __init__(
        self,
        total_count: ArrayLike,
        probs: ArrayLike | None = None,
        *,
        logits: ArrayLike | None = None,
        validate: bool = True,
    ) -> None:
        super().__init__(total_count=total_count, probs=probs, logits=logits, validate=validate)

    _derived = staticmethod(chance_terms)

    def _is_stable(self, method: str) -> bool:
        """Logits near 0 hold more digits of the mean than float32 probabilities can."""
        return "probs" in self._given and super()._is_stable(method)

    @staticmethod
    def _log_prob(x: Expr, total_count: Expr, chance: Chance) -> Expr:
        return binomial_log_mass(x, total_count, chance)

    @staticmethod
    def _tail(x: Expr, total_count: Expr, chance: Chance) -> Tail:
        return binomial_tail(x, total_count, chance)

    @staticmethod
    def _quantile(p: Expr, upper: Expr, total_count: Expr, chance: Chance) -> Expr:
        mean = total_count * chance.p
        return skewed_quantile(p, upper, mean, sqrt(mean * chance.q), chance.q - chance.p)

    @staticmethod
    def _sample(stream: Stream, total_count: Expr, chance: Chance) -> Expr:
        return variates.binomial(stream, total_count, chance)

    @staticmethod
    def _mean(total_count: Expr, chance: Chance) -> Expr:
        return total_count * chance.p

    @staticmethod
    def _mode(total_count: Expr, chance: Chance) -> Expr:
        return minimum(floor((total_count + 1) * chance.p), total_count)

    @staticmethod
    def _variance(total_count: Expr, chance: Chance) -> Expr:
        return total_count * chance.p * chance.q

    @staticmethod
    def _skewness(total_count: Expr, chance: Chance) -> Expr:
        return chance.skewness(total_count)

    @staticmethod
    def _kurtosis(total_count: Expr, chance: Chance) -> Expr:
        return chance.kurtosis(total_count)

    @staticmethod
    def _entropy(total_count: Expr, chance: Chance) -> Expr:
        n, rare = total_count, chance.of_rarer()
        mean = n * rare.p
        return bell_entropy(
            lambda k: binomial_log_mass(k, n, rare), mean, mean * rare.q, rare.q - rare.p, n
        )

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        # With more trials than q has, p is covered only if it never succeeds.
        surplus = where(
            p.chance.log_p == -math.inf, -limit_product(q.total_count, q.chance.log_q), math.inf
        )
        return where(
            p.total_count > q.total_count,
            surplus,
            limit_product(p.total_count, Bernoulli._kl(p, q)),
        )

    @staticmethod
    def _fit_start(start: Start) -> None:
        n, mean = start.values["total_count"], start.mean()
        start.chance(mean / n, (n - mean) / n)
