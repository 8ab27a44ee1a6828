"""Recognising Dask's collections, and standing in for them. Never imports Dask."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from probops.arrays.selection import Selection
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


def is_dask(value: Any) -> bool:
    """Whether this is a Dask collection, or an xarray object that holds one."""
    return (
        "dask" in sys.modules
        and hasattr(type(value), "__dask_graph__")
        and (hasattr(value, "dask") or value.__dask_graph__() is not None)
    )


def refuse_dask(value: Any, name: str) -> None:
    if is_dask(value):
        raise TypeError(f"{name} cannot be lazy (Dask) here; call .compute() on it first")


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
