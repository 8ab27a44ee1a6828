"""The pandas labels of `Distribution.fit`'s arguments, for the families that `vectors` fits."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from probops.arrays.inputs import as_operand
from probops.interop.labels import Entry, Tail, agreed, plain
from probops.objects.base import Parametrized


def check_vector_labels(
    cls: Any, rank: int, x: Any, fixed: Mapping[str, Any], weights: Any, axis: int
) -> None:
    """Arguments that are wrong in other ways are left to the fit."""
    if isinstance(x, Parametrized) or not hasattr(axis, "__index__"):
        return
    owner = f"{cls.__name__}.fit"
    data = as_operand(x, f"{owner}: x")
    ndim = data.array.ndim or 0
    if not -ndim <= axis < ndim or (axis := axis % ndim) >= ndim - rank:
        return
    leading: Tail = [(a,) for a in range(rank + 1 - ndim, 0)]
    leading.insert(axis, ("observation",))
    entries = [Entry.of("x", data, leading + plain(rank))]
    if weights is not None:
        own = as_operand(weights, f"{owner}: weights")
        is_along = own.array.shape == (data.array.shape[axis],)
        entries.append(Entry.of("weights", own, [leading[axis]] if is_along else leading))
    for key, value in fixed.items():
        name, rank = f"fixed[{key!r}]", cls._params[key].rank if key in cls._params else 0
        tail = cls._axes_of({}, key, rank)
        if isinstance(value, Parametrized):
            entries.append(Entry.of_object(f"{name}.", value, tail))
        elif hasattr(value, "axes") or hasattr(value, "dims"):
            entries.append(Entry.of(name, as_operand(value, f"{owner}: {name}"), tail))
    agreed(owner, entries)
