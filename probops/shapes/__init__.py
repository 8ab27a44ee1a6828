"""Static shapes, their broadcasting, and placeholders. Nothing here looks at an array's values."""

from probops.shapes.broadcast import broadcast_named, broadcast_static_shape, split_event
from probops.shapes.clashes import Axis, same_size, square_size
from probops.shapes.shape import Shape, ShapeLike, read_shape
from probops.shapes.sizes import ShapeError, Size
from probops.shapes.spec import Spec

__all__ = [
    "Axis",
    "Shape",
    "ShapeError",
    "ShapeLike",
    "Size",
    "Spec",
    "broadcast_named",
    "broadcast_static_shape",
    "read_shape",
    "same_size",
    "split_event",
    "square_size",
]
