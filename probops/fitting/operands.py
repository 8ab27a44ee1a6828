"""Reading the data of any fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from probops.arrays.devices import Array
from probops.arrays.inputs import Labelled, Operand, labelled
from probops.distributions.composite.censored.data import CensoredData
from probops.fitting.checks import refuse_where
from probops.interop.dask.deferred import as_lazy_operand, source_of
from probops.interop.dask.grid import with_known_sizes
from probops.interop.labels import Entry, agreed
from probops.shapes import Spec


def read_operands(
    owner: str, x: Any, weights: Any, others: Mapping[str, Any]
) -> dict[str, Operand]:
    """``"x"``, ``"high"`` and ``"weights"`` where there are such, and then the others."""
    if type(x).__name__ == "CensoredData" and not isinstance(x, CensoredData):
        raise TypeError(f"{owner}: write SciPy's censored data as po.CensoredData(low, high)")
    given = {"x": x, "weights": weights}
    if isinstance(x, CensoredData):
        given = {"x": x._given["low"], "high": x._given["high"], "weights": weights}
    operands = {
        name: with_known_sizes(as_lazy_operand(value, f"{owner}: {name}"))
        for name, value in {**given, **others}.items()
        if value is not None or name not in given
    }
    if any(type(operand.array) is Spec for operand in operands.values()):
        raise TypeError(f"{owner} needs values, not a Spec")
    if isinstance(x, CensoredData) and x._is_lazy and x._validate:
        low, high = (source_of(operands[name].array) for name in ("x", "high"))
        refuse_where("CensoredData", "low", low, low > high, "but low must be at most high")
    return operands


def read_array(value: Any, name: str) -> Array:
    """A Dask array stays lazy, but its sizes become known."""
    return source_of(with_known_sizes(as_lazy_operand(value, name)).array)


def member_data(
    x: Any, weights: Any, rank: int, axis: int, index: Sequence[int]
) -> tuple[Any, Any]:
    """The data and weights of one member of a batch of fits, whose events have that rank."""
    arrays = {k: source_of(o.array) for k, o in read_operands("fit", x, weights, {}).items()}
    shape = np.broadcast_shapes(*(a.shape for name, a in arrays.items() if name != "weights"))
    places: list[Any] = [*index[:axis], slice(None), *index[axis:]]

    def own(name: str, array: Array) -> Array:
        if name == "weights" and array.shape == (shape[axis],):
            return array
        whole = len(shape) - rank * (name == "weights")
        array = array.reshape((1,) * (whole - array.ndim) + array.shape)
        return array[tuple(0 if n == 1 else i for i, n in zip(places, array.shape, strict=False))]

    arrays = {name: own(name, array) for name, array in arrays.items()}
    return observed(arrays), arrays.get("weights")


def observed(arrays: Mapping[str, Array]) -> Any:
    if "high" in arrays:
        return CensoredData(arrays["x"], arrays["high"], validate=False)
    return arrays["x"]


def same_rows(owner: str, given: Mapping[str, Any]) -> None:
    """Raise if arrays whose first axes are as long disagree about the labels along them."""
    entries = []
    for name, value in given.items():
        own = value if isinstance(value, Operand) else as_lazy_operand(value, name)
        labels = own.labels if isinstance(own, Labelled) else {}
        if (first := -(own.array.ndim or 0)) in labels:
            rows = labelled(Spec(own.array.shape[:1]), own.placement, {-1: labels[first]})
            entries.append(Entry.of(name, rows, []))
    agreed(owner, entries)
