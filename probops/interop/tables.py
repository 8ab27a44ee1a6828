"""Reading pandas, Polars and xarray objects. None of the three is ever imported."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from probops.arrays.devices import FLOAT32, FLOAT64, Array, Placement, cast
from probops.arrays.inputs import (
    READERS,
    Labels,
    Operand,
    as_operand,
    labelled,
    native,
    precision_of,
)
from probops.runtime.optional import loaded


def _from_pandas(value: Any, name: str) -> Operand | None:
    """The columns' own dtypes set the precision, since a gap turns integers into floats."""
    if not (hasattr(value, "to_numpy") and hasattr(value, "ndim")):
        return None
    columns = list(value.dtypes) if value.ndim == 2 else [value.dtype]
    dtypes = [getattr(column, "numpy_dtype", column) for column in columns]
    precisions = {precision_of(dtype) for dtype in dtypes if isinstance(dtype, np.dtype)} - {None}
    nullable = any(hasattr(column, "numpy_dtype") for column in columns)
    if nullable and all(dtype.kind in "fiub" for dtype in dtypes):
        array = value.to_numpy(dtype=FLOAT64, na_value=np.nan)
    else:
        array = native(np.asarray(value), name)
    precision = max(precisions, default=None)
    if precision == "float32" and all(dtype.kind == "f" for dtype in dtypes):
        array = cast(array, FLOAT32)
    axes = getattr(value, "axes", ())
    labels = dict(enumerate(map(Labels, axes), -len(axes)))
    return labelled(array, Placement(precision, "cpu"), labels)


def dimensions_of(value: Any) -> dict[int, Labels]:
    """Of an xarray object; anything else has none."""
    kinds = loaded("xarray", "DataArray") or (), loaded("xarray", "Variable") or ()
    if not isinstance(value, kinds):
        return {}
    indexes = getattr(value, "indexes", {})
    return {a: Labels(indexes.get(dim), dim) for a, dim in enumerate(value.dims, -value.ndim)}


def _from_polars(value: Any, name: str) -> Operand:
    """As for pandas. Polars itself would make float32 of short integers that have a gap."""
    polars = sys.modules["polars"]
    if not isinstance(value, polars.Series | polars.DataFrame):
        raise TypeError(f"{name} must hold values, not be a {type(value).__name__}; collect it")
    dtypes = value.dtypes if isinstance(value, polars.DataFrame) else [value.dtype]
    if any(dtype.is_nested() for dtype in dtypes):
        return as_operand(value.to_numpy(), name)
    for dtype in dtypes:
        if not (dtype.is_numeric() or dtype in (polars.Boolean, polars.Null)):
            found = "text" if dtype == polars.String else dtype
            raise TypeError(f"{name} must hold real numbers, not {found}")
    floats = [dtype for dtype in dtypes if dtype.is_float()]
    precision: Any = "float64" if polars.Float64 in floats else "float32" if floats else None
    is_narrow = precision == "float32" and len(floats) == len(dtypes)
    array = value.cast(polars.Float32 if is_narrow else polars.Float64).to_numpy()
    return Operand(array, Placement(precision, "cpu"))


def _from_xarray(value: Any, name: str) -> Operand | None:
    dimensions = dimensions_of(value)
    return labelled(*as_operand(value.data, name), dimensions) if dimensions else None


def with_labels(array: Array, labels: Mapping[int, Labels]) -> Any:
    """As the kind of object that has these labels, if they cover every axis."""
    if not isinstance(array, np.ndarray) or len(labels) != array.ndim:
        return array
    indexes, dims = zip(*(labels[axis] for axis in sorted(labels)), strict=True)
    if None not in dims:
        pairs = zip(dims, indexes, strict=True)
        coords = {dim: (dim, own.to_flat_index()) for dim, own in pairs if own is not None}
        return sys.modules["xarray"].DataArray(array, coords, dims)
    if any(own is None for own in indexes):
        return array
    pandas = sys.modules["pandas"]
    return (pandas.Series if array.ndim == 1 else pandas.DataFrame)(array, *indexes)


READERS.update(pandas=_from_pandas, polars=_from_polars, xarray=_from_xarray)
