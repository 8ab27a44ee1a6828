"""Objects whose methods are formulas.

To trace one, a twin is made: an instance of the same class whose arrays are traced scalars. The
twin's methods read its parameters as attributes, and nested objects compose into one formula.
Objects of the same structure share their formulas, whatever their values and shapes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from probops.arrays.devices import (
    FLOAT64,
    Array,
    Device,
    DType,
    Placement,
    as_result,
    cast,
    join,
    move,
    on_gpu,
)
from probops.arrays.inputs import ArrayLike, Operand, as_operand
from probops.formula.graph import Block, Expr, as_expr, trace
from probops.formula.primitives import REAL
from probops.formula.rewrite import compile_ready
from probops.interop.dask.deferred import refuse_dask
from probops.kernels.launch import Kernel
from probops.kernels.layout import Arrays, layouts_of
from probops.objects.base import Parametrized, parts_of
from probops.objects.blockwise import is_lazy, lazy_attribute, lazy_map
from probops.runtime.caching import cached
from probops.runtime.settings import settings
from probops.shapes import Shape, Spec, broadcast_named, split_event
from probops.shapes.shape import mismatch

Structure: TypeAlias = Any
"""A class and its arguments' names, each with ``None`` for an array or a part's own structure."""
Key: TypeAlias = tuple[Any, ...]
"""A method, and all but the values of its argument."""

# So many launches are remembered. An object keeps their hoisted terms if its batch is this small.
_MOST_LAUNCHES, _SMALL_BATCH = 32, 4096
_NUMBERS = frozenset({float, int, np.float64})


class Compiled(Parametrized):
    """An object whose elementwise methods run as kernels."""

    _hooks: ClassVar[Collection[str]] = ()
    """The formulas that a user's subclass may write."""

    @cached
    def _structure(self) -> Structure:
        def describe(value: Any) -> Any:
            if isinstance(value, Compiled):
                return value._structure
            return None if isinstance(value, Operand) else (tuple, tuple(map(describe, value)))

        return type(self), tuple(
            (name, describe(value)) for name, value in self._traced_arguments()
        )

    def _traced_arguments(self) -> Iterator[tuple[str, Any]]:
        """Arrays and parts, in the order of `_arrays`; plain settings do not reach a formula."""
        for name, value in self._given.items():
            if isinstance(value, Operand | Compiled) or _is_list_of_parts(value):
                yield name, value

    def _kernel(self, method: str, data: int, placement: Placement) -> Kernel:
        """The twin's `method` of so many scalars. Parameters stay in the dtype they have."""
        arrays = self._operands_on(placement.device)
        call = method, data, len(arrays), placement.dtype
        if self._has_users_code:
            formula = self._remember(
                call, lambda: _formula(self._structure, *call, self._edition())
            )
        else:
            formula = _formula(self._structure, *call, ())
        return Kernel(formula, arrays, placement.device)

    @cached
    def _has_users_code(self) -> bool:
        parts = (part for _, part in parts_of(self._given) if isinstance(part, Compiled))
        return bool(self._users_hooks()) or any(part._has_users_code for part in parts)

    @classmethod
    def _users_hooks(cls) -> list[str]:
        own = (base for base in cls.__mro__ if base.__module__.partition(".")[0] != "probops")
        return [name for base in own for name in vars(base) if name in cls._hooks]

    def _call_hook(self, name: str, x: Expr) -> Any:
        """On a twin, with `x` for any argument that the hook takes."""
        raise NotImplementedError

    def _edition(self) -> tuple[Any, ...]:
        """What the users' hooks compute now: a global or closure that they read may have changed.

        Tracing them alone costs far less than tracing a method, which may call them in a search.
        """

        def results(twin: Compiled, x: Expr) -> Iterator[Any]:
            for name in twin._users_hooks():
                with suppress(Exception):  # The methods that need a faulty hook will say so.
                    result = twin._call_hook(name, x)
                    yield from map(as_expr, result if isinstance(result, tuple) else [result])
            for _, part in parts_of(twin._given):
                yield from results(part, x) if isinstance(part, Compiled) else ()

        def run(x: Expr, *operands: Expr) -> Iterator[Any]:
            return results(_twin(self._structure, iter(operands), self.dtype), x)

        return trace(run, [REAL] * (1 + len(self._operands))).fingerprint()

    @cached
    def _terms(self) -> dict[str, Any]:
        """What a twin derives from its parameters: at once, so that every branch can read it."""
        return {}

    @cached
    def _operands(self) -> Arrays:
        return tuple(self._arrays().values())

    def _operands_on(self, device: Device | None) -> Arrays:
        is_there = (device or "cpu") == self.device
        return (self if is_there else self._at(self._placement._replace(device=device)))._operands

    @cached
    def _launches(self) -> dict[Key, Any]:
        """Those of earlier calls, shared by all objects that differ only in their values."""
        if self._has_users_code:
            return {}
        layouts = layouts_of(self._operands)
        return _shared(self._structure, self._placement, self.batch_shape, layouts)

    @cached
    def _ready(self) -> dict[Key, Any]:
        """Those that have this object's constants already."""
        return {}

    def _constant(self, method: str, placement: Placement) -> list[Array]:
        """A formula of the parameters alone, over the whole batch."""
        if self._is_lazy:
            return [lazy_attribute(self, method.removeprefix("_traced_"))]
        if self._is_abstract:
            return [Spec(self.batch_shape, placement.dtype)]
        return self._kernel(method, 0, placement).map((), tuple(self.batch_shape), placement.dtype)

    def _map(self, method: str, name: str, x: ArrayLike, out: Array | None) -> Array:
        """The public `method`, from the twin's ``_traced_<method>``; `name` is its argument's."""
        key = None
        is_number = type(x) in _NUMBERS and abs(x) < 1e300
        if out is None and (type(x) is np.ndarray or is_number or on_gpu(x)):
            # A call like an earlier one skips all reading, checking and planning.
            array: Array = np.array(x, FLOAT64) if is_number else x
            key = method, settings.jit, type(x), array.shape, array.strides, array.dtype
            if ready := self._ready.get(key) or self._adopted(key):
                run, constants, empty, shape, dtype = ready
                result = empty(shape, dtype)
                run((array, *constants, result))
                return result if shape else as_result(result)

        if is_lazy(self, x):
            return lazy_map(self, method, {name: x}, out)
        owner = f"{type(self).__name__}.{method}"
        placement, (array,) = self._meet(method, **{name: x})
        static = broadcast_named(owner, {name: array.shape, "batch_shape": self.batch_shape})
        placement = checked_out(owner, out, static, placement)
        if self._lacks_values(array, out):
            return Spec(static, placement.dtype)
        shape, kernel = tuple(static), self._kernel(f"_traced_{method}", 1, placement)
        if out is not None:
            kernel.map_into([move(array, placement.device)], out)
            return out

        result = placement.xp.empty(shape, placement.dtype)
        launch = kernel.prepare([array], shape, [result])
        launch.run((array, *launch.constants(kernel.parameters), result))
        if key and (array is x or (is_number and placement.device != "gpu")):
            _keep(self._launches, key, (launch, shape, placement))
        return as_result(result)

    def _adopted(self, key: Key) -> tuple[Any, ...] | None:
        """A like object's launch, with this one's constants."""
        if self._is_abstract or not (found := self._launches.get(key)):
            return None
        (run, constants), shape, placement = found
        operands = self._operands_on(placement.device)
        ready = run, constants(operands), placement.xp.empty, shape, placement.dtype
        # A GPU's terms are not kept, since the next call may be on another stream.
        if placement.device != "gpu" and math.prod(self.batch_shape) <= _SMALL_BATCH:
            _keep(self._ready, key, ready)
        return ready

    def _map_events(
        self,
        method: str,
        name: str,
        x: ArrayLike,
        out: Array | None,
        keeps_event: bool,
        compute: Callable[[Self, Array], Array],
    ) -> Array:
        """A public method that takes whole events, from array code on the object as placed."""
        if is_lazy(self, x):
            return lazy_map(self, method, {name: x}, out)
        owner = f"{type(self).__name__}.{method}"
        placement, (array,) = self._meet(method, **{name: x})
        batch, event = self._line_up(owner, name, array, self._core_shape())
        shape = batch + event if keeps_event else batch
        placement = checked_out(owner, out, shape, placement)
        if self._lacks_values(array, out):
            return Spec(shape, placement.dtype)
        with np.errstate(all="ignore"):
            result = compute(
                self._at(placement), cast(move(array, placement.device), placement.dtype)
            )
            target = placement.xp.empty(tuple(shape), placement.dtype) if out is None else out
            target[...] = result
        return as_result(target) if out is None else out

    def _line_up(self, owner: str, name: str, x: Array, event: Shape) -> tuple[Shape, Shape]:
        """The broadcast of the batch with the axes of `x` before its event, and that event."""
        leading, event = split_event(owner, name, x.shape, event)
        shapes = {name: leading, "batch_shape": self.batch_shape}
        return broadcast_named(owner, shapes, {name: event}), event


@lru_cache(maxsize=128)
def _shared(*form: Any) -> dict[Key, Any]:
    return {}


def _keep(launches: dict[Key, Any], key: Key, launch: tuple[Any, ...]) -> None:
    if len(launches) >= _MOST_LAUNCHES:
        launches.clear()
    launches[key] = launch


def _is_list_of_parts(value: Any) -> bool:
    return type(value) is tuple and all(isinstance(member, Compiled) for member in value)


def checked_out(owner: str, out: Array | None, shape: Shape, placement: Placement) -> Placement:
    """The placement of a result that is written to any `out`, if it can be."""
    if out is None:
        return placement
    refuse_dask(out, f"{owner}: out")
    if not (isinstance(out, np.ndarray | Spec) or on_gpu(out)):
        raise TypeError(f"{owner}: out must be an array, not {type(out).__name__}")
    asked = as_operand(out, f"{owner}: out").placement
    placement = join(owner, {"the result": placement, "out": asked})
    if out.dtype != placement.dtype:
        raise TypeError(f"{owner}: out has dtype {out.dtype}, but the result {placement.dtype}")
    if not shape.is_compatible_with(out.shape):
        headline = f"{owner}: out has shape {out.shape}, but the result has shape {shape}"
        raise mismatch(headline, out=Shape(out.shape), result=shape)
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError(f"{owner}: out is read-only")
    return placement


@lru_cache(maxsize=512)
def _formula(
    structure: Structure, method: str, data: int, parameters: int, dtype: DType, edition: object
) -> Block:
    def run(*operands: Expr) -> Sequence[Expr]:
        result = getattr(_twin(structure, iter(operands[data:]), dtype), method)(*operands[:data])
        return result if isinstance(result, tuple) else (result,)

    return compile_ready(run, data + parameters)


def _twin(structure: Any, scalars: Iterator[Expr], dtype: DType) -> Any:
    if structure is None:
        return next(scalars)
    cls, members = structure
    if cls is tuple:
        return tuple(_twin(member, scalars, dtype) for member in members)
    given = {name: _twin(member, scalars, dtype) for name, member in members}
    twin = object.__new__(cls)
    twin._set(_given=given, _placement=Placement.requested(None, dtype), **given)
    twin._terms  # noqa: B018
    return twin
