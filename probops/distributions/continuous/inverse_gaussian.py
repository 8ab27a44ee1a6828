"""The inverse Gaussian distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Expr, cond, erf, exp, log, maximum, minimum, positive, sqrt, where
from probops.formula.functions import hypot, mills
from probops.formula.gamma_function import LOG_2PI
from probops.formula.graph import as_expr
from probops.formula.operations import folded
from probops.objects.parameters import Param
from probops.special.gamma_function import scaled_e1
from probops.special.normal import half_normal_quantile, mills_drop, normal_quantile
from probops.special.philox import Stream
from probops.special.tail import Tail


class InverseGaussian(Continuous):
    """The density in proportion to ``x**-1.5 * exp(-concentration * (x / mu - 1)**2 / (2 * x))``.

    The support is ``x > 0``. SciPy: ``invgauss(mu / concentration, scale=concentration)``.
    R: ``statmod::dinvgauss(x, mu, concentration)``.

    Parameters
    ----------
    mu
        The mean, positive.
    concentration
        Positive. The variance is ``mu**3 / concentration``.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.InverseGaussian(2, 4).variance().round(6)
    np.float64(2.0)
    """

    mu = Param(positive)
    concentration = Param(positive)
    support = positive
    _has_jumping_draws = True

    def __init__(self, mu: ArrayLike, concentration: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(mu=mu, concentration=concentration, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, mu: Expr, concentration: Expr) -> Expr:
        z = _score(x, mu, concentration)
        return (log(concentration) - LOG_2PI) / 2 - 1.5 * log(x) - 0.5 * z * z

    @staticmethod
    def _tail(x: Expr, mu: Expr, concentration: Expr) -> Tail:
        """Either tail is two normal tails with one exponent, added or subtracted."""
        z = _score(x, mu, concentration)
        size, exponent = folded(z), -0.5 * z * z
        gap = 2 * sqrt(concentration) * where(z > 0, 1 / sqrt(x), sqrt(x) / mu)
        lower = Tail(as_expr(False), exponent, mills(size) + mills(size + gap))

        def upper() -> Tail:
            drop = mills_drop(size, gap)
            near = erf(size / math.sqrt(2)) + exp(exponent) * drop
            return Tail(
                as_expr(True), where(z > 0, exponent, 0), where(z > 0, maximum(drop, 1e-320), near)
            )

        return cond((z > 0) | (lower.probability(False) > 0.5), upper, lambda: lower)

    @staticmethod
    def _guess(p: Expr, upper: Expr, mu: Expr, concentration: Expr) -> Expr:
        """Where the first normal tail alone is right, or a long upper tail is a Lévy variable's."""
        x = _at_score(normal_quantile(where(upper, p, 0.6 * p), upper), mu, concentration)
        return where(upper, minimum(x, concentration / p / p), x)

    @staticmethod
    def _sample(stream: Stream, mu: Expr, concentration: Expr) -> Expr:
        """One of the two points with a normal's score (Michael, Schucany and Haas, 1976)."""
        u, v = stream.uniforms()
        small = _at_score(-half_normal_quantile(u, True), mu, concentration)
        return where(v * (1 + small / mu) <= 1, small, mu * (mu / small))

    @staticmethod
    def _mean(mu: Expr) -> Expr:
        return mu

    @staticmethod
    def _mode(mu: Expr, concentration: Expr) -> Expr:
        lean = 1.5 * mu / concentration
        return where(lean < 1e100, mu / (lean + sqrt(1 + lean * lean)), concentration / 3)

    @staticmethod
    def _stddev(mu: Expr, concentration: Expr) -> Expr:
        return mu * (sqrt(mu) / sqrt(concentration))

    @staticmethod
    def _skewness(mu: Expr, concentration: Expr) -> Expr:
        return 3 * sqrt(mu) / sqrt(concentration)

    @staticmethod
    def _kurtosis(mu: Expr, concentration: Expr) -> Expr:
        return 15 * (mu / concentration)

    @staticmethod
    def _entropy(mu: Expr, concentration: Expr) -> Expr:
        ratio = 2 * (concentration / mu)
        log_ratio = math.log(2) + log(concentration) - log(mu)
        rest = where(ratio < 1e-300, -log_ratio - np.euler_gamma, scaled_e1(minimum(ratio, 1e300)))
        return (LOG_2PI + 1 + 3 * log(mu) - log(concentration)) / 2 - 1.5 * rest

    @staticmethod
    def _fit_start(start: Start) -> None:
        mu = start.set("mu", start.mean())
        start.set("concentration", mu / start.sample.means(_misfit, mu)[0])


def _score(x: Expr, mu: Expr, concentration: Expr) -> Expr:
    return sqrt(concentration) / sqrt(abs(x)) * ((x - mu) / mu)


def _at_score(z: Expr, mu: Expr, concentration: Expr) -> Expr:
    half = abs(z) / 2 * (sqrt(mu) / sqrt(concentration))
    root = half + hypot(half, as_expr(1.0))
    return where(z > 0, mu * root * root, mu / root / root)


def _misfit(x: Expr, mu: Expr) -> tuple[Expr]:
    return (_score(x, mu, mu) ** 2,)
