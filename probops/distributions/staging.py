"""Steps of array code that a compiled function cannot follow as they are written.

On arrays with values, each of these is the plain step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from probops.arrays.devices import FLOAT64, Array, DType, Placement
from probops.compilation.arguments import Leaves, refilled
from probops.graph import operations as op
from probops.graph.nodes import Type
from probops.kernels.layout import Sizes
from probops.shapes.spec import is_traced


def is_staged(obj: Any, *arrays: Array) -> bool:
    """Whether what is computed from an object and these arrays is traced."""
    return obj._is_traced or any(map(is_traced, arrays))


def in_python(
    function: Callable[..., Array],
    obj: Any,
    arrays: Sequence[Array],
    shape: Sizes,
    dtype: DType = FLOAT64,
) -> Array:
    """``function(obj, *arrays)``, called once they have values. It has no derivative of its own."""
    if not is_staged(obj, *arrays):
        return function(obj, *arrays)

    def run(*values: Array) -> list[Array]:
        rest = iter(values)
        own = refilled(obj, rest.__next__)
        return [function(own._at(Placement.requested(own.device, obj.dtype)), *rest)]

    outputs = op.opaque(run, [*Leaves(obj, "an object").arrays, *arrays], [Type(shape, dtype)])
    return stated(outputs[0], [], lambda *_: [])


def stated(value: Array, inputs: Sequence[Array], vjp: op.Vjp) -> Array:
    """`value`, as a function of these inputs alone, with that derivative."""
    return op.with_vjp([value], list(map(op.lift, inputs)), vjp)[0] if is_traced(value) else value


def moving_as(value: Array, like: Callable[[], Array]) -> Array:
    """`value`, with the derivatives of another array, which only a trace asks for."""
    return stated(value, [like()], _passed_on) if is_traced(value) else value


def _passed_on(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> list[Array]:
    return [op.sum_to(cotangents[0], inputs[0].shape)]


def raise_if(is_unknown: Array, message: str) -> Array:
    """0 to add to a result, or `NotImplementedError` if there is a true entry."""

    def refuse() -> list[Array]:
        raise NotImplementedError(message)

    if is_traced(is_unknown):
        return op.weakened(op.opaque(refuse, [], [Type(())], when=is_unknown.any())[0], True)
    return refuse() if is_unknown.any() else 0
