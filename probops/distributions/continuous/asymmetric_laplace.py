"""The asymmetric Laplace distribution."""

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Expr, log, maximum, positive, real, sigmoid, softplus, sqrt, where
from probops.formula.functions import hypot, log_add_exp
from probops.formula.graph import Value
from probops.objects.parameters import Param
from probops.special.tail import Tail, cumulative_hazard
from probops.special.units import log_distance, log_ratio, z_score


class AsymmetricLaplace(Continuous):
    """The density in proportion to ``exp(-k * z)`` above `loc`, and ``exp(z / k)`` below it.

    Here ``z = (x - loc) / scale``, and ``k`` is the asymmetry. The support is the real line.
    SciPy: ``laplace_asymmetric(asymmetry, loc, scale)``.
    R: ``VGAM::dalap(x, loc, sqrt(2) * scale, kappa=asymmetry)``.

    Parameters
    ----------
    loc
        The mode, which is the quantile at ``k**2 / (1 + k**2)``.
    scale
        Positive.
    asymmetry
        Positive. Above 1 the lower tail is the longer.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.AsymmetricLaplace(0, 1, 3).cdf(0).round(6)
    np.float64(0.9)
    """

    loc = Param(real, geometry="kink")
    scale = Param(positive)
    asymmetry = Param(positive)
    support = real

    def __init__(
        self, loc: ArrayLike, scale: ArrayLike, asymmetry: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(loc=loc, scale=scale, asymmetry=asymmetry, validate=validate)

    @staticmethod
    def _derived(asymmetry: Expr) -> dict[str, Value]:
        """Minus the logarithms of the masses on each side of the mode."""
        log_odds = 2 * log(asymmetry)
        return {"k": asymmetry, "above": softplus(log_odds), "below": softplus(-log_odds)}

    @staticmethod
    def _log_prob(x: Expr, loc: Expr, scale: Expr, k: Expr, above: Expr) -> Expr:
        return -_fall(x, loc, scale, k) - (log_ratio(scale, k) + above)

    @staticmethod
    def _tail(x: Expr, loc: Expr, scale: Expr, k: Expr, above: Expr, below: Expr) -> Tail:
        hazard = _fall(x, loc, scale, k) + where(x > loc, above, below)

        def log_hazard() -> Expr:
            log_k = where(x > loc, log(k), -log(k))
            return log_k + log_add_exp(log_k, log_distance(x, loc) - log(scale))

        return Tail.of_hazard(hazard, log_hazard).swapped(~(x > loc))

    @staticmethod
    def _quantile(
        p: Expr, upper: Expr, loc: Expr, scale: Expr, k: Expr, above: Expr, below: Expr
    ) -> Expr:
        right, left = cumulative_hazard(p, upper) - above, cumulative_hazard(p, ~upper) - below
        return loc + scale * where(right > 0, right / k, -k * left)

    @staticmethod
    def _mean(loc: Expr, scale: Expr, k: Expr) -> Expr:
        return loc + scale * ((1 - k) * (1 + 1 / k))

    @staticmethod
    def _mode(loc: Expr) -> Expr:
        return loc

    @staticmethod
    def _stddev(scale: Expr, k: Expr) -> Expr:
        return scale * hypot(k, 1 / k)

    @staticmethod
    def _skewness(k: Expr) -> Expr:
        left, right = _shares(k)
        return 2 * (right**3 - left**3)

    @staticmethod
    def _kurtosis(k: Expr) -> Expr:
        left, right = _shares(k)
        return 6 * (right**4 + left**4)

    @staticmethod
    def _entropy(scale: Expr, k: Expr, above: Expr) -> Expr:
        return 1 + log_ratio(scale, k) + above

    @staticmethod
    def _fit_start(start: Start) -> None:
        """The mode is sought where the means of the two sides make the likelihood highest."""
        points = start.sample.quantiles(list(np.linspace(0.05, 0.95, 10)))
        roots = [np.sqrt(start.sample.means(_sides, point)).sum(axis=0) for point in points]
        loc = start.set("loc", np.choose(np.argmin(roots, axis=0), points))
        left, right = np.sqrt(start.sample.means(_sides, loc))
        left, right = (np.maximum(own, 0.01 * (left + right)) for own in (left, right))
        start.set("asymmetry", np.sqrt(left / right))
        start.set("scale", np.sqrt(left * right) * (left + right))


def _fall(x: Expr, loc: Expr, scale: Expr, k: Expr) -> Expr:
    return z_score(x, loc, scale) * where(x > loc, k, -1 / k)


def _shares(k: Expr) -> tuple[Expr, Expr]:
    """Of the standard deviation, in the two exponential variables whose difference this is."""
    return sqrt(sigmoid(4 * log(k))), sqrt(sigmoid(-4 * log(k)))


def _sides(x: Expr, centre: Expr) -> tuple[Expr, Expr]:
    return maximum(centre - x, 0), maximum(x - centre, 0)
