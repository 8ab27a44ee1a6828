"""The Lomax distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.burr import Burr
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Expr, nonnegative, positive
from probops.formula.graph import Value, as_expr
from probops.objects.parameters import Param


class Lomax(Continuous, like=Burr):
    """The Pareto distribution of the second kind, with sf ``(1 + x / scale)**-concentration``.

    The support is ``x >= 0``. SciPy: ``lomax(concentration, scale=scale)``.
    R: ``actuar::dpareto(x, concentration, scale)``.

    Parameters
    ----------
    concentration
        The index of the tail, positive.
    scale
        Positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Lomax([1, 3], 4).mean().round(6)
    array([inf,  2.])
    """

    concentration = Param(positive)
    scale = Param(positive)
    support = nonnegative

    def __init__(
        self, concentration: ArrayLike, scale: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(concentration=concentration, scale=scale, validate=validate)

    @staticmethod
    def _derived(concentration: Expr) -> dict[str, Value]:
        return {"concentration": as_expr(1.0), "power": concentration}

    @staticmethod
    def _fit_start(start: Start) -> None:
        a, median = start.set("concentration", 2.0), start.quartiles()[0]
        start.set("scale", np.where(median > 0, median, start.mean()) / np.expm1(math.log(2) / a))
