"""Reading the operand of a product or solve, and giving its result the full shape."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from probops import linalg
from probops.arrays.devices import Array, Placement, cast, move, quiet
from probops.arrays.inputs import ArrayLike, as_operand
from probops.arrays.matrices import dot
from probops.interop.labels import COLUMNS, LEFT_FACTOR, RIGHT_FACTOR, ROWS, Entry, Tail, agreed
from probops.objects.calls import Call
from probops.shapes import Axis, Shape, ShapeError, broadcast_named, same_size

if TYPE_CHECKING:
    from probops.linalg.base import LinearOperator


def apply(
    op: LinearOperator,
    method: str,
    name: str,
    value: ArrayLike,
    layout: Literal["vectors", "columns", "rows"],
    solver: linalg.CG | None = None,
) -> Array:
    """The public `method` on its argument `name`.

    That is a batch of vectors, or of matrices on the right ("columns") or on the left ("rows").
    """
    is_product = method.startswith("mat")
    inner: Tail = [(COLUMNS if is_product and layout != "rows" else ROWS,)]

    def axes(ndim: int) -> Tail:
        if layout == "vectors" or ndim < 2:
            return inner
        return [*inner, ()] if layout == "columns" else [(), *inner]

    call = Call(op, method, {name: value}, axes={name: axes})
    if not is_product:
        op._require_square(method)
    is_matrix = layout != "vectors" and call.arrays[0].ndim != 1
    shape = _result_shape(call, layout, is_matrix, is_product)
    if solver is not None:
        check_solver(method, solver, linalg.CG)

    def compute() -> Array:
        (x,), xp = call.arrays, call.placement.xp
        across = -1 if layout == "columns" else -2  # The axis that counts the vectors of a matrix.
        if is_matrix:
            # The vectors of a matrix go along a new first axis, ahead of every batch axis.
            x = xp.moveaxis(x.reshape((1,) * (len(shape) - x.ndim) + x.shape), across, 0)
        placed = (call.obj.T if layout == "rows" else call.obj)._at(call.placement)
        placed = placed if is_product and not call.is_traced else placed._precise
        x = cast(x, placed.dtype)
        if call.is_traced and is_product:
            result = linalg.traced.methods.product(placed, x)
        elif call.is_traced:
            result = linalg.traced.methods.solve(placed, x, method == "inv_quad", solver)
        elif is_product:
            result = placed._matvec(x)
        elif solver is None:
            try:
                result = placed._solved(call.owner, x, op._validate, method == "inv_quad")
            except linalg.base.TooLarge as refusal:
                raise refusal.with_solver(method, "CG") from None
        else:
            result = solver._solve(placed, x)
            result = dot(x, result) if method == "inv_quad" else result
        return xp.moveaxis(result, 0, across) if is_matrix else result

    return call.result(shape[:-1] if method == "inv_quad" else shape, compute, is_new=True)


@quiet
def matrix_for_pandas(op: LinearOperator, table: Any) -> Array:
    """The entries, on the host, for ``table @ op``."""
    owner, advice = f"{type(table).__name__} @ {type(op).__name__}", "write frame.to_numpy() @ op"
    if op._is_abstract or op.batch_shape:
        raise ShapeError(f"{owner}: pandas needs one matrix with values, not {op!r}; {advice}")
    x = as_operand(table, f"{owner}: x")
    same_size(owner, Axis("x", x.array.shape, -1), op._axis("the operator", -2))
    left = Entry.of("x", x, LEFT_FACTOR[-table.ndim :])
    agreed(owner, [left, Entry.of_object("", op, RIGHT_FACTOR)])
    precision = op._placement.precision or x.placement.precision
    try:
        matrix = op._at(Placement(precision, op._placement.device))._fallback("pandas")
    except linalg.base.TooLarge:
        raise linalg.base.TooLarge(
            f"{owner}: pandas forms the matrix, and shape {op.shape} is past the dense fallback's "
            f"{linalg.base.DENSE_LIMIT:,} entries; {advice}"
        ) from None
    return move(matrix, "cpu")


def _result_shape(call: Call[Any], layout: str, is_matrix: bool, is_product: bool) -> Shape:
    """Of the products or solutions with the call's one operand."""
    op, owner, (name,), x = call.obj, call.owner, call.operands, call.arrays[0].shape
    entries = Axis(name, x, -2 if is_matrix and layout == "columns" else -1)
    inner = same_size(owner, op._axis("the operator", -2 if layout == "rows" else -1), entries)
    outer = op._columns if layout == "rows" else op._rows
    if not is_product and outer != inner:
        outer = same_size(owner, op._axis("the operator", -2), entries) or inner
    rank = 1 + is_matrix
    batches = {"the operator": op.batch_shape, name: x[:-rank]}
    batch = broadcast_named(owner, batches, {"the operator": op._core_shape(), name: x[-rank:]})
    if not is_matrix:
        return batch + [outer]
    return batch + ([x[-2], outer] if layout == "rows" else [outer, x[-1]])


def check_solver(method: str, solver: object, kind: type) -> None:
    if not isinstance(solver, kind):
        raise TypeError(f"{method}: solver must be a linalg.{kind.__name__}, not {solver!r}")
