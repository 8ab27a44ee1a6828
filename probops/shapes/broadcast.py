"""Broadcasting of static shapes, and the error that shows where it fails."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from probops.shapes.clashes import Axis, clash, same_size
from probops.shapes.shape import Shape, ShapeLike
from probops.shapes.sizes import Size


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


def broadcast_named(
    owner: str, shapes: Mapping[str, Any], events: Mapping[str, Any] | None = None
) -> Shape:
    """Broadcast on behalf of `owner`. An error shows each operand, with its `events` set apart."""
    result = _broadcast(tuple(shapes.values()))
    if isinstance(result, Shape):
        return result
    tails = {name: Shape((events or {}).get(name, ())) for name in shapes}
    whole = ", ".join(f"{name} {Shape(shape) + tails[name]}" for name, shape in shapes.items())
    rows = []
    for name, shape in shapes.items():
        tail = ["|", *tails[name]] if tails[name].rank else []
        rows.append(Axis(name, Shape(shape) + tail, result - len(tail)))
    if any(tail.rank for tail in tails.values()):
        note = f"batch axis {result}; the axes after | do not broadcast"
        raise clash(f"{owner}: cannot broadcast the batches of {whole}", rows, note)
    raise clash(f"{owner}: cannot broadcast {whole}", rows)


def split_event(owner: str, name: str, shape: Any, event: Any) -> tuple[Any, Shape]:
    """The axes of an operand before its event, which must be all there, and the event's."""
    rank = len(event)
    if not rank or shape[-rank:] == event:
        return shape[: -rank or None], Shape(event)
    rule = f"must be of one size, since {name} must end in {event}"
    pairs = ((Axis(name, shape, a), Axis("event_shape", event, a)) for a in range(-rank, 0))
    return shape[:-rank], Shape([same_size(owner, *pair, rule=rule) for pair in pairs])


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
