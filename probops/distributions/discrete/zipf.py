"""The Zipf distribution."""

import itertools
import math

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Discrete
from probops.distributions.starts import Start
from probops.formula import Domain, Expr, exp, expm1, floor, log, log1p, minimum, sqrt, where
from probops.formula.derivatives import slope
from probops.formula.graph import Value, as_expr
from probops.objects.parameters import Param
from probops.special.gamma_type import if_finite
from probops.special.philox import Stream
from probops.special.tail import Tail, cumulative_hazard
from probops.special.variates import first_accepted
from probops.special.zeta import scaled_zeta, zeta_excess


class Zipf(Discrete):
    """A power law of counts, with mass ``x**-power / zeta(power)``.

    The support is the whole numbers from 1. SciPy: ``zipf(power)``.
    R: ``VGAM::dzeta(x, power - 1)``.

    Parameters
    ----------
    power
        Above 1.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Zipf(2).prob(1).round(4)
    np.float64(0.6079)
    """

    power = Param(Domain(1))
    support = Domain(1, includes_low=True, integer=True)

    def __init__(self, power: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(power=power, validate=validate)

    @staticmethod
    def _derived(power: Expr) -> dict[str, Value]:
        return {"log_zeta": log1p(zeta_excess(power))}

    @staticmethod
    def _log_prob(x: Expr, power: Expr, log_zeta: Expr) -> Expr:
        return 0 - power * log(x) - log_zeta

    @staticmethod
    def _tail(x: Expr, power: Expr, log_zeta: Expr) -> Tail:
        return Tail(as_expr(True), (1 - power) * log(x + 1) - log_zeta, scaled_zeta(power, x + 1))

    @staticmethod
    def _quantile(p: Expr, upper: Expr, power: Expr, log_zeta: Expr) -> Expr:
        return exp((cumulative_hazard(p, upper) - log_zeta - log(power - 1)) / (power - 1)) - 0.5

    @staticmethod
    def _sample(stream: Stream, power: Expr) -> Expr:
        """From the floor of a Pareto variable (Devroye, 1986, section X.6)."""
        index = power - 1

        def propose(u: Expr, v: Expr) -> tuple[Expr, Expr]:
            k = floor(minimum(exp(-log(u) / index), 1e300))
            return k, v * k * expm1(-index * log1p(1 / k)) >= expm1(-index * math.log(2))

        return first_accepted(stream, propose)[0]

    @staticmethod
    def _mean(power: Expr) -> Expr:
        return where(power > 2, 1 + _moments(power)[0], math.inf)

    @staticmethod
    def _mode() -> float:
        return 1

    @staticmethod
    def _variance(power: Expr) -> Expr:
        return where(power > 3, _moments(power)[1], math.inf)

    @staticmethod
    def _skewness(power: Expr) -> Expr:
        _, second, third, _ = _moments(power)
        return if_finite(3, power - 1, third / second / sqrt(second))

    @staticmethod
    def _kurtosis(power: Expr) -> Expr:
        _, second, _, fourth = _moments(power)
        return if_finite(4, power - 1, fourth / second / second - 3)

    @staticmethod
    def _entropy(power: Expr, log_zeta: Expr) -> Expr:
        return log_zeta - power * slope(zeta_excess, power) * exp(-log_zeta)

    @staticmethod
    def _fit_start(start: Start) -> None:
        start.set("power", 1 + 1 / (start.logs()[0] + 0.4))


def _moments(power: Expr) -> tuple[Expr, ...]:
    """The mean less 1, and three central moments, from differences of the zeta function."""
    sums = [zeta_excess(power - order) for order in range(5)]
    total, raw = 1 + sums[0], []
    for _ in range(4):
        sums = [later - earlier for earlier, later in itertools.pairwise(sums)]
        raw.append(sums[0] / total)
    m, second, third, fourth = raw
    return (
        m,
        second - m * m,
        third - m * (3 * second - 2 * m * m),
        fourth - m * (4 * third - m * (6 * second - 3 * m * m)),
    )
