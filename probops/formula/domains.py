"""Sets of numbers: the values that a parameter may take, and the supports of distributions."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import mod
from typing import Any

import numpy as np

from probops.arrays.devices import Array, as_result, first_index, move, namespace, on_gpu, quiet
from probops.arrays.inputs import ArrayLike, as_operand
from probops.arrays.passes import comparable, extremes, holds_throughout
from probops.formula.graph import Expr, as_expr
from probops.formula.operations import floor
from probops.shapes import Spec
from probops.shapes.spec import is_traced

LARGEST_COUNT = 2**53 - 1
"""Beyond this, float64 cannot tell a count from its neighbours."""


@dataclass(frozen=True, eq=False)
class Domain:
    """An interval of real or whole numbers.

    Parameters
    ----------
    low, high
        The ends. In a family's declarations an end may be the name of a parameter; in the
        ``support`` of a distribution it is then that parameter's array.
    includes_low, includes_high
        Whether each end belongs to the set.
    integer
        Whether only whole numbers belong.
    includes_zero
        ``False`` takes 0 out.

    Examples
    --------
    >>> po.Binomial(3, 0.5).support.contains([0, 1.5, 3, 4])
    array([ True, False,  True, False])
    """

    low: Any = -math.inf
    high: Any = math.inf
    includes_low: bool = False
    includes_high: bool = False
    integer: bool = False
    includes_zero: bool = True

    def __get__(self, obj: Any, owner: type | None = None) -> Domain:
        """As the ``support`` of a distribution, each end that is a name is that parameter."""
        is_named = isinstance(self.low, str) or isinstance(self.high, str)
        if not is_named or not hasattr(obj, "parameters"):
            return self
        low, high = self._ends(obj.parameters)
        return replace(self, low=low, high=high)

    def contains(self, x: ArrayLike) -> Array:
        """Whether each value belongs to the set."""
        array = as_operand(x, "x").array
        operands = array, self.low, self.high
        for traced in filter(is_traced, operands):
            x, low, high = (traced._record("lift", value) for value in operands)
            return self._holds(x, low, high, lambda own: np.floor(own + 0.0))
        if any(isinstance(value, Spec) for value in operands):
            low, high = (Spec(getattr(end, "shape", ())) for end in (self.low, self.high))
            return (Spec(array.shape) >= low) & (Spec(array.shape) <= high)
        if on_gpu(self.low) or on_gpu(self.high):
            array = move(array, "gpu")
        return as_result(self._holds_each(array, self.low, self.high))

    def _holds_each(self, array: Array, low: Any, high: Any) -> Array:
        array, low, high = comparable(array, low, high)
        return self._holds(array, low, high, namespace(array).floor)

    def _holds(self, x: Any, low: Any, high: Any, floor: Any) -> Any:
        """Membership, for arrays and traced values alike."""
        if is_traced(self.includes_low) or is_traced(self.includes_high):
            is_end = ((x == low) & self.includes_low) | ((x == high) & self.includes_high)
            holds = is_end | ((x > low) & (x < high))
        else:
            holds = (x >= low if self.includes_low else x > low) & (
                x <= high if self.includes_high else x < high
            )
        if self.integer:
            holds = holds & (floor(x) == x)
        return holds if self.includes_zero else holds & (x != 0)

    def _is_finite(self) -> bool:
        """Whether infinity is left out, whatever the values of any parameters at the ends."""
        ends = (self.low, self.includes_low), (self.high, self.includes_high)
        return not any(has and (isinstance(end, str) or math.isinf(end)) for end, has in ends)

    def _ends(self, parameters: Mapping[str, Any]) -> tuple[Any, Any]:
        low = parameters[self.low] if isinstance(self.low, str) else self.low
        return low, parameters[self.high] if isinstance(self.high, str) else self.high

    def _traced_ends(self, parameters: Mapping[str, Expr]) -> tuple[Expr, Expr]:
        low, high = self._ends(parameters)
        return as_expr(low), as_expr(high)

    def _traced_holds(self, x: Expr, parameters: Mapping[str, Expr]) -> Expr:
        return self._holds(x, *self._ends(parameters), floor)

    def _check(self, owner: str, name: str, parameters: Mapping[str, Array]) -> None:
        """Raise unless the parameter called `name` lies in the set."""
        array = parameters[name]
        low, high = self._ends(parameters)
        if isinstance(array, Spec) or isinstance(low, Spec) or isinstance(high, Spec):
            return
        is_fixed = low is self.low and high is self.high
        # There the extremes decide, and need no array of truth values.
        if (
            is_fixed
            and array.size
            and (not array.ndim or (self.includes_zero and not self.integer))
        ):
            least, most = extremes(array)
            if self._holds(least, low, high, np.floor) and self._holds(most, low, high, np.floor):
                return
        holds = quiet(self._holds_each)
        if holds_throughout(holds, array, low, high):
            return
        index = first_index(~holds(array, low, high))
        assert index is not None

        def entry(key: str) -> str:
            shape = parameters[key].shape
            own = tuple(map(mod, index[len(index) - len(shape) :], shape))
            return f"{key}{list(own) if own else ''} is {parameters[key][own]}"

        involved = [name, *(end for end in (self.low, self.high) if isinstance(end, str))]
        raise ValueError(
            f"{owner}: {name} must be {self}, but {' and '.join(map(entry, involved))}"
        )

    def __str__(self) -> str:
        opening, closing = "[" if self.includes_low else "(", "]" if self.includes_high else ")"
        interval = f"in {opening}{self.low}, {self.high}{closing}"
        interval = f"a whole number {interval}" if self.integer else interval
        return interval if self.includes_zero else f"{interval} and not 0"


def all_hold(domains: Mapping[str, Domain], parameters: Mapping[str, Expr]) -> Expr:
    """Whether each traced parameter that has a domain lies in it."""
    holds = as_expr(True)
    for name in filter(parameters.__contains__, domains):
        holds &= domains[name]._traced_holds(parameters[name], parameters)
    return holds


real = Domain()
extended_real = Domain(includes_low=True, includes_high=True)
nonzero = Domain(includes_zero=False)
positive = Domain(0)
extended_positive = Domain(0, includes_high=True)
nonnegative = Domain(0, includes_low=True)
unit_interval = Domain(0, 1, includes_low=True, includes_high=True)
count = Domain(0, LARGEST_COUNT, includes_low=True, includes_high=True, integer=True)
