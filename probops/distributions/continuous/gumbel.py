"""The Gumbel distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous, Parameters
from probops.distributions.starts import Start
from probops.formula import Expr, exp, log, positive, real, where
from probops.formula.gamma_function import log_gamma_1p
from probops.formula.graph import as_expr
from probops.objects.parameters import Param
from probops.special.deviance import exp_remainder
from probops.special.divergences import mass_divergence, shape_divergence
from probops.special.philox import Stream
from probops.special.tail import Tail, cumulative_hazard
from probops.special.units import log_ratio, z_score

GUMBEL_STDDEV = math.pi / math.sqrt(6)


class Gumbel(Continuous):
    """The law of a maximum, with density ``exp(-z - exp(-z)) / scale``, ``z = (x - loc) / scale``.

    The support is the real line. SciPy: ``gumbel_r(loc, scale)``.
    R: ``evd::dgumbel(x, loc, scale)``.

    Parameters
    ----------
    loc
        The mode.
    scale
        Positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Gumbel(0, 1).log_sf(1000)
    np.float64(-1000.0)
    """

    loc = Param(real)
    scale = Param(positive)
    support = real

    def __init__(self, loc: ArrayLike, scale: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(loc=loc, scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, loc: Expr, scale: Expr) -> Expr:
        z = z_score(x, loc, scale)
        return where(z == -math.inf, z, -z - exp(-z) - log(scale))

    @staticmethod
    def _tail(x: Expr, loc: Expr, scale: Expr) -> Tail:
        z = z_score(x, loc, scale)
        return Tail.of_hazard(exp(-z), lambda: -z).swapped()

    @staticmethod
    def _quantile(p: Expr, upper: Expr, loc: Expr, scale: Expr) -> Expr:
        return loc - scale * log(cumulative_hazard(p, ~upper))

    @staticmethod
    def _sample(stream: Stream, loc: Expr, scale: Expr) -> Expr:
        return loc - scale * log(-log(stream.uniforms()[0]))

    @staticmethod
    def _mean(loc: Expr, scale: Expr) -> Expr:
        return loc + np.euler_gamma * scale

    @staticmethod
    def _mode(loc: Expr) -> Expr:
        return loc

    @staticmethod
    def _stddev(scale: Expr) -> Expr:
        return scale * GUMBEL_STDDEV

    @staticmethod
    def _skewness() -> float:
        return 1.1395470994046486  # 2 zeta(3) / zeta(2)^1.5

    @staticmethod
    def _kurtosis() -> float:
        return 2.4

    @staticmethod
    def _entropy(scale: Expr) -> Expr:
        return log(scale) + (np.euler_gamma + 1)

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        shift = z_score(p.loc, q.loc, q.scale)
        return between_gumbels(p.scale / q.scale, log_ratio(p.scale, q.scale), shift)

    @staticmethod
    def _fit_start(start: Start) -> None:
        (mean, deviation), least = start.centre(), start.sample.least
        # The density falls doubly exponentially to the left, so the least point must stay in reach.
        scale = start.set("scale", np.maximum(deviation / GUMBEL_STDDEV, (mean - least) / 5))
        start.set("loc", np.minimum(mean - np.euler_gamma * scale, least + 5 * scale))


def between_gumbels(ratio: Expr, log_of_ratio: Expr, shift: Expr) -> Expr:
    """From the ratio of the scales, and the shift in units of the second."""
    one = as_expr(1.0)
    scales = mass_divergence(ratio, one, -log_of_ratio) + shape_divergence(one, ratio)
    scales = where(ratio < 1e-300, -log_of_ratio - np.euler_gamma, scales)
    return where(ratio > 1e305, math.inf, scales + exp_remainder(log_gamma_1p(ratio) - shift))
