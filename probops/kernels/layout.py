"""How an array's elements line up with the elements of a broadcast result."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple, TypeAlias

from probops.arrays.devices import Array, DType

Sizes: TypeAlias = tuple[int, ...]
Arrays: TypeAlias = tuple[Array, ...]
Layouts: TypeAlias = tuple[tuple[Sizes, Sizes, DType], ...]

_FIELDS = attrgetter("shape", "strides", "dtype")


class Layout(NamedTuple):
    """All that a launch needs to know of an array, besides its address."""

    shape: Sizes
    strides: Sizes
    dtype: DType

    @classmethod
    def packed(cls, shape: Sizes, dtype: DType) -> "Layout":
        strides = [dtype.itemsize]
        for size in reversed(shape):
            strides.insert(0, strides[0] * size)
        return cls(shape, tuple(strides[1:]), dtype)

    def strides_in(self, shape: Sizes) -> Sizes:
        """Its strides in bytes once it is broadcast to `shape`."""
        own = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return (0,) * (len(shape) - len(self.shape)) + tuple(own)


def layouts_of(arrays: Sequence[Array]) -> Layouts:
    """Each array's `Layout` as a plain tuple, which makes a key in a quarter of the time."""
    return tuple(map(_FIELDS, arrays))


def coalesce(shape: Sizes, strides: Sequence[Sizes]) -> list[tuple[int, Sizes]]:
    """The fewest axes that visit the same elements in C order, the innermost first.

    Each is its size and every operand's stride along it.
    """
    axes: list[tuple[int, Sizes]] = []
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1:
            continue
        steps = tuple(own[axis] for own in strides)
        if axes and steps == tuple(axes[-1][0] * step for step in axes[-1][1]):
            axes[-1] = axes[-1][0] * shape[axis], axes[-1][1]
        else:
            axes.append((shape[axis], steps))
    return axes


class Sum(NamedTuple):
    """Where a result goes: it is added up along the axes on which `shape` has size 1."""

    shape: Sizes
    dtype: DType
    """float64, unless nothing is added up."""


def summed_shape(shape: Sizes, axes: Sizes) -> Sizes:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
