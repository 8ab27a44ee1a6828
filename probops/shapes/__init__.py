"""Static shapes and their broadcasting. Nothing here looks at an array's values."""

from probops.shapes.broadcast import broadcast_named, broadcast_static_shape
from probops.shapes.shape import Shape, ShapeError, ShapeLike, known_shape

__all__ = [
    "Shape",
    "ShapeError",
    "ShapeLike",
    "broadcast_named",
    "broadcast_static_shape",
    "known_shape",
]
