"""Turning what users hold into arrays."""

import numbers
import sys
from collections.abc import Hashable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from probops.arrays.cuda import check_gpu
from probops.arrays.devices import FLOAT32, FLOAT64, Array, DType, Placement, cast, on_gpu
from probops.interop.dask.deferred import Deferred, dask_array, is_dask, refuse_dask, source_of
from probops.runtime.optional import loaded
from probops.shapes import ShapeError, Spec

ArrayLike: TypeAlias = Any
"""A number, a nested list, a NumPy or CuPy array, a pandas object, or anything NumPy converts."""

MAX_RANK = 32
"""The most axes that NumPy's functions for broadcasting take."""


class Operand(NamedTuple):
    """An array of native floats, integers or booleans, and what it asks of a result."""

    array: Array
    placement: Placement

    def holding(self, array: Array) -> "Operand":
        """With another array of the same axes."""
        return labelled(array, self.placement, getattr(self, "labels", None))

    def plain(self) -> ArrayLike:
        """An ordinary value that `as_operand` reads as this operand again."""
        if isinstance(self.array, Spec):
            return source_of(self.array)
        if self.placement.device is None and self.array.size:
            return self.array[()] if self.placement.precision else self.array.tolist()
        if self.placement.precision is None and self.array.size == 0:
            return self.array.astype(np.int64)
        return self.array


class Labels(NamedTuple):
    """What pandas or xarray knows of an axis."""

    values: Any
    """A pandas index, or ``None`` for a dimension without coordinates."""
    dimension: Hashable = None


class Labelled(Operand):
    """An operand that came from pandas or xarray."""

    labels: Mapping[int, Labels]
    """Of each axis that has any, counted from the end."""

    def plain(self) -> ArrayLike:
        array = super().plain()
        if not isinstance(array, np.ndarray) or len(self.labels) != array.ndim:
            return array
        indexes, dims = zip(*(self.labels[axis] for axis in sorted(self.labels)), strict=True)
        if None not in dims:
            pairs = zip(dims, indexes, strict=True)
            coords = {dim: (dim, own.to_flat_index()) for dim, own in pairs if own is not None}
            return sys.modules["xarray"].DataArray(array, coords, dims)
        if any(own is None for own in indexes):
            return array
        return getattr(sys.modules["pandas"], "Series" if array.ndim == 1 else "DataFrame")(
            array, *indexes
        )


def labelled(array: Array, placement: Placement, labels: Mapping[int, Labels] | None) -> Operand:
    if not labels:
        return Operand(array, placement)
    operand = Labelled(array, placement)
    operand.labels = labels
    return operand


def as_lazy_operand(value: ArrayLike, name: str) -> Operand:
    """`as_operand`, where a Dask collection may stand. Its array is then a `Deferred`."""
    if not is_dask(value):
        return as_operand(value, name)
    source = dask_array(value, name)
    dtype = _native(np.empty(0, source.dtype), name).dtype
    placement = Placement(_precision(source.dtype), "cpu")
    is_masked = _is_masked(source._meta)
    if is_masked and dtype.kind != "f":
        dtype = FLOAT64  # A masked entry becomes NaN.
    if is_masked or dtype != source.dtype:
        source = source.map_blocks(_clean, name, dtype, meta=np.empty((0,) * source.ndim, dtype))
    return labelled(Deferred(source), placement, _dimensions(value))


def _clean(block: Any, name: str, dtype: DType) -> Array:
    return cast(as_operand(block, name).array, dtype)


def as_operand(value: ArrayLike, name: str) -> Operand:
    """Read the argument called `name`. A clean array is not copied."""
    if type(value) is float:
        return Operand(np.array(value), Placement())
    if isinstance(value, Operand):
        return value
    if isinstance(value, Spec):
        return Operand(_native(value, name), Placement(_precision(value.dtype), None))
    if on_gpu(value):
        check_gpu(name, value.device.id)
        return Operand(_native(value, name), Placement(_precision(value.dtype), "gpu"))
    if value is None:
        raise TypeError(f"{name} must be a number or an array of numbers, not None")
    if isinstance(value, np.generic):
        return Operand(_native(np.asarray(value), name), Placement(_precision(value.dtype), None))
    if isinstance(value, int | list | tuple | range) or _is_missing(value):
        return Operand(cast(_from_python(value, name), FLOAT64), Placement())
    if type(value) is not np.ndarray:
        refuse_dask(value, name)
        packages = {base.__module__.partition(".")[0] for base in type(value).__mro__}
        if "pandas" in packages and hasattr(value, "to_numpy") and hasattr(value, "ndim"):
            return _from_pandas(value, name)
        if "polars" in packages:
            return _from_polars(value, name)
        if dimensions := _dimensions(value):
            return labelled(*as_operand(value.data, name), dimensions)

    array = np.asarray(value)
    is_array = isinstance(value, np.ndarray) or array.ndim > 0
    placement = Placement(_precision(array.dtype), "cpu" if is_array else None)
    return Operand(_native(_unmask(value, name) if _is_masked(value) else array, name), placement)


def _precision(dtype: DType) -> Any:
    return None if dtype.kind != "f" else "float32" if dtype.itemsize <= 4 else "float64"


def _native(array: Array, name: str) -> Array:
    """As float32, float64, integers or booleans, in this machine's byte order."""
    dtype = array.dtype
    if (array.ndim or 0) > MAX_RANK:
        raise ShapeError(f"{name} has {array.ndim} axes, and the most is {MAX_RANK}")
    if dtype.kind == "f":
        return cast(array, FLOAT32 if dtype.itemsize <= 4 else FLOAT64)
    if dtype.kind in "iub":
        return cast(array, dtype.newbyteorder("="))
    if dtype.kind == "O":
        entries = [_number(entry, name) for entry in array.flat]
        return np.array(entries, FLOAT64).reshape(array.shape)
    found = {"c": "complex numbers", "U": "text", "S": "text", "T": "text"}.get(dtype.kind, dtype)
    raise TypeError(f"{name} must hold real numbers, not {found}")


def _number(entry: object, name: str) -> float:
    if entry is None or _is_missing(entry):
        return np.nan
    if not isinstance(entry, numbers.Real | Decimal | np.bool_):
        found = "text" if isinstance(entry, str | bytes) else type(entry).__name__
        raise TypeError(f"{name} must hold real numbers, not {found}")
    try:
        return float(entry)
    except OverflowError:
        raise ValueError(f"{name} holds a number that is too large for float64") from None


def _is_missing(value: object) -> bool:
    if value is None or type(value) is np.ndarray:
        return False
    return value is loaded("pandas", "NA") or value is loaded("numpy.ma", "masked")


def _is_masked(value: object) -> bool:
    return isinstance(value, loaded("numpy.ma", "MaskedArray") or ())


def _unmask(value: Any, name: str) -> Any:
    """Masked entries as NaN, inside lists too, where NumPy would drop the masks.

    A list belongs to no device, so any CuPy arrays in one are fetched.
    """
    if _is_masked(value):
        mask = np.ma.getmaskarray(value)
        numeric = value.dtype.kind in "fiubO"
        return np.where(mask, np.nan, value.data) if numeric and mask.any() else value.data
    if isinstance(value, list | tuple) and not set(map(type, value)) <= {int, float}:
        return [_unmask(entry, name) for entry in value]
    refuse_dask(value, f"an entry of {name}")
    return value.get() if on_gpu(value) else value


def _from_python(value: Any, name: str) -> Array:
    try:
        array = np.asarray(_unmask(value, name))
    except RecursionError:
        raise ShapeError(f"{name} is nested too deep: the most axes is {MAX_RANK}") from None
    except ValueError as error:
        raise ShapeError(f"{name} is not rectangular: {error}") from None
    return _native(array, name)


def _from_pandas(value: Any, name: str) -> Operand:
    """The columns' own dtypes set the precision, since a gap turns integers into floats."""
    columns = list(value.dtypes) if value.ndim == 2 else [value.dtype]
    dtypes = [getattr(column, "numpy_dtype", column) for column in columns]
    precisions = {_precision(dtype) for dtype in dtypes if isinstance(dtype, np.dtype)} - {None}
    nullable = any(hasattr(column, "numpy_dtype") for column in columns)
    if nullable and all(dtype.kind in "fiub" for dtype in dtypes):
        array = value.to_numpy(dtype=FLOAT64, na_value=np.nan)
    else:
        array = _native(np.asarray(value), name)
    precision = max(precisions, default=None)
    if precision == "float32" and all(dtype.kind == "f" for dtype in dtypes):
        array = cast(array, FLOAT32)
    axes = getattr(value, "axes", ())
    labels = dict(enumerate(map(Labels, axes), -len(axes)))
    return labelled(array, Placement(precision, "cpu"), labels)


def _dimensions(value: Any) -> dict[int, Labels]:
    """Of an xarray object; anything else has none."""
    if not isinstance(
        value, (loaded("xarray", "DataArray") or (), loaded("xarray", "Variable") or ())
    ):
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
