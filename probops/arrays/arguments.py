"""Reading the arguments that are not values: indices, sizes, shapes and choices."""

import math
from typing import Any

import numpy as np

from probops.arrays.devices import Array, on_host
from probops.arrays.inputs import MAX_RANK, ArrayLike, refuse_dask
from probops.shapes import Shape, ShapeError, Size, Spec


def read_indices(owner: str, indices: ArrayLike, size: Size) -> Array:
    """Distinct positions along an axis of that size, from a vector of integers or a mask."""
    refuse_dask(indices, f"{owner}: indices")
    array: Array = indices if isinstance(indices, Spec) else on_host(indices)
    if array.shape != (0,) and array.dtype.kind not in "iub":
        raise TypeError(f"{owner}: indices must be integers or a mask, not {array.dtype}")
    if not Shape([size if array.dtype == bool else None]).is_compatible_with(array.shape):
        raise ShapeError(
            f"{owner}: indices of shape {array.shape} do not fit vectors of size {size}"
        )
    if isinstance(array, Spec):
        return Spec([None if array.dtype == bool else array.shape[0]], np.intp)
    if array.dtype == bool:
        return np.flatnonzero(array)
    size = size if isinstance(size, int) else np.iinfo(np.intp).max
    if (is_outside := (array < -size) | (array >= size)).any():
        raise IndexError(f"{owner}: indices holds {array[is_outside][0]}, outside a size of {size}")
    positions = array.astype(np.intp) % max(size, 1)
    distinct, counts = np.unique(positions, return_counts=True)
    if (repeated := distinct[counts > 1]).size:
        raise ValueError(f"{owner}: indices holds {repeated[0]} more than once")
    return positions


def as_size(value: Any, name: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < 0:
        raise ValueError(f"{name} cannot be negative, but is {value}")
    return int(value)


def check_room(shape: Shape, name: str) -> None:
    """Refuse a result that no array could hold, however much memory there is."""
    if (shape.rank or 0) > MAX_RANK:
        raise ShapeError(f"{name} gives {shape.rank} axes, and the most is {MAX_RANK}")
    if shape.is_fully_defined and math.prod(size or 1 for size in map(int, shape)) >= 2**60:
        raise ShapeError(f"{name} gives the shape {shape}, but an array has under 2**60 elements")


def size_as_value(size: Size, dtype: Any) -> Array:
    """A size as a number to compute with, or a placeholder if it is not known."""
    return size if isinstance(size, int) else Spec((), dtype)
