"""Observations that are known only to lie between two bounds."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from probops.arrays.devices import FLOAT64, Array, first_index, join, move, namespace
from probops.arrays.inputs import ArrayLike, labelled
from probops.distributions.composite.censored.distribution import Censored
from probops.interop.dask.deferred import as_lazy_operand
from probops.interop.dask.grid import elementwise
from probops.interop.labels import Entry, agreed
from probops.objects.calls import Call, Observations
from probops.objects.parameters import Param
from probops.objects.signatures import holds_traced, hosted
from probops.shapes import Shape, broadcast_named
from probops.shapes.spec import is_traced

_METHODS = "log_prob", "prob", "log_likelihood", "value_and_grad"
_MISUSE = (
    f"CensoredData is no array of values. It goes in {', '.join(_METHODS)} and the fits of a "
    "distribution of scalars."
)


class CensoredData(Observations):
    """Exact, left-, right- and interval-censored observations in one array.

    It goes wherever a distribution of scalars takes data: `log_prob`, `prob`, `log_likelihood`,
    `value_and_grad` and the fits. It is indexed as an array.

    Parameters
    ----------
    low, high
        Broadcast together. Equal bounds are an exact value; others mean ``low < X <= high``, and
        may be infinite. NaN in either is a missing observation.
    validate
        ``False`` neither checks nor copies the bounds.

    Examples
    --------
    >>> po.Exponential(1).log_prob(po.CensoredData([2, 700, 700], [2, np.inf, 701])).round(3)
    array([  -2.   , -700.   , -700.459])
    """

    low = Param(is_count=True)
    high = Param(is_count=True)
    _takes_dask = True

    def __init__(self, low: ArrayLike, high: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(low=low, high=high, validate=validate)
        self._set(_batch_shape=self._joint_batch())
        if self._checks():
            low, high = self._placement.xp.broadcast_arrays(self.low, self.high)
            if (index := first_index(low > high)) is not None:
                place = f" at index {index}" if index else ""
                raise ValueError(
                    f"CensoredData: low must be at most high, but{place} they are {low[index]} "
                    f"and {high[index]}"
                )

    @classmethod
    def right_censored(cls, x: ArrayLike, censored: ArrayLike) -> CensoredData:
        """Exact values of `x`, except where `censored` is true and only ``X > x`` is known.

        Examples
        --------
        >>> po.CensoredData.right_censored([3, 5], [False, True]).high
        array([ 3., inf])
        """
        owner = "CensoredData.right_censored"
        given = {"x": x, "censored": censored}
        read = {name: as_lazy_operand(value, f"{owner}: {name}") for name, value in given.items()}
        if any(map(holds_traced, read.values())):
            read = {name: hosted(operand) for name, operand in read.items()}
        broadcast_named(owner, {name: o.array.shape for name, o in read.items()})
        device = join(owner, {name: o.placement for name, o in read.items()}).device
        placement = read["x"].placement._replace(device=device)
        marks = agreed(owner, [Entry.of(name, operand, []) for name, operand in read.items()])
        values, flags = (move(operand.array, device) for operand in read.values())
        dtype = values.dtype if values.dtype.kind == "f" else FLOAT64
        high = elementwise(partial(_upper_bounds, owner), values, flags, dtype=dtype)
        return cls(
            labelled(values, placement, getattr(read["x"], "labels", None)),
            labelled(high, placement, {axis: mark.labels for axis, mark in marks.items()}),
        )

    @property
    def shape(self) -> Shape:
        """That of the array of observations."""
        return self._batch_shape

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("CensoredData of one observation has no length")
        return self.shape[:1].size

    def __bool__(self) -> bool:
        return True

    def __array__(self, *args: Any, **options: Any) -> Array:
        raise TypeError(_MISUSE)

    def _check_call(self, call: Call[Any], name: str) -> None:
        options = call.options or {}
        if name != "x" or call.method not in _METHODS:
            raise TypeError(_MISUSE)
        if call.obj.event_shape:
            raise TypeError(f"{call.owner}: CensoredData needs a distribution of scalars")
        if "x" in options.get("wrt", ()) or options.get("of", "log_prob") != "log_prob":
            raise ValueError("with CensoredData, value_and_grad is of log_prob, and not by x")

    def _answer(self, call: Call[Any]) -> Any:
        """The same method of a `Censored`, at the lower bounds."""
        arguments = {**call.operands, **(call.options or {}), "x": self._given["low"]}
        censored = Censored(call.obj, self._given["high"])
        if (keys := arguments.get("wrt")) is None:
            return getattr(censored, call.method)(**arguments)
        arguments["wrt"] = [f"distribution.{key}" for key in keys]
        value, gradients = censored.value_and_grad(**arguments)
        return value, dict(zip(keys, gradients.values(), strict=True))

    def _shapes(self) -> dict[str, Any]:
        return {"shape": self.shape}


def _upper_bounds(owner: str, values: Array, flags: Array) -> Array:
    xp, is_odd = namespace(values), (flags != 0) & (flags != 1)
    if is_traced(flags):
        return xp.where(is_odd, math.nan, xp.where(flags == 1, math.inf, values))
    if (index := first_index(is_odd)) is not None:
        raise ValueError(f"{owner}: censored must be true or false, but holds {flags[index]}")
    return xp.asarray(xp.where(flags == 1, math.inf, values))
