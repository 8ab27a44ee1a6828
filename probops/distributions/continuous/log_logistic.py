"""The log-logistic distribution."""

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.burr import Burr
from probops.distributions.family import Continuous
from probops.formula import nonnegative, positive
from probops.formula.graph import Value, as_expr
from probops.objects.parameters import Param


class LogLogistic(Continuous, like=Burr):
    """The exponential of a logistic variable, with sf ``1 / (1 + (x / scale)**concentration)``.

    The support is ``x >= 0``. SciPy: ``fisk(concentration, scale=scale)``.
    R: ``actuar::dllogis(x, concentration, scale=scale)``.

    Parameters
    ----------
    concentration
        The shape, positive.
    scale
        The median, positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.LogLogistic(2, 1).cdf([1, 3]).round(6)
    array([0.5, 0.9])
    """

    concentration = Param(positive)
    scale = Param(positive)
    support = nonnegative

    def __init__(
        self, concentration: ArrayLike, scale: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(concentration=concentration, scale=scale, validate=validate)

    @staticmethod
    def _derived() -> dict[str, Value]:
        return {"power": as_expr(1.0)}

    _fit_start = staticmethod(Burr._fit_start)
