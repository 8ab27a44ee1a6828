"""A shape whose rank and sizes need not be known."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn, SupportsIndex, TypeAlias, overload

Size: TypeAlias = int | str | None
ShapeLike: TypeAlias = "Shape | Iterable[Size] | int | None"


class ShapeError(ValueError):
    """Shapes that do not fit together."""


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
        if isinstance(dims, Shape):
            sizes = dims._dims
        elif dims is None:
            sizes = None
        elif isinstance(dims, str | bytes):
            raise TypeError(f"a shape is a sequence of sizes; write [{dims!r}] for one named size")
        else:
            sizes = tuple(map(_size, dims)) if isinstance(dims, Iterable) else (_size(dims),)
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


def known_shape(value: ShapeLike, name: str) -> tuple[int, ...]:
    """The argument called `name` as a tuple of integers."""
    try:
        shape = Shape(value)
    except (TypeError, ShapeError) as error:
        raise type(error)(f"{name}: {error}") from None
    if not shape.is_fully_defined:
        raise ShapeError(f"{name} must be fully known, but is {shape}")
    return tuple(shape)


def _size(size: Any) -> Size:
    if size is None or isinstance(size, str):
        return size
    if isinstance(size, bool) or not hasattr(size, "__index__"):
        raise TypeError(f"a size is an integer, a name or None, not {size!r}")
    if size < 0:
        raise ShapeError(f"a size cannot be negative, but is {size}")
    return operator.index(size)
