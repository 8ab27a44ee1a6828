"""The forms in which an object keeps its arrays."""

import numpy as np

from probops.arrays.devices import FLOAT64, Array, DType, cast, on_gpu
from probops.arrays.passes import copied
from probops.shapes import Spec


def compact_copy(array: Array) -> Array:
    """A copy in which the axes of a broadcast view stay unstored."""
    if on_gpu(array) or 0 not in array.strides or array.size == 0:
        return copied(array)
    stored = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
    return np.broadcast_to(stored.copy(), array.shape)


def as_counts(array: Array) -> Array:
    """Integers keep their value beside float32; what is not whole stays as it is."""
    if array.dtype != FLOAT64 or isinstance(array, Spec):
        return array
    with np.errstate(all="ignore"):
        whole = array.astype(np.int64)
    return whole if (whole == array).all() else array


def narrowed_if_exact(array: Array, dtype: DType) -> Array:
    """Floats in that dtype, unless it would round one."""
    if isinstance(array, Spec) or array.dtype.kind != "f":
        return array
    narrow = cast(array, dtype)
    return narrow if narrow is array or (narrow == array).all() else array


def frozen(array: Array) -> Array:
    """A read-only view. CuPy has none."""
    if not isinstance(array, np.ndarray):
        return array
    view = array.view()
    view.setflags(False)  # type: ignore[call-arg]  # By keyword it takes twice as long.
    return view
