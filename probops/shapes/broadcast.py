"""Broadcasting of static shapes, and the error that shows where it fails."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from probops.shapes.shape import Shape, ShapeError, ShapeLike, Size


def broadcast_static_shape(*shapes: ShapeLike) -> Shape:
    """The shape that arrays of these shapes broadcast to.

    Known sizes follow NumPy. A name stands for every size at once, so it matches only itself, 1
    and ``None``. ``None`` gets the benefit of the doubt. An unknown rank gives an unknown rank.

    Raises
    ------
    ShapeError
        If two sizes on one axis cannot match.

    Examples
    --------
    >>> po.broadcast_static_shape([5, 1, None], ["n", 3])
    Shape([5, 'n', 3])
    """
    named = {f"shapes[{position}]": Shape(shape) for position, shape in enumerate(shapes)}
    return broadcast_named("broadcast_static_shape", named)


def broadcast_named(owner: str, shapes: Mapping[str, Any]) -> Shape:
    """Broadcast on behalf of `owner`; an error names each operand."""
    result = _broadcast(tuple(shapes.values()))
    if isinstance(result, Shape):
        return result
    raise ShapeError(_describe_clash(owner, shapes, result))


@lru_cache(maxsize=1024)
def _broadcast(shapes: tuple[Shape | tuple[int, ...], ...]) -> Shape | int:
    """The broadcast shape, or else the (negative) axis that clashes."""
    ranked = [shape for shape in map(Shape, shapes) if shape.rank is not None]
    sizes: list[Size] = []
    for axis in range(-1, -1 - max(map(len, ranked), default=0), -1):
        column = {shape[axis] for shape in ranked if len(shape) >= -axis} - {1}
        stated = column - {None}
        if len(stated) > 1:
            return axis
        sizes.append((stated or column or {1}).pop())
    return Shape(reversed(sizes) if len(ranked) == len(shapes) else None)


def _describe_clash(owner: str, shapes: Mapping[str, Shape | tuple[int, ...]], axis: int) -> str:
    """The shapes, then a table that lines their axes up and marks the clash."""
    rows = {name: list(map(str, shape)) for name, shape in shapes.items() if shape != Shape(None)}
    rank = max(map(len, rows.values()))
    width = 2 + max(len(cell) for row in rows.values() for cell in row)
    margin = max(map(len, rows))
    listing = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
    lines = [f"{owner}: cannot broadcast {listing}"]
    for name, row in rows.items():
        cells = "".join(cell.rjust(width) for cell in row)
        lines.append(f"  {name:<{margin}}{cells:>{rank * width}}".rstrip())
    lines.append(f"  {'^':>{margin + (rank + axis + 1) * width}} axis {axis}")
    return "\n".join(lines)
