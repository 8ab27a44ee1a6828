"""Recognising Dask's collections, and standing in for them. Never imports Dask."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from probops.arrays.devices import FLOAT64, Array, DType, Placement, cast
from probops.arrays.inputs import (
    ArrayLike,
    Operand,
    as_operand,
    is_dask,
    is_masked,
    labelled,
    native,
    precision_of,
    refuse_dask,
)
from probops.arrays.selection import Selection
from probops.interop.tables import dimensions_of
from probops.shapes import ShapeError, Spec


class Deferred(Spec):
    """A Dask array as the shape checks see it, so that none of them can compute it."""

    __slots__ = ("source",)
    source: Any

    def __init__(self, source: Any) -> None:
        super().__init__([None if math.isnan(n) else n for n in source.shape], source.dtype)
        object.__setattr__(self, "source", source)

    def astype(self, dtype: DTypeLike) -> Deferred:
        return Deferred(self.source.astype(dtype))

    def taken(self, selection: Selection) -> Deferred:
        """The selected part of a parameter of scalars."""
        if not selection.batch.is_fully_defined:
            raise ShapeError(
                "cannot index a batch of unknown size; call .compute_chunk_sizes() on the "
                "parameters first"
            )
        return Deferred(selection.take(self.source, 0))


def as_lazy_operand(value: ArrayLike, name: str) -> Operand:
    """`as_operand`, where a Dask collection may stand. Its array is then a `Deferred`."""
    if type(value) is np.ndarray or not is_dask(value):
        return as_operand(value, name)
    source = dask_array(value, name)
    dtype = native(np.empty(0, source.dtype), name).dtype
    placement = Placement(precision_of(source.dtype), "cpu")
    has_mask = is_masked(source._meta)
    if has_mask and dtype.kind != "f":
        dtype = FLOAT64  # A masked entry becomes NaN.
    if has_mask or dtype != source.dtype:
        source = source.map_blocks(_clean, name, dtype, meta=np.empty((0,) * source.ndim, dtype))
    return labelled(Deferred(source), placement, dimensions_of(value))


def _clean(block: Any, name: str, dtype: DType) -> Array:
    return cast(as_operand(block, name).array, dtype)


def dask_array(value: Any, name: str) -> Any:
    """The Dask array of a collection."""
    if hasattr(type(value), "to_dask_array") and type(value).__name__ != "Scalar":
        value = value.to_dask_array()
    elif hasattr(type(value), "dims") and hasattr(type(value), "data"):
        value = value.data
    if not hasattr(type(value), "numblocks"):
        refuse_dask(value, name)
    if not isinstance(value._meta, np.ndarray | np.generic):
        raise TypeError(f"{name} must have NumPy chunks, not {type(value._meta)}; compute it first")
    return value


def source_of(array: Any) -> Any:
    """The Dask array that this stands for, or else itself."""
    return array.source if isinstance(array, Deferred) else array


def computed(*values: Any) -> tuple[Any, ...]:
    """The values, with the Dask arrays among them and in their dicts computed in one pass."""
    flat = (v for value in values for v in (value.values() if type(value) is dict else [value]))
    return sys.modules["dask"].compute(*values) if any(map(is_dask, flat)) else values
