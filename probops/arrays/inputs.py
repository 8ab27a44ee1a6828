"""Turning what users hold into arrays."""

import numbers
import sys
from collections.abc import Callable, Hashable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from probops.arrays.cuda import check_gpu
from probops.arrays.devices import FLOAT32, FLOAT64, Array, DType, Placement, cast, on_gpu
from probops.runtime.optional import loaded
from probops.shapes import ShapeError, Spec
from probops.shapes.spec import is_traced

ArrayLike: TypeAlias = Any
"""A number, a nested list, a NumPy or CuPy array, a pandas object, or anything NumPy converts."""

MAX_RANK = 32
"""The most axes that NumPy's functions for broadcasting take."""
CLEAN = Placement("float64", "cpu")
_TEXT = "text. Code categories as numbers first, as pandas does with .cat.codes or get_dummies"


class Operand(NamedTuple):
    """An array of native floats, integers or booleans, and what it asks of a result."""

    array: Array
    placement: Placement

    def holding(self, array: Array) -> "Operand":
        """With another array of the same axes."""
        return labelled(array, self.placement, getattr(self, "labels", None))


class Labels(NamedTuple):
    """What pandas or xarray knows of an axis."""

    values: Any
    """A pandas index, or ``None`` for a dimension without coordinates."""
    dimension: Hashable = None


class Labelled(Operand):
    """An operand that came from pandas or xarray."""

    labels: Mapping[int, Labels]
    """Of each axis that has any, counted from the end."""


def labelled(array: Array, placement: Placement, labels: Mapping[int, Labels] | None) -> Operand:
    if not labels:
        return Operand(array, placement)
    operand = Labelled(array, placement)
    operand.labels = labels
    return operand


READERS: dict[str, Callable[[Any, str], Operand | None]] = {}
"""By package, the reader of its containers. `probops.interop.tables` adds them."""


def is_dask(value: Any) -> bool:
    """Whether this is a Dask collection, or an xarray object that holds one."""
    return (
        hasattr(type(value), "__dask_graph__")
        and "dask" in sys.modules
        and (hasattr(value, "dask") or value.__dask_graph__() is not None)
    )


def refuse_dask(value: Any, name: str) -> None:
    if is_dask(value):
        raise TypeError(f"{name} cannot be lazy (Dask) here; call .compute() on it first")


def is_clean(array: Array) -> bool:
    """Whether a NumPy array is the usual kind, which needs no reading."""
    return array.dtype is FLOAT64 and array.ndim <= MAX_RANK


def as_operand(value: ArrayLike, name: str) -> Operand:
    """Read the argument called `name`. A clean array is not copied."""
    if type(value) is np.ndarray and is_clean(value):
        return Operand(value, CLEAN)
    if type(value) is float or (type(value) is int and abs(value) < 2**63):
        return Operand(np.array(value, FLOAT64), Placement())
    if isinstance(value, Operand):
        return value
    if isinstance(value, Spec):
        own: Any = value
        is_weak, own = (own.is_weak, own.copy()) if is_traced(own) else (False, own)
        return Operand(native(own, name), Placement(None if is_weak else precision_of(own.dtype)))
    if on_gpu(value):
        check_gpu(name, value.device.id)
        return Operand(native(value, name), Placement(precision_of(value.dtype), "gpu"))
    if value is None:
        raise TypeError(f"{name} must be a number or an array of numbers, not None")
    if isinstance(value, np.generic):
        return Operand(native(np.asarray(value), name), Placement(precision_of(value.dtype), None))
    if isinstance(value, list | tuple) and (entry := _traced_entry(value)) is not None:
        return as_operand(entry._record("stack", value), name)
    if isinstance(value, int | list | tuple | range) or _is_missing(value):
        return Operand(cast(_from_python(value, name), FLOAT64), Placement())
    if type(value) is not np.ndarray:
        refuse_dask(value, name)
        for base in type(value).__mro__:
            reader = READERS.get(base.__module__.partition(".")[0])
            if reader and (operand := reader(value, name)):
                return operand

    array = np.asarray(value)
    is_array = isinstance(value, np.ndarray) or array.ndim > 0
    placement = Placement(precision_of(array.dtype), "cpu" if is_array else None)
    return Operand(native(_unmask(value, name) if is_masked(value) else array, name), placement)


def as_written(value: ArrayLike, array: Array) -> Array:
    """The array that was read from `value`, in which Python's integers and booleans stay so."""
    if not isinstance(value, int | list | tuple | range) or isinstance(array, Spec):
        return array
    is_whole = np.array_equal(array, np.floor(array))
    try:
        return own if is_whole and (own := np.asarray(value)).dtype.kind in "ib" else array
    except TypeError:  # It holds arrays of a GPU, which NumPy may not read.
        return array


def _traced_entry(entries: Any, depth: int = 0) -> Any:
    """Any that a list holds, at whatever depth."""
    if depth < MAX_RANK and not set(map(type, entries)) <= {int, float}:
        for entry in entries:
            own = _traced_entry(entry, depth + 1) if isinstance(entry, list | tuple) else entry
            if is_traced(own):
                return own
    return None


def precision_of(dtype: DType) -> Any:
    return None if dtype.kind != "f" else "float32" if dtype.itemsize <= 4 else "float64"


def native(array: Array, name: str) -> Array:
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
    found = _TEXT if dtype.kind in "UST" else "complex numbers" if dtype.kind == "c" else dtype
    raise TypeError(f"{name} must hold real numbers, not {found}")


def _number(entry: object, name: str) -> float:
    if entry is None or _is_missing(entry):
        return np.nan
    if not isinstance(entry, numbers.Real | Decimal | np.bool_):
        found = _TEXT if isinstance(entry, str | bytes) else type(entry).__name__
        raise TypeError(f"{name} must hold real numbers, not {found}")
    try:
        return float(entry)
    except OverflowError:
        raise ValueError(f"{name} holds a number that is too large for float64") from None


def _is_missing(value: object) -> bool:
    if value is None or type(value) is np.ndarray:
        return False
    return value is loaded("pandas", "NA") or value is loaded("numpy.ma", "masked")


def is_masked(value: object) -> bool:
    return isinstance(value, loaded("numpy.ma", "MaskedArray") or ())


def _unmask(value: Any, name: str) -> Any:
    """Masked entries as NaN, inside lists too, where NumPy would drop the masks.

    A list belongs to no device, so any CuPy arrays in one are fetched.
    """
    if is_masked(value):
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
    return native(array, name)
