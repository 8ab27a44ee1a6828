"""Arithmetic on the size of one axis: an integer, a name, or ``None`` for unknown."""

import math
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

Size: TypeAlias = Any


class ShapeError(ValueError):
    """Shapes that do not fit together."""


def read_size(size: Any) -> Size:
    if (type(size) is int and size >= 0) or size is None or isinstance(size, str):
        return size
    if isinstance(size, bool) or not hasattr(size, "__index__"):
        raise TypeError(f"a size is an integer, a name or None, not {size!r}")
    if size < 0:
        raise ShapeError(f"a size cannot be negative, but is {size}")
    return operator.index(size)


def may_equal(a: Size, b: Size) -> bool:
    """A name stands for every size at once, so it matches only itself and ``None``."""
    return a is None or b is None or a == b


def size_sum(sizes: Iterable[Size]) -> Size:
    terms = [size for size in sizes if size != 0]
    if all(isinstance(size, int) for size in terms):
        return sum(terms)
    return terms[0] if len(terms) == 1 else None


def size_product(sizes: Iterable[Size]) -> Size:
    factors = [size for size in sizes if size != 1]
    if all(isinstance(size, int) for size in factors):
        return math.prod(factors)
    return 0 if 0 in factors else factors[0] if len(factors) == 1 else None


def size_less(size: Size, taken: Size) -> Size:
    if isinstance(size, int) and isinstance(taken, int):
        return size - taken
    return size if taken == 0 else None


def smaller_size(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return 0 if 0 in (a, b) else a if a == b else None
