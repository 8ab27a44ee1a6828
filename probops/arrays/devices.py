"""Where an array lives and how precise it is."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from probops.arrays.cuda import other_precision
from probops.runtime.optional import loaded
from probops.shapes import Spec
from probops.shapes.spec import is_traced

Array: TypeAlias = Any
"""A NumPy or CuPy array; where a public method takes or returns one, also a `Spec`."""

Device: TypeAlias = Literal["cpu", "gpu"]
DType: TypeAlias = np.dtype[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


class _NumPy:
    """NumPy, whose `asarray` here lets a traced array through, as its other functions do."""

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, getattr(np, name))

    @staticmethod
    def asarray(value: Any, dtype: DTypeLike | None = None) -> Array:
        if isinstance(value, Spec):
            return value if dtype is None else value.astype(dtype)
        return np.asarray(value, dtype)


_NUMPY = _NumPy()


class Placement(NamedTuple):
    """The precision and device that a value insists on; ``None`` takes on whatever it meets."""

    precision: Literal["float32", "float64"] | None = None
    device: Device | None = None

    @classmethod
    def requested(cls, device: Device | None, dtype: DTypeLike | None) -> Placement:
        """Check a user's choice of device and dtype."""
        if device not in (None, "cpu", "gpu"):
            raise ValueError(f"device must be 'cpu' or 'gpu', not {device!r}")
        if dtype is None:
            return cls(None, device)
        if np.dtype(dtype) not in (FLOAT32, FLOAT64):
            raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
        return cls("float32" if np.dtype(dtype) == FLOAT32 else "float64", device)

    @property
    def dtype(self) -> DType:
        return FLOAT32 if self.precision == "float32" else FLOAT64

    @property
    def xp(self) -> Any:
        """The array module: NumPy or CuPy."""
        return cupy_module() if self.device == "gpu" else _NUMPY


def join(owner: str, placements: Mapping[str, Placement]) -> Placement:
    """The placement of a result that is computed from all of these."""
    devices = {placement.device: name for name, placement in placements.items()}
    if "cpu" in devices and "gpu" in devices:
        raise TypeError(
            f"{owner}: {devices['cpu']} is on the CPU (NumPy) but {devices['gpu']} is on the GPU "
            "(CuPy). Move an object with .to('cpu') or .to('gpu'), an array with cupy.asarray "
            "or .get()."
        )
    precisions = {placement.precision for placement in placements.values()}
    return Placement(
        "float64" if "float64" in precisions else "float32" if "float32" in precisions else None,
        "gpu" if "gpu" in devices else "cpu" if "cpu" in devices else None,
    )


def cupy_module() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            "the GPU needs CuPy: install the extra probops[cuda12] or probops[cuda13]"
        ) from error
    return cupy


def on_gpu(value: object) -> bool:
    """Whether this is a CuPy array. Never imports CuPy."""
    return type(value) is not np.ndarray and isinstance(value, loaded("cupy", "ndarray") or ())


def namespace(array: Array) -> Any:
    return cupy_module() if on_gpu(array) else _NUMPY


def move(array: Array, device: Device | None) -> Array:
    """The array on that device; ``None`` leaves it where it is."""
    if device == "gpu" and not isinstance(array, Spec):
        return cupy_module().asarray(array)
    return array.get() if device == "cpu" and on_gpu(array) else array


def on_host(array: Array, dtype: DTypeLike | None = None) -> Array:
    """As a NumPy array, copied only if need be. A Dask array is computed."""
    return np.asarray(move(array, "cpu"), dtype)


def cast(array: Array, dtype: DType) -> Array:
    """The array in that dtype, copied only if need be. What is too large becomes infinite."""
    if array.dtype == dtype:
        return array
    if on_gpu(array) and array.dtype in (FLOAT32, FLOAT64) and dtype in (FLOAT32, FLOAT64):
        return other_precision(array)
    with np.errstate(all="ignore"):
        return array.astype(dtype)


def full(array: Array, shape: tuple[int, ...], dtype: DType, is_new: bool = False) -> Array:
    """A new array of that shape and dtype, which is this one if it `is_new` and has them."""
    converted = cast(array, dtype)
    if converted.shape == shape and (is_new or converted is not array):
        return converted
    return namespace(array).broadcast_to(converted, shape).copy()


def as_result(array: Array) -> Array:
    """On the CPU, a 0-d result is a NumPy scalar."""
    return array[()] if array.ndim == 0 and isinstance(array, np.ndarray) else array


def first_index(mask: Array) -> tuple[int, ...] | None:
    """Where the first true entry is, if there is one. Synchronises a GPU."""
    if not mask.any():
        return None
    return tuple(map(int, np.unravel_index(int(mask.argmax()), mask.shape)))


def anywhere(mask: Array) -> Any:
    """Whether an entry is true: Python's own truth value, unless the mask is traced."""
    return mask.any() if is_traced(mask) else bool(mask.any())


def may_hold(mask: Array) -> bool:
    """Whether an entry is true, or is traced and so may be."""
    return anywhere(mask) is not False


def quiet(function: Function) -> Function:
    """A decorator for array code in which overflow and NaN are results, not warnings."""
    return np.errstate(all="ignore")(function)
