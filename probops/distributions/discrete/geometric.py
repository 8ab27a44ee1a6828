"""The geometric distribution."""

import math

from probops.arrays.inputs import ArrayLike
from probops.distributions.discrete.bernoulli import chance_changes
from probops.distributions.family import Discrete, Parameters
from probops.distributions.starts import Start
from probops.formula import Domain, Expr, cond, count, exp, floor, log, log1p, sqrt, where
from probops.formula.operations import limit_product
from probops.objects.parameters import Param
from probops.special.deviance import exp_remainder
from probops.special.divergences import mass_divergence
from probops.special.logistic import Chance, chance_terms
from probops.special.philox import Stream
from probops.special.tail import Tail, cumulative_hazard
from probops.special.units import times_exp


class Geometric(Discrete):
    """The number of failures before the first success, with mass ``p * (1 - p)**x``.

    The support is the whole numbers from 0. SciPy: ``geom(probs, loc=-1)``. R: ``dgeom(x, probs)``.

    Parameters
    ----------
    probs, logits
        Exactly one of the two: the chance of a success, above 0 and at most 1, or its log odds,
        which may be ``inf``.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Geometric(0.5).quantile([0.5, 0.75, 0.8])
    array([0., 1., 2.])
    """

    probs = Param(Domain(0, 1, includes_high=True))
    logits = Param(Domain(includes_high=True), instead_of="probs")
    support = count

    def __init__(
        self,
        probs: ArrayLike | None = None,
        *,
        logits: ArrayLike | None = None,
        validate: bool = True,
    ) -> None:
        super().__init__(probs=probs, logits=logits, validate=validate)

    _derived = staticmethod(chance_terms)

    @staticmethod
    def _log_prob(x: Expr, chance: Chance) -> Expr:
        return chance.log_p + limit_product(x, chance.log_q)

    @staticmethod
    def _tail(x: Expr, chance: Chance) -> Tail:
        def hazard_in_logs() -> Expr:
            return log1p(x) + chance.log_p

        hazard = cond(
            chance.p < 1e-300, lambda: exp(hazard_in_logs()), lambda: -(x + 1) * chance.log_q
        )
        return Tail.of_hazard(hazard, hazard_in_logs)

    @staticmethod
    def _quantile(p: Expr, upper: Expr, chance: Chance) -> Expr:
        return cumulative_hazard(p, upper) / abs(chance.log_q) - 0.5

    @staticmethod
    def _sample(stream: Stream, chance: Chance) -> Expr:
        return floor(-log(stream.uniforms()[0]) / abs(chance.log_q))

    @staticmethod
    def _mean(chance: Chance) -> Expr:
        return chance.q / chance.p

    @staticmethod
    def _mode() -> float:
        return 0

    @staticmethod
    def _variance(chance: Chance) -> Expr:
        return chance.q / chance.p / chance.p

    @staticmethod
    def _stddev(chance: Chance) -> Expr:
        return sqrt(chance.q) / chance.p

    @staticmethod
    def _skewness(chance: Chance) -> Expr:
        return where(chance.q > 0, (1 + chance.q) / sqrt(chance.q), math.nan)

    @staticmethod
    def _kurtosis(chance: Chance) -> Expr:
        return where(chance.q > 0, 6 + chance.p * chance.p / chance.q, math.nan)

    @staticmethod
    def _log_hazard(x: Expr, chance: Chance) -> Expr:
        return chance.log_p

    @staticmethod
    def _entropy(chance: Chance) -> Expr:
        failures = where(chance.p < 1e-17, -1, limit_product(chance.q, chance.log_q) / chance.p)
        return 0 - chance.log_p - failures

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        """That of one trial, times the mean number of trials."""
        success, failure = chance_changes(p, q)
        failures = mass_divergence(p.chance.q, q.chance.q, failure)
        return exp_remainder(success) + times_exp(failures, -p.chance.log_p)

    @staticmethod
    def _fit_start(start: Start) -> None:
        mean = start.mean()
        start.chance(1 / (1 + mean), mean / (1 + mean))
