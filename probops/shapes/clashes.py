"""Errors that name the operands, line their shapes up, and mark the axis that clashes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from probops.shapes.sizes import ShapeError, Size


class Axis(NamedTuple):
    """One axis of an operand, counted from the end."""

    name: str
    shape: Any
    axis: int


def clash(headline: str, axes: Sequence[Axis], note: str | None = None) -> ShapeError:
    """The headline, over a table in which these axes stand in one marked column."""
    rows = [(name, list(map(str, shape)), axis) for name, shape, axis in axes if _has_rank(shape)]
    before = max((len(cells) + axis for _, cells, axis in rows), default=0)
    width = 2 + max((len(cell) for _, cells, _ in rows for cell in cells), default=1)
    margin = max((len(name) for name, _, _ in rows), default=0)
    lines = [headline]
    for name, cells, axis in rows:
        padded = [""] * (max(before, 0) - len(cells) - axis) + cells
        lines.append(f"  {name:<{margin}}{''.join(c.rjust(width) for c in padded)}".rstrip())
    if note is None:
        note = "axis " + " against ".join(dict.fromkeys(str(axis) for _, _, axis in rows))
    lines.append(f"  {'^':>{margin + (max(before, 0) + 1) * width}} {note}")
    return ShapeError("\n".join(lines))


def same_size(owner: str, *axes: Axis, rule: str = "must be of one size") -> Size:
    """The size that these axes share, without broadcasting."""
    sizes = set()
    for _, shape, axis in axes:
        if _has_rank(shape):
            sizes.add(shape[axis] if len(shape) >= -axis else ...)
    sizes.discard(None)
    if len(sizes) > 1 or ... in sizes:
        parts = " and ".join(f"axis {axis} of {name} {shape}" for name, shape, axis in axes)
        raise clash(f"{owner}: {parts} {rule}", axes)
    return sizes.pop() if sizes else None


def square_size(owner: str, name: str, shape: Any) -> Size:
    """The rows, which are also the columns."""
    rows, columns = shape[-2], shape[-1]
    if rows == columns:
        return rows
    axes = Axis(name, shape, -2), Axis(name, shape, -1)
    return same_size(owner, *axes, rule="must be of one size, since it must be square")


def _has_rank(shape: Any) -> bool:
    return isinstance(shape, tuple) or shape.rank is not None
