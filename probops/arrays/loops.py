"""A loop over arrays or Specs, whose variables keep to shape invariants."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import numpy as np

from probops.arrays.devices import Array, Device, Placement, join, move, on_gpu, quiet
from probops.arrays.inputs import as_operand, as_written
from probops.shapes import Axis, Shape, ShapeError, Spec, same_size
from probops.shapes.shape import mismatch, shape_of
from probops.shapes.spec import NoValues, is_traced

Variables = tuple[Any, ...]


@quiet
def loop_over_arrays(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    start: Sequence[Any],
    invariants: Sequence[Shape] | None,
    most: int | None,
    watch: bool,
) -> tuple[Variables, Variables]:
    """The final variables, and if they are watched their histories."""
    device, variables = _read(start)
    invariants = _bound(invariants, variables)
    first = variables

    def without_values(spec: Any) -> tuple[Variables, Variables]:
        if is_traced(spec):
            return spec._record("while_loop", cond, body, first, most, watch)
        return _loop_over_specs(cond, body, first, invariants)

    xp, history, running = Placement(None, device).xp, [], None
    variables = tuple(map(_copy, variables))
    for turn in itertools.count():
        if specs := [variable for variable in variables if isinstance(variable, Spec)]:
            return without_values(specs[0])
        if watch:
            history.append(tuple(map(_copy, variables)))
        if turn == most:
            break
        if isinstance(answer := cond(*variables), Spec):
            return without_values(answer)
        going = _truth(answer, variables, device)
        running = going if running is None or running.shape != going.shape else running & going
        if not running.any():
            break
        if running.all():
            variables = _checked(body(*variables), invariants)
        else:  # The body gets copies, since it may write to them.
            updated = _checked(body(*map(_copy, variables)), invariants)
            pairs = enumerate(zip(updated, variables, strict=True))
            variables = tuple(_where(running, new, old, i, device) for i, (new, old) in pairs)

    def stacked(values: Sequence[Any]) -> Any:
        if len(set(map(shape_of, values))) > 1:
            return list(values)
        return xp.stack([xp.asarray(value) for value in values])

    return variables, tuple(map(stacked, zip(*history, strict=True)))


def _loop_over_specs(
    cond: Callable[..., Any], body: Callable[..., Any], start: Variables, invariants: list[Shape]
) -> tuple[Variables, Variables]:
    """Turns on the invariants, until the dtypes settle. Python numbers stay so, and so weak."""

    def loosened(value: Any, invariant: Shape) -> Any:
        return value if isinstance(value, Number) else Spec(invariant, value.dtype)

    def dtypes(values: Variables) -> list[Any]:
        return [np.asarray(v).dtype if isinstance(v, Number) else v.dtype for v in values]

    variables, seen = tuple(map(loosened, start, invariants)), []
    with contextlib.suppress(NoValues):  # Only the shape of the answer matters.
        require_leading(shape_of(cond(*variables)), variables)
    while dtypes(variables) not in seen:  # A wider dtype spreads by one variable in each turn.
        seen.append(dtypes(variables))
        variables = tuple(map(loosened, _checked(body(*variables), invariants), invariants))
    final = tuple(map(Spec, invariants, dtypes(variables)))
    return final, tuple(Spec([None] + spec.shape, spec.dtype) for spec in final)


def _read(start: Sequence[Any]) -> tuple[Device | None, Variables]:
    operands = {
        f"loop_vars[{i}]": as_operand(v, f"while_loop: loop_vars[{i}]") for i, v in enumerate(start)
    }
    device = join("while_loop", {name: o.placement for name, o in operands.items()}).device

    def read(value: Any, array: Array) -> Any:
        if isinstance(value, int | float | np.generic | Spec):
            return value
        return move(as_written(value, array), device)

    return device, tuple(map(read, start, (operand.array for operand in operands.values())))


def _bound(invariants: Sequence[Shape] | None, start: Variables) -> list[Shape]:
    """The invariants, with each name bound to the size that the variables start with."""
    shapes = list(map(shape_of, start))
    if invariants is None:
        return shapes
    named: dict[str, list[Axis]] = {}
    for i, (invariant, shape) in enumerate(zip(invariants, shapes, strict=True)):
        if invariant.rank and invariant.rank == shape.rank:
            for axis in range(-len(shape), 0):
                if isinstance(name := invariant[axis], str) and isinstance(shape[axis], int):
                    named.setdefault(name, []).append(Axis(f"loop_vars[{i}]", shape, axis))
    sizes = {
        name: same_size("while_loop", *axes, rule=f"must be of one size, {name!r}")
        for name, axes in named.items()
    }
    bound = [invariant.bind(**sizes) for invariant in invariants]
    _checked(start, bound, "starts with")
    return bound


def _checked(values: Any, invariants: list[Shape], verb: str = "takes on") -> Variables:
    values = as_variables(values, len(invariants))
    for i, (value, invariant) in enumerate(zip(values, invariants, strict=True)):
        shape = shape_of(value)
        if shape != invariant and invariant.most_specific_compatible_shape(shape) != invariant:
            headline = (
                f"while_loop: loop_vars[{i}] {verb} shape {shape}, which does not keep to its "
                f"invariant {invariant}; a size that may change is None in shape_invariants"
            )
            if shape.rank is None:
                raise ShapeError(headline)
            raise mismatch(headline, invariant=invariant, value=shape)
    return values


def as_variables(values: Any, count: int) -> Variables:
    """What a body returns. One variable need not come in a tuple."""
    variables = tuple(values) if isinstance(values, list | tuple) else (values,)
    if len(variables) != count or any(variable is None for variable in variables):
        raise TypeError(f"while_loop: body must return a value for each of the {count} variables")
    return variables


def _truth(answer: Any, variables: Variables, device: Device | None) -> Array:
    going = answer if on_gpu(answer) else np.asarray(answer)
    if going.dtype != bool:
        raise TypeError(f"while_loop: cond must return booleans, not {going.dtype}")
    if not going.ndim:
        return np.bool_(bool(going))
    require_leading(Shape(going.shape), variables)
    return move(going, device)


def require_leading(batch: Shape, variables: Variables) -> None:
    """Variables with no axes are shared by the batch; each of the others has its axes first."""
    shapes = {f"loop_vars[{i}]": shape_of(v) for i, v in enumerate(variables)}
    own = {name: shape for name, shape in shapes.items() if shape} or shapes
    for name, shape in own.items():
        for axis in range(batch.rank or 0) if shape.rank is not None else ():
            if axis >= len(shape):
                raise ShapeError(f"while_loop: cond {batch} has more axes than {name} {shape}")
            if batch[axis] != 1:
                pair = Axis("cond", batch, axis - len(batch)), Axis(name, shape, axis - len(shape))
                same_size("while_loop", *pair, rule="must be of one size, the batch's")


def _where(running: Array, new: Any, old: Any, position: int, device: Device | None) -> Any:
    """A variable's new value for the members that are running, and its old one for the rest."""
    before, after = shape_of(old), shape_of(new)
    if before != after:
        headline = (
            f"while_loop: loop_vars[{position}] changes its shape from {before} to {after}, so the "
            "members that have finished cannot keep their values"
        )
        raise mismatch(headline, before=before, after=after)
    if not before or isinstance(new, Spec):
        return new
    mask = running.reshape(running.shape + (1,) * (len(before) - running.ndim))
    return Placement(None, device).xp.where(mask, new, old)


def _copy(value: Any) -> Any:
    return value.copy() if hasattr(value, "copy") else value
