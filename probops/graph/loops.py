"""Users' loops on traced arrays, whose carry may widen in the first turns as it does on arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probops.arrays.loops import as_variables, require_leading
from probops.graph import operations as op
from probops.graph.control import repeat
from probops.graph.functions import implements, result_type
from probops.graph.nodes import Traced, current
from probops.shapes import Shape, ShapeError


def settled(
    step: Callable[..., Any],
    start: list[Traced],
    xs: Sequence[Traced],
    length: int,
    is_while: bool = False,
) -> tuple[list[Traced], list[Traced]]:
    """`repeat`, from a start in the dtypes that the carry ends up with."""
    trace, after = current(), list[Traced]()
    before = len(trace.draws)

    def watched(carry: list[Traced], slices: list[Traced]) -> Any:
        after[:], ys = step(carry, slices)
        return after, ys

    while True:
        last, ys = repeat(watched, start, xs, length, is_while=is_while)
        dtypes = [
            result_type(np.where, op.lift(True), *pair) for pair in zip(start, after, strict=True)
        ]
        if dtypes == [value.dtype for value in start]:
            return list(map(op.weakened, last, (value.is_weak for value in after))), ys
        del trace.draws[before:]
        start = [
            x if x.dtype == own else x.astype(own) for x, own in zip(start, dtypes, strict=True)
        ]


@implements("while_loop")
def _while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    variables: Sequence[Any],
    most: int | None,
    watch: bool,
) -> tuple[tuple[Traced, ...], tuple[()]]:
    if most is None:
        raise TypeError(
            "while_loop: on traced arrays a loop needs a bound; pass maximum_iterations="
        )
    if watch:
        raise TypeError("while_loop: a compiled loop keeps no history to watch; write po.scan")

    def going(values: Sequence[Traced]) -> Traced:
        answer = op.lift(cond(*values), "while_loop: the result of cond")
        if answer.dtype != bool:
            raise TypeError(f"while_loop: cond must return booleans, not {answer.dtype}")
        require_leading(Shape(answer.shape), tuple(values))
        return answer

    def kept(running: Traced, new: Traced, old: Traced, position: int) -> Any:
        """A member that has finished keeps its values."""
        if new.shape != old.shape:
            raise ShapeError(
                f"while_loop: loop_vars[{position}] changes its shape from {old.shape} to "
                f"{new.shape}, which a compiled loop cannot do"
            )
        if not (running.ndim and old.ndim):
            return new
        return np.where(running.reshape(running.shape + (1,) * (old.ndim - running.ndim)), new, old)

    def step(carry: list[Traced], _: list[Traced]) -> Any:
        running, old = carry[1], carry[2:]
        new = map(op.lift, as_variables(body(*old), len(old)))
        values = [kept(running, y, x, i) for i, (y, x) in enumerate(zip(new, old, strict=True))]
        running = running & going(values)
        return [running.any(), running, *values], []

    start = list(map(op.lift, variables))
    running = going(start)
    last, _ = settled(step, [running.any(), running, *start], [], most, is_while=True)
    return tuple(last[2:]), ()
