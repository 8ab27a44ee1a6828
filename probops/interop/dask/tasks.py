"""What Dask's workers run for a `Grid`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array, DType, cast, quiet
from probops.arrays.inputs import Operand, as_operand
from probops.runtime.settings import in_task
from probops.shapes import ShapeError


class Slot(NamedTuple):
    """What one argument of a task is."""

    name: str
    key: str
    """Of the parameter that it is, in the object called `name`."""
    is_object: bool
    loose: tuple[tuple[int, int], ...]
    """Its axes of unknown size, each with the axis of the grid that it runs along."""


@quiet
def run_block(
    owner: str,
    function: Callable[..., Any],
    names: Sequence[str],
    slots: Sequence[Slot],
    *blocks: Any,
) -> _Result:
    """``function(*operands)``, once each object has the blocks of its Dask parameters back."""
    values: dict[str, Any] = {}
    changes: dict[str, dict[str, Operand]] = {}
    sizes: dict[int, tuple[str, int]] = {}
    for (name, key, is_object, loose), block in zip(slots, blocks, strict=True):
        for own, axis in loose:
            other, size = sizes.setdefault(axis, (key or name, block.shape[own]))
            if size != block.shape[own]:
                raise ShapeError(
                    f"{owner}: a chunk of {other} has {size} entries, but that of {key or name} "
                    f"{block.shape[own]}; call .compute_chunk_sizes() on both"
                )
        if is_object:
            values[name] = block.item() if isinstance(block, np.ndarray) else block
        elif key:
            placement = values[name]._given_operands()[key].placement
            changes.setdefault(name, {})[key] = Operand(as_operand(block, key).array, placement)
        else:
            values[name] = np.asarray(block)
    token = in_task.set(True)
    try:
        values |= {name: values[name].replace(own) for name, own in changes.items()}
        return _Result(function(*(values[name] for name in names)))
    except ValueError as error:
        error.add_note("This is in one Dask chunk, and an index counts from the chunk's start.")
        raise
    finally:
        in_task.reset(token)


class _Result:
    """Hides a task's arrays from Dask's handling of tuples, but not from its count of memory."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __sizeof__(self) -> int:
        arrays = self.value if isinstance(self.value, list | tuple) else [self.value]
        return sum(np.asarray(array).nbytes for array in arrays)


def unpack(part: Any, rank: int, dtype: DType, result: _Result) -> Array:
    """A task's array, or that item of its several, with so many axes."""
    array = np.asarray(result.value if part is None else result.value[part])
    return cast(array.reshape((1,) * (rank - array.ndim) + array.shape), dtype)


@quiet
def quiet_sum(array: Array, axis: Any, keepdims: bool) -> Array:
    return np.sum(array, axis=axis, keepdims=keepdims)
