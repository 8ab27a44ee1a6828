"""A function of traced arrays, turned into one that also gives its gradient."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from probops.arrays.devices import FLOAT64
from probops.compilation.arguments import Leaves, refilled
from probops.compilation.tracing import lifted
from probops.graph import operations as op
from probops.graph.nodes import Traced
from probops.graph.reverse import gradients


def differentiated(
    function: Callable[..., Any], argnums: int | tuple[int, ...]
) -> Callable[..., Any]:
    @wraps(function, updated=())
    def value_and_gradient(*args: Any, **options: Any) -> Any:
        asked = [argnums] if isinstance(argnums, int) else argnums
        if outside := [i for i in asked if not -len(args) <= i < len(args)]:
            raise TypeError(
                f"value_and_grad: argnums holds {outside[0]}, but {len(args)} arguments were "
                "passed by position"
            )
        chosen = {i % len(args): args[i] for i in asked}
        leaves = Leaves(chosen, "an argument to differentiate by")
        arrays = [x if x.dtype.kind == "f" else x.astype(FLOAT64) for x in lifted(leaves)]

        def scalar(*params: Any) -> Any:
            own = refilled(chosen, iter(params).__next__)
            value = function(*(own.get(i, arg) for i, arg in enumerate(args)), **options)
            return as_scalar(value, "value_and_grad")

        value, found = gradients(scalar, arrays, [not own for own in leaves.are_counts])
        own = refilled(chosen, iter(found).__next__, as_gradient=True)
        if isinstance(argnums, int):
            return value, own[argnums % len(args)]
        return value, tuple(own[i % len(args)] for i in argnums)

    return value_and_gradient


def as_scalar(value: Any, owner: str) -> Traced:
    is_array = value is not None and not isinstance(value, tuple | list | dict)
    if not is_array or (value := op.lift(value, "the function's result")).shape:
        found = f"an array of shape {value.shape}; sum it" if is_array else type(value).__name__
        raise TypeError(f"{owner}: the result must be a scalar, not {found}")
    return value
