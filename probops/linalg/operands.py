"""Reading the operand of a product or solve, and giving its result the full shape."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from probops.backend.devices import Array, as_result, cast, quiet
from probops.backend.inputs import ArrayLike
from probops.backend.matrices import dot
from probops.shapes import ShapeError, broadcast_named

if TYPE_CHECKING:
    from probops.linalg.base import LinearOperator


@quiet
def apply(
    op: LinearOperator,
    method: str,
    name: str,
    value: ArrayLike,
    layout: Literal["vectors", "columns", "rows"],
    solver: Any = None,
) -> Array:
    """The public `method` on its argument `name`.

    That is a batch of vectors, or of matrices on the right ("columns") or on the left ("rows").
    """
    owner = f"{type(op).__name__}.{method}"
    placement, (x,) = op._meet(method, **{name: value})
    xp, is_product = placement.xp, method.startswith("mat")
    if not is_product:
        op._require_square(method)
    is_matrix = x.ndim > 1 and layout != "vectors"
    axis = -2 if is_matrix and layout == "columns" else -1
    size = op._rows if layout == "rows" else op._columns
    if x.ndim == 0 or x.shape[axis] != size:
        raise ShapeError(
            f"{owner}: {name} of shape {x.shape} does not fit the operator of shape {op.shape}: "
            f"its axis {axis} must have size {size}"
        )
    shapes = {f"the batch of {name}": x.shape[: -1 - is_matrix], "batch_shape": op.batch_shape}
    batch = tuple(broadcast_named(owner, shapes))
    if is_matrix:
        # The vectors of a matrix go along a new first axis, ahead of every batch axis.
        x = xp.moveaxis(x.reshape((1,) * (len(batch) + 2 - x.ndim) + x.shape), -3 - axis, 0)
        batch = (len(x), *batch)

    placed = (op.T if layout == "rows" else op)._at(placement)
    placed = placed if is_product else placed._precise
    x = cast(x, placed.dtype)
    if is_product:
        result = placed._matvec(x)
    elif solver is None:
        result = placed._solved(owner, x, op._validate, method == "inv_quad")
    else:
        result = checked_solver(solver, "_solve", method, "CG")._solve(placed, x)
        result = dot(x, result) if method == "inv_quad" else result

    shape = batch if method == "inv_quad" else (*batch, placed._rows)
    result = cast(xp.asarray(result), placement.dtype)
    if result.shape != shape:
        result = xp.broadcast_to(result, shape).copy()
    return as_result(xp.moveaxis(result, 0, -3 - axis) if is_matrix else result)


def checked_solver(solver: Any, hook: str, method: str, expected: str) -> Any:
    if not hasattr(solver, hook):
        raise TypeError(f"{method}: solver must be a linalg.{expected}, not {solver!r}")
    return solver
