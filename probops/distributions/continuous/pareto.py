"""The Pareto distribution."""

import math

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous, Parameters
from probops.distributions.starts import Start, log_moments
from probops.formula import Domain, Expr, log, positive, sqrt, where
from probops.formula.graph import as_expr
from probops.objects.parameters import Param
from probops.special.deviance import exp_remainder
from probops.special.gamma_type import Base, GammaType
from probops.special.philox import Stream
from probops.special.tail import Tail, cumulative_hazard
from probops.special.units import log_ratio, times_exp


class Pareto(Continuous):
    """The density ``a * scale**a / x**(a + 1)``, ``a`` the concentration.

    The support is ``x >= scale``. SciPy: ``pareto(concentration, scale=scale)``.
    R: ``actuar::dpareto1(x, concentration, scale)``.

    Parameters
    ----------
    concentration
        The index of the tail, positive.
    scale
        The least value, positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Pareto([1, 3], 2).mean()
    array([inf,  3.])
    """

    concentration = Param(positive)
    scale = Param(positive)
    support = Domain("scale", includes_low=True)

    def __init__(
        self, concentration: ArrayLike, scale: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(concentration=concentration, scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, concentration: Expr, scale: Expr) -> Expr:
        return log_ratio(concentration, scale) - (concentration + 1) * log_ratio(x, scale)

    @staticmethod
    def _tail(x: Expr, concentration: Expr, scale: Expr) -> Tail:
        log_z = log_ratio(x, scale)
        return Tail.of_hazard(concentration * log_z, lambda: log(concentration) + log(log_z))

    @staticmethod
    def _quantile(p: Expr, upper: Expr, concentration: Expr, scale: Expr) -> Expr:
        return times_exp(scale, cumulative_hazard(p, upper) / concentration)

    @staticmethod
    def _sample(stream: Stream, concentration: Expr, scale: Expr) -> Expr:
        return times_exp(scale, -log(stream.uniforms()[0]) / concentration)

    @staticmethod
    def _mean(concentration: Expr, scale: Expr) -> Expr:
        a = concentration
        return where(a > 1, scale * (a / (a - 1)), math.inf)

    @staticmethod
    def _mode(scale: Expr) -> Expr:
        return scale

    @staticmethod
    def _stddev(concentration: Expr, scale: Expr) -> Expr:
        a = concentration
        finite = scale / (a - 1) * sqrt(a / (a - 2))
        return where(a > 2, finite, math.inf)

    @staticmethod
    def _gamma_type(concentration: Expr, scale: Expr) -> GammaType:
        return GammaType(scale, as_expr(-1.0), [Base(concentration, 1, 1)])

    @staticmethod
    def _entropy(concentration: Expr, scale: Expr) -> Expr:
        return log_ratio(scale, concentration) + 1 / concentration + 1

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        shapes = exp_remainder(log_ratio(q.concentration, p.concentration))
        return where(
            p.scale < q.scale, math.inf, shapes + q.concentration * log_ratio(p.scale, q.scale)
        )

    @staticmethod
    def _fit_start(start: Start) -> None:
        start.set("concentration", 1 / start.sample.means(log_moments, start.values["scale"], 0)[0])
