"""The Bernoulli distribution."""

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Discrete, Parameters
from probops.distributions.starts import Start
from probops.formula import Domain, Expr, expm1, unit_interval, where
from probops.formula.domains import extended_real
from probops.formula.graph import as_expr
from probops.objects.parameters import Param
from probops.special.divergences import log_change, mass_divergence
from probops.special.logistic import Chance, chance_terms
from probops.special.philox import Stream
from probops.special.tail import Tail


class Bernoulli(Discrete):
    """One trial, with mass ``p`` at 1 and ``1 - p`` at 0.

    The support is 0 and 1. SciPy: ``bernoulli(probs)``. R: ``dbinom(x, 1, probs)``.

    Parameters
    ----------
    probs, logits
        Exactly one of the two: the chance of a 1, from 0 to 1, or its log odds, which may be
        infinite.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Bernoulli(logits=-800).log_prob(1)
    np.float64(-800.0)
    """

    probs = Param(unit_interval)
    logits = Param(extended_real, instead_of="probs")
    support = Domain(0, 1, includes_low=True, includes_high=True, integer=True)
    _has_exact_ties = True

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
        return where(x == 0, chance.log_q, chance.log_p)

    @staticmethod
    def _tail(x: Expr, chance: Chance) -> Tail:
        return chance.tail()

    @staticmethod
    def _sample(stream: Stream, chance: Chance) -> Expr:
        return where(stream.uniforms()[0] < chance.p, 1, 0)

    @staticmethod
    def _mean(chance: Chance) -> Expr:
        return chance.p

    @staticmethod
    def _mode(chance: Chance) -> Expr:
        return where(chance.offset < 0.5 - chance.anchor, 0, 1)

    @staticmethod
    def _variance(chance: Chance) -> Expr:
        return chance.p * chance.q

    @staticmethod
    def _skewness(chance: Chance) -> Expr:
        return chance.skewness(as_expr(1.0))

    @staticmethod
    def _kurtosis(chance: Chance) -> Expr:
        return chance.kurtosis(as_expr(1.0))

    @staticmethod
    def _entropy(chance: Chance) -> Expr:
        return chance.entropy()

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        success, failure = chance_changes(p, q)
        own, other = p.chance, q.chance
        return mass_divergence(own.p, other.p, success) + mass_divergence(own.q, other.q, failure)

    @staticmethod
    def _fit_start(start: Start) -> None:
        mean = start.mean()
        start.chance(mean, 1 - mean)


def chance_changes(p: Parameters, q: Parameters) -> tuple[Expr, Expr]:
    """The log ratios, from `p` to `q`, of the chances of a success and of a failure."""
    own, other = p.chance, q.chance
    if "logits" in p.given and "logits" in q.given:
        success = other.q * expm1(q.logits - p.logits)
        failure = other.p * expm1(p.logits - q.logits)
    else:
        rise = (other.anchor - own.anchor) + (other.offset - own.offset)
        success, failure = rise / own.p, -rise / own.q
    return (
        log_change(success, other.log_p - own.log_p),
        log_change(failure, other.log_q - own.log_q),
    )
