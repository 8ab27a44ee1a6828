"""A public method over Dask arrays: each block makes the call that was checked on placeholders."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from operator import attrgetter
from typing import Any

from probops.arrays.devices import Array, Placement
from probops.arrays.inputs import Operand
from probops.interop.dask.deferred import source_of
from probops.interop.dask.grid import Grid, is_object
from probops.shapes import Spec


def grid_of(call: Any) -> Grid:
    """The blocks of a `Call`. Weights have no event axes; other data has the object's."""
    operands: dict[str, Any] = {"self": (call.obj, 0)}
    for name, value in call.operands.items():
        rank = 0 if name == "weights" else len(call.obj._core_shape())
        operands[name] = value if is_object(value) else source_of(value.array), rank
    for value, _ in operands.values():
        if Spec in map(type, value._arrays().values() if is_object(value) else [value]):
            raise TypeError(f"{call.owner}: a Spec and a Dask array cannot meet")
    return Grid(call.owner, operands)


def on_block(call: Any, **options: Any) -> partial[Any]:
    """The call, for the operands of one block."""
    placements = {k: None if is_object(v) else v.placement for k, v in call.operands.items()}
    return partial(_call, call.method, placements, {**call.options, **options})


def _call(
    method: str,
    placements: Mapping[str, Placement | None],
    options: Mapping[str, Any],
    obj: Any,
    *blocks: Any,
) -> Any:
    """A list that was cut into arrays must still not raise the precision."""
    data = {
        name: block if placement is None else Operand(block, placement)
        for (name, placement), block in zip(placements.items(), blocks, strict=True)
    }
    return getattr(obj, method)(**data, **options)


def lazy_map(call: Any, spec: Spec) -> Array:
    """A method that gives a result for each member of the broadcast of the batch and any data."""
    grid = grid_of(call)
    results = grid.map(on_block(call), call.method)
    return grid.gathered(results, spec.dtype, tail=tuple(spec.shape[len(grid.chunks) :]))


def lazy_attribute(call: Any, spec: Spec) -> Array:
    """A parameter that is derived from those that were passed."""
    grid = grid_of(call)
    return grid.gathered(grid.map(attrgetter(call.method), call.method), spec.dtype)
