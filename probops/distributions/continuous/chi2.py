"""The chi-squared distribution."""

import math

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.gamma import Gamma
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Expr, maximum, positive
from probops.formula.graph import as_expr
from probops.objects.parameters import Param


class Chi2(Gamma):
    """The density ``x**(df / 2 - 1) * exp(-x / 2) / (2**(df / 2) * gamma(df / 2))``.

    It is the `Gamma` of concentration ``df / 2`` and rate 1/2. The support is ``x >= 0``.
    SciPy: ``chi2(df)``. R: ``dchisq(x, df)``.

    Parameters
    ----------
    df
        The degrees of freedom, positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Chi2([1, 2]).isf(0.05).round(3)
    array([3.841, 5.991])
    """

    df = Param(positive)

    def __init__(self, df: ArrayLike, *, validate: bool = True) -> None:
        Continuous.__init__(self, df=df, validate=validate)

    @staticmethod
    def _derived(df: Expr) -> dict[str, object]:  # type: ignore[override]
        rate = as_expr(0.5)
        concentration = maximum(df / 2, math.ulp(0))
        return {"concentration": concentration, "rate": rate, **Gamma._derived(rate)}

    @staticmethod
    def _fit_start(start: Start) -> None:
        start.set("df", start.mean())
