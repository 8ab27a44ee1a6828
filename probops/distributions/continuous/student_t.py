"""Student's t distribution."""

import math

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Expr, cond, exp, log, log1p, minimum, positive, real, sqrt, where
from probops.formula.domains import extended_positive
from probops.formula.functions import softplus
from probops.formula.gamma_function import LOG_2PI
from probops.formula.graph import as_expr
from probops.formula.operations import clip, copysign, maximum
from probops.objects.parameters import Param
from probops.special.gamma_function import digamma_rise, log_half_step
from probops.special.gamma_type import if_finite
from probops.special.incomplete_beta import Share, beta_point, beta_quantile
from probops.special.normal import normal_quantile, normal_tail
from probops.special.philox import Stream
from probops.special.tail import Tail
from probops.special.units import Wide, log_distance, quick_z_score, z_score
from probops.special.variates import standard_gamma, standard_normal

# With this many degrees of freedom, no quantile and no draw can be told from the normal's.
_NORMAL_DF = 1e24
_TINY = 5e-324


class StudentT(Continuous):
    """The density in proportion to ``(1 + z**2 / df)**(-(df + 1) / 2)``, ``z = (x - loc) / scale``.

    The support is the real line. SciPy: ``t(df, loc, scale)``. R: ``dt(z, df) / scale``.

    Parameters
    ----------
    df
        The degrees of freedom, positive. Infinity gives the normal distribution.
    loc
        The centre.
    scale
        Positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.StudentT([1, 2, 4, np.inf]).variance()
    array([nan, inf,  2.,  1.])
    """

    df = Param(extended_positive)
    loc = Param(real)
    scale = Param(positive)
    support = real

    def __init__(
        self, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1, *, validate: bool = True
    ) -> None:
        super().__init__(df=df, loc=loc, scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, df: Expr, loc: Expr, scale: Expr) -> Expr:
        z = quick_z_score(x, loc, scale)
        ratio = z * z * (1 / df)

        def extreme() -> Expr:
            power = (df + 1) / 2 * softplus(_log_ratio(x, df, loc, scale))
            return where(df == math.inf, 0.5 * z * z, power)

        decay = cond(
            (ratio < 1e300) & (df < math.inf), lambda: (df + 1) / 2 * log1p(ratio), extreme
        )
        return (log_half_step(half(df)) - LOG_2PI / 2 - log(scale)) - decay

    @staticmethod
    def _tail(x: Expr, df: Expr, loc: Expr, scale: Expr) -> Tail:
        z = z_score(x, loc, scale)

        def by_beta() -> Tail:
            # Both tails together are the lower tail of a beta at df / (df + z^2).
            ratio = z * z / df
            share = 1 / (1 + ratio)
            rest = where(ratio < 1e300, ratio * share, 1)
            point = Share(
                share,
                rest,
                (share - df * rest) / 2,
                lambda: -softplus(_log_ratio(x, df, loc, scale)),
                lambda: -softplus(-_log_ratio(x, df, loc, scale)),
            )
            both = beta_point(maximum(df / 2, _TINY), 0.5, point).tail
            factor = where(both.upper, both.probability(False), both.factor)
            return Tail(z > 0, where(both.upper, 0, both.log_scale), factor / 2)

        def at_centre() -> Tail:
            """A straight line, whose slope the beta's tail at z^2 would lose."""
            return Tail.of(False, 0.5 + z * exp(log_half_step(half(df)) - LOG_2PI / 2))

        def far_out() -> Tail:
            """A power law, whose slope the beta's tail at 1 / z^2 would lose."""
            a, ratio = df / 2, z * z / df
            log_ratio = cond(
                ratio < 1e200, lambda: log(ratio), lambda: _log_ratio(x, df, loc, scale)
            )
            log_front = log_half_step(a) - log(4 * math.pi * a) / 2
            return Tail(z > 0, log_front - a * log_ratio, as_expr(1.0))

        is_far = (z * z > 1e60 * df) & (df > 1e-3)
        # The tails differ from the normal's by a share of about z^4 / df.
        return cond(
            df >= 1e17 * (1 + z * z) ** 2,
            lambda: normal_tail(z),
            lambda: cond(
                z * z <= 1e-40 * minimum(df, 1), at_centre, lambda: cond(is_far, far_out, by_beta)
            ),
        )

    @staticmethod
    def _quantile(p: Expr, upper: Expr, df: Expr, loc: Expr, scale: Expr) -> Expr:
        def by_beta() -> Expr:
            odds = beta_quantile(half(df), 0.5, minimum(2 * p, 1 - 2 * p), p > 0.25)
            return over_root(where(upper, 1, -1), scale, df, odds)

        return loc + cond(df > _NORMAL_DF, lambda: scale * normal_quantile(p, upper), by_beta)

    @staticmethod
    def _sample(stream: Stream, df: Expr, loc: Expr, scale: Expr) -> Expr:
        a = half(df)
        return loc + over_root(standard_normal(stream), scale, a, standard_gamma(stream, a))

    @staticmethod
    def _mean(df: Expr, loc: Expr) -> Expr:
        return where(df > 1, loc, math.nan)

    @staticmethod
    def _mode(loc: Expr) -> Expr:
        return loc

    @staticmethod
    def _variance(df: Expr, scale: Expr) -> Expr:
        return scale * (scale * _standard_variance(df))

    @staticmethod
    def _stddev(df: Expr, scale: Expr) -> Expr:
        return scale * sqrt(_standard_variance(df))

    @staticmethod
    def _skewness(df: Expr) -> Expr:
        return where(df > 3, 0, math.nan)

    @staticmethod
    def _kurtosis(df: Expr) -> Expr:
        return if_finite(4, df, 6 / (df - 4))

    @staticmethod
    def _entropy(df: Expr, scale: Expr) -> Expr:
        a = half(df)
        return (a + 0.5) * digamma_rise(a, 0.5) - log_half_step(a) + LOG_2PI / 2 + log(scale)

    @staticmethod
    def _fit_start(start: Start) -> None:
        median, spread = start.quartiles()
        start.set("df", 4.0)
        start.set("loc", median)
        start.set("scale", spread * (1.3 if "df" in start.free else 1))


def half(df: Expr) -> Expr:
    """``df / 2``, kept off 0, and finite where it no longer matters."""
    return clip(df / 2, _TINY, _NORMAL_DF / 2)


def _log_ratio(x: Expr, df: Expr, loc: Expr, scale: Expr) -> Expr:
    """``log(z^2 / df)``, for where that or ``z`` or even ``x - loc`` is out of range."""
    return 2 * (log_distance(x, loc) - log(scale)) - log(df)


def over_root(z: Expr, scale: Expr, top: Expr, bottom: Wide) -> Expr:
    """``z * scale * sqrt(top / bottom)``."""

    def in_logs() -> Expr:
        log_root = (log(top) - log(bottom.value) - bottom.exponent) / 2
        return copysign(exp(log(abs(z)) + log(scale) + log_root), z)

    return cond(bottom.exponent == 0, lambda: scale * (z * sqrt(top / bottom.value)), in_logs)


def _standard_variance(df: Expr) -> Expr:
    return where(df > 2, 1 + 2 / (df - 2), where(df > 1, math.inf, math.nan))
