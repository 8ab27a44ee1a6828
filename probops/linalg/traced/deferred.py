"""A method of a traced object as one node, which builds the object anew and runs its own rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from probops.arrays.devices import Array, Device, Placement, move, namespace, on_gpu
from probops.arrays.inputs import Operand
from probops.arrays.matrices import sum_to
from probops.graph.nodes import Sizes, Traced, Type
from probops.graph.operations import opaque
from probops.linalg.base import LinearOperator
from probops.linalg.gradients.pullbacks import Gradients
from probops.linalg.rounding import Rounded
from probops.objects.base import Parametrized
from probops.objects.trees import map_parts, parts_of
from probops.shapes.spec import is_traced

P = TypeVar("P", bound=Parametrized)


def deferred(
    obj: Parametrized,
    compute: Callable[..., Array],
    pull: Callable[..., Gradients] | str | None,
    shape: Sizes,
    operands: Mapping[str, Array] = {},
    when: Traced | None = None,
) -> Traced:
    """``compute(obj, *operands)`` in float64, run in Python once the arrays have values.

    ``pull(obj, keys, cotangent, *operands)`` gives the gradients by some keys of the object's
    parameters and of `operands`. In its place, a string says what to write for a gradient, and
    ``None`` that the result is constant. With `when`, both run only if that scalar is not 0.
    """
    template = obj._remember("template", lambda: Template(obj))
    count, names = len(template.arrays), [*template.arrays, *operands]

    def forward(*arrays: Array) -> list[Array]:
        return [compute(template.filled(arrays), *arrays[count:])]

    def vjp(inputs: list[Traced], _: Any, cotangents: list[Traced], wanted: list[bool]) -> Any:
        shapes = {k: x.shape for k, x, own in zip(names, inputs, wanted, strict=False) if own}
        if pull is None or not shapes:
            return []
        if isinstance(pull, str):
            raise TypeError(pull)
        template.require_gradients(shapes)

        def backward(*values: Array) -> list[Array]:
            *arrays, g = values
            if not g.any():  # A branch that is not taken, whose matrix may well be invalid.
                return [namespace(g).zeros(())] * len(shapes)
            found = pull(template.filled(arrays), list(shapes), g, *arrays[count:])
            return [sum_to(found[key], own) for key, own in shapes.items()]

        backward.__name__ = f"the gradient by a {type(obj).__name__}"
        arrays, flag = [*inputs[: len(names)], *cotangents], None if when is None else inputs[-1]
        found = opaque(backward, arrays, list(map(Type, shapes.values())), when=flag)
        return list(map(dict(zip(shapes, found, strict=True)).get, names))

    inputs = [*template.arrays.values(), *operands.values()]
    return opaque(forward, inputs, [Type(tuple(shape))], vjp, when)[0]


class Template(Generic[P]):
    """An object with gaps for its traced arrays. Its constant parts keep their factorisations."""

    def __init__(self, obj: P) -> None:
        self.obj, given = obj._detached(), obj._given_operands()
        self.arrays = {key: own.array for key, own in given.items() if is_traced(own.array)}
        self.latest: dict[int, tuple[Device, list[Array], Any]] = {}

    def filled(self, arrays: Sequence[Array]) -> P:
        """From the first arrays."""
        own = list(arrays[: len(self.arrays)])
        return self._filled(self.obj, own, "gpu" if on_gpu(arrays[0]) else "cpu")

    def _filled(self, obj: Any, arrays: list[Array], device: Device) -> Any:
        """It takes its arrays off the list. A part whose arrays are unchanged keeps its factor."""
        if not obj._is_traced:
            return obj._at(obj._placement._replace(device=device))
        count = sum(is_traced(own.array) for own in obj._given_operands().values())
        own, latest = arrays[:count], self.latest.get(id(obj))
        del arrays[:count]
        if latest and latest[0] == device and all(map(_are_equal, own, latest[1])):
            return latest[2]
        kept = [array.copy() for array in own] if obj is self.obj else own
        own, changes = list(kept), dict[str, Any]()
        for name, value in obj._given.items():
            if isinstance(value, Operand):
                array = own.pop(0) if is_traced(value.array) else move(value.array, device)
                changes[name] = Operand(array, value.placement._replace(device=device))
            elif any(parts_of({name: value})):
                changes[name] = map_parts(vars(obj)[name], lambda p: self._filled(p, own, device))
        built = obj._rebuild(changes, Placement(None, device), validate=False)
        built._set(_validate=False)
        if isinstance(obj, Rounded):
            built._set(_eps=obj._eps)
        self.latest[id(obj)] = device, kept, built
        return built

    def require_gradients(self, keys: Mapping[str, Any]) -> None:
        for key, (holder, _) in self.obj._holders().items():
            if key in keys and getattr(type(holder), "_gradient", None) is LinearOperator._gradient:
                raise TypeError(
                    f"{type(holder).__name__} defines no _gradient, so a compiled function has "
                    f"none by {key!r}. Define it, or write linalg.Dense of the traced matrix."
                )


def _are_equal(a: Array, b: Array) -> bool:
    return bool((a == b).all())
