"""A shape whose rank and sizes need not be known."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn, SupportsIndex, TypeAlias, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from probops.shapes.clashes import Axis, clash
from probops.shapes.sizes import ShapeError, Size, may_equal, read_size, size_product

ShapeLike: TypeAlias = "Shape | Iterable[Size] | int | None"


class Shape:
    """A static shape: each size is an integer, ``None`` for unknown, or a name.

    A fully known shape stands in for its tuple.

    Parameters
    ----------
    dims
        The sizes, one integer for a vector, or ``None`` for an unknown rank.

    Examples
    --------
    >>> po.Shape([2, None, "n"]).rank
    3
    >>> po.Shape([2, 3]) + (4,) == (2, 3, 4)
    True
    """

    __slots__ = ("_dims",)
    _dims: tuple[Size, ...] | None

    def __init__(self, dims: ShapeLike) -> None:
        sizes: tuple[Size, ...] | None
        if type(dims) is tuple:
            sizes = tuple(map(read_size, dims))
        elif isinstance(dims, Shape):
            sizes = dims._dims
        elif dims is None:
            sizes = None
        elif isinstance(dims, str | bytes):
            raise TypeError(f"a shape is a sequence of sizes; write [{dims!r}] for one named size")
        else:
            sizes = tuple(map(read_size, dims if isinstance(dims, Iterable) else [dims]))
        object.__setattr__(self, "_dims", sizes)

    @property
    def rank(self) -> int | None:
        """The number of axes, or ``None`` if that is unknown."""
        return None if self._dims is None else len(self._dims)

    @property
    def is_fully_defined(self) -> bool:
        """Whether the rank and every size are known integers."""
        return self._dims is not None and all(isinstance(size, int) for size in self._dims)

    @property
    def size(self) -> int:
        """The number of elements. Raises `ShapeError` unless the shape is fully defined."""
        if not self.is_fully_defined:
            raise ShapeError(f"the size of shape {self} is not known")
        return math.prod(self)

    def is_compatible_with(self, other: ShapeLike) -> bool:
        """Whether one array could have both shapes. Nothing is broadcast."""
        a, b = self._dims, Shape(other)._dims
        return a is None or b is None or (len(a) == len(b) and all(map(may_equal, a, b)))

    def merge_with(self, other: ShapeLike) -> Shape:
        """What both shapes say about one array. Raises `ShapeError` unless they are compatible.

        Examples
        --------
        >>> po.Shape([2, None]).merge_with([None, "n"])
        Shape([2, 'n'])
        """
        other = Shape(other)
        if not self.is_compatible_with(other):
            raise mismatch(f"shapes {self} and {other} are not compatible", this=self, other=other)
        if self._dims is None or other._dims is None:
            return other if self._dims is None else self
        return Shape(b if a is None else a for a, b in zip(self, other, strict=True))

    def most_specific_compatible_shape(self, other: ShapeLike) -> Shape:
        """What the two shapes agree on.

        Examples
        --------
        >>> po.Shape([2, 3]).most_specific_compatible_shape([2, 4])
        Shape([2, None])
        """
        other = Shape(other)
        if self.rank is None or self.rank != other.rank:
            return Shape(None)
        return Shape(a if a == b else None for a, b in zip(self, other, strict=True))

    def concatenate(self, other: ShapeLike) -> Shape:
        """These axes, then the other's."""
        return self + Shape(other)

    def with_rank(self, rank: int) -> Shape:
        """This shape, known to have that rank."""
        self._require_rank("", rank, self.rank == rank)
        return self.merge_with([None] * rank)

    def with_rank_at_least(self, rank: int) -> Shape:
        """This shape, unless it is known to have fewer axes."""
        return self._require_rank("at least ", rank, (self.rank or 0) >= rank)

    def with_rank_at_most(self, rank: int) -> Shape:
        """This shape, unless it is known to have more axes."""
        return self._require_rank("at most ", rank, (self.rank or 0) <= rank)

    def _require_rank(self, bound: str, rank: int, holds: bool) -> Shape:
        if not isinstance(read_size(rank), int):
            raise TypeError(f"a rank is an integer, not {rank!r}")
        if self.rank is not None and not holds:
            raise ShapeError(f"shape {self} has rank {self.rank}, but must have rank {bound}{rank}")
        return self

    def bind(self, /, **sizes: Size) -> Shape:
        """With these names replaced by their sizes. Names that do not occur are ignored.

        Examples
        --------
        >>> po.Shape(["n", "k"]).bind(n=100)
        Shape([100, 'k'])
        """
        read = {name: read_size(size) for name, size in sizes.items()}
        return self if self._dims is None else Shape(read.get(size, size) for size in self)

    def squeeze(self, axis: int | tuple[int, ...] | None = None) -> Shape:
        """Without these axes, which must be of size 1 or unknown; by default all of size 1.

        By default, a size that may or may not be 1 leaves the rank unknown.
        """
        if self._dims is None or (axis is None and not self.is_fully_defined):
            return Shape(None)
        if axis is None:
            return Shape(size for size in self if size != 1)
        try:
            axes = normalize_axis_tuple(axis, len(self))
        except ValueError as error:
            raise ShapeError(f"cannot squeeze shape {self}: {error}") from None
        for position in axes:
            if not may_equal(self[position], 1):
                headline = f"cannot squeeze shape {self}: the size of the axis is not 1"
                raise clash(headline, [Axis("shape", self, position - len(self))])
        return Shape(size for position, size in enumerate(self) if position not in axes)

    def reshape(self, shape: ShapeLike) -> Shape:
        """Another shape of as many elements. One size may be -1, and is inferred.

        A name on both sides cancels. What no integer or single name can state is ``None``.

        Examples
        --------
        >>> po.Shape(["n", 2, 6]).reshape(["n", -1, 4]), po.Shape(["n", 4]).reshape([-1, 4])
        (Shape(['n', 3, 4]), Shape(['n', 4]))
        """
        if shape is None or isinstance(shape, Shape | str | bytes):
            target = Shape(shape)
            return target if target.rank is None else self.reshape(list(target))
        sizes = list(shape) if isinstance(shape, Iterable) else [shape]
        stated = Shape(size for size in sizes if size != -1)
        owner = f"cannot reshape {self} to {tuple(sizes)}"
        if len(sizes) - len(stated) > 1:
            raise ShapeError(f"{owner}: only one size can be inferred")
        is_inferred = len(stated) < len(sizes)
        if is_inferred and 0 in stated:
            raise ShapeError(f"{owner}: beside a size of 0, any size would do")
        missing = _quotient(self if self.rank is not None else Shape([None]), stated, is_inferred)
        if missing is ...:
            raise ShapeError(f"{owner}: they differ in their number of elements")
        return Shape(missing if size == -1 else size for size in sizes)

    def _axes(self) -> tuple[Any, ...]:
        if self._dims is None:
            raise ShapeError("a shape of unknown rank has no list of axes")
        return self._dims

    def __len__(self) -> int:
        return len(self._axes())

    def __bool__(self) -> bool:
        return self._dims != ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._axes())

    @overload
    def __getitem__(self, index: SupportsIndex) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Shape: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if isinstance(index, slice):
            return Shape(None if self._dims is None else self._dims[index])
        return None if self._dims is None else self._dims[index]

    def __add__(self, other: Shape | Iterable[Size]) -> Shape:
        if not isinstance(other, Shape | tuple | list):
            return NotImplemented
        tail = Shape(other)._dims
        return Shape(None if self._dims is None or tail is None else self._dims + tail)

    def __radd__(self, other: Iterable[Size]) -> Shape:
        return Shape(other) + self if isinstance(other, tuple | list) else NotImplemented

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Shape):
            return self._dims == other._dims
        return self._dims == other if isinstance(other, tuple) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._dims)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Shape is immutable")

    def __reduce__(self) -> tuple[Any, ...]:
        return Shape, (self._dims,)

    def __str__(self) -> str:
        return "<unknown rank>" if self._dims is None else str(self._dims)

    def __repr__(self) -> str:
        return f"Shape({None if self._dims is None else list(self._dims)})"


def shape_of(value: Any) -> Shape:
    """Of an array on either device, a `Spec`, a list or a number."""
    return Shape(value.shape if hasattr(value, "shape") else np.shape(value))


def read_shape(value: ShapeLike, name: str, *, may_be_partial: bool = False) -> Shape:
    """The argument called `name` as a shape."""
    try:
        shape = Shape(value)
    except (TypeError, ShapeError) as error:
        raise type(error)(f"{name}: {error}") from None
    if not (may_be_partial or shape.is_fully_defined):
        raise ShapeError(f"{name} must be fully known, but is {shape}")
    return shape


def mismatch(headline: str, **shapes: Shape) -> ShapeError:
    """The error for two shapes of known rank that should be equal, marking the last difference."""
    a, b = shapes.values()
    shared = min(len(a), len(b))
    differences = [i for i in range(-shared, 0) if a[i] != b[i]]
    sure = [i for i in differences if not may_equal(a[i], b[i])]
    axis = (sure or ([-1 - shared] if len(a) != len(b) else differences))[-1]
    return clash(headline, [Axis(name, shape, axis) for name, shape in shapes.items()])


def _quotient(top: Shape, bottom: Shape, is_inferred: bool) -> Any:
    """The elements of one shape over the other's; ``...`` if that is not whole, or must be 1."""
    above, below = (math.prod(s for s in shape if isinstance(s, int)) for shape in (top, bottom))
    # The names and unknown sizes that do not cancel: `free` in the top, `spare` in the bottom.
    free, spare = [size for size in top if not isinstance(size, int)], []
    for size in bottom:
        if isinstance(size, str) and size in free:
            free.remove(size)
        elif not isinstance(size, int):
            spare.append(size)
    if above == 0:
        return 0 if is_inferred or below == 0 or None in spare else ...
    if None in free or None in spare:
        is_short = not free and (below == 0 or above % below)
        return ... if is_short or (not spare and not is_inferred and below % above) else None
    if spare or below == 0 or above % below or not (is_inferred or (above == below and not free)):
        return ...
    return size_product([above // below, *free])
