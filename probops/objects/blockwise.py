"""Methods of Dask arrays: a call on `Spec`s checks and shapes what each block then computes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from operator import attrgetter
from typing import Any

from probops.arrays.devices import Array, Placement
from probops.arrays.inputs import Operand, as_lazy_operand
from probops.interop.dask.deferred import is_dask, source_of
from probops.interop.dask.grid import Grid, without_dask
from probops.objects.base import Parametrized
from probops.shapes import Spec


def is_lazy(*values: Any) -> bool:
    """Whether a Dask array is among these arguments, or in one that is an object."""
    for value in values:
        if isinstance(value, Parametrized):
            if value._is_lazy:
                return True
        elif is_dask(value):
            return True
    return False


class Call:
    """A method of an object, and those of its arguments that are data."""

    def __init__(self, obj: Parametrized, method: str, data: Mapping[str, Any]) -> None:
        self.obj, self.method, self.owner = obj, method, f"{type(obj).__name__}.{method}"
        self.data = {
            name: v if isinstance(v, Parametrized) else as_lazy_operand(v, f"{self.owner}: {name}")
            for name, v in data.items()
        }

    def checked(self, **options: Any) -> Any:
        """The call's result as `Spec`s."""
        data = {name: without_dask(value) for name, value in self.data.items()}
        return getattr(without_dask(self.obj), self.method)(**data, **options)

    def grid(self, **options: Any) -> Grid:
        """Weights have no event axes; other data has the object's."""
        operands: dict[str, Any] = {"self": (self.obj, 0)}
        for name, value in self.data.items():
            array = value.array if isinstance(value, Operand) else value
            rank = 0 if name == "weights" else len(self.obj._core_shape())
            operands[name] = source_of(array), rank
        for value, _ in operands.values():
            arrays = value._arrays().values() if isinstance(value, Parametrized) else [value]
            if any(type(array) is Spec for array in arrays):
                raise TypeError(f"{self.owner}: a Spec and a Dask array cannot meet")
        return Grid(self.owner, operands, **options)

    def on_block(self, **options: Any) -> partial[Any]:
        """The call, for the operands of one block."""
        placements = {
            name: value.placement if isinstance(value, Operand) else None
            for name, value in self.data.items()
        }
        return partial(_call, self.method, placements, options)


def _call(
    method: str,
    placements: Mapping[str, Placement | None],
    options: Mapping[str, Any],
    obj: Parametrized,
    *blocks: Any,
) -> Any:
    """A list that was cut into arrays must still not raise the precision."""
    data = {
        name: block if placement is None else Operand(block, placement)
        for (name, placement), block in zip(placements.items(), blocks, strict=True)
    }
    return getattr(obj, method)(**data, **options)


def lazy_map(
    obj: Parametrized, method: str, data: Mapping[str, Any], out: Any = None, **options: Any
) -> Array:
    """A method that gives a result for each member of the broadcast of the batch and any data."""
    call = Call(obj, method, data)
    if out is not None:
        raise TypeError(
            f"{call.owner}: a lazy (Dask) result cannot go to out=; call .compute() on the "
            "operands first, or use dask.array.store"
        )
    spec, grid = call.checked(**options), call.grid()
    results = grid.map(call.on_block(**options), method)
    return grid.gathered(results, spec.dtype, tail=tuple(spec.shape[len(grid.chunks) :]))


def lazy_attribute(obj: Parametrized, name: str) -> Array:
    """A parameter that is derived from those that were passed."""
    grid = Call(obj, name, {}).grid()
    return grid.gathered(grid.map(attrgetter(name), name), obj.dtype)
