"""Objects whose methods are formulas, and so run as kernels.

A formula is traced on a *symbolic copy*: an instance of the same class whose arrays are traced
scalars. Its methods read the parameters as attributes, so nested objects compose into one formula.
Objects of the same structure share their formulas, whatever their values and shapes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, ClassVar, TypeAlias

import numpy as np

from probops.arrays.devices import FLOAT32, FLOAT64, Array, Device, DType, Placement, move, on_gpu
from probops.arrays.inputs import ArrayLike, Operand
from probops.formula.graph import Block, Expr, as_expr, trace
from probops.formula.primitives import REAL
from probops.formula.rewrite import compile_ready
from probops.kernels.launch import Kernel, Launch
from probops.kernels.layout import Arrays, layouts_of
from probops.objects.base import Parametrized
from probops.objects.calls import Call
from probops.objects.pickling import is_library
from probops.objects.trees import parts_of
from probops.runtime.caching import cached
from probops.runtime.settings import settings

Structure: TypeAlias = Any
"""A class and its arguments' names, each with ``None`` for an array or a part's own structure."""

# So many launches are remembered. An object keeps their hoisted terms if its batch is this small.
_MOST_LAUNCHES, _SMALL_BATCH = 32, 4096
_NUMBERS = frozenset({float, int, np.float64})


class Compiled(Parametrized):
    """An object whose ``_traced_<method>`` is the formula of that public method."""

    _is_formula = False
    """Whether each method is one formula, and so one kernel."""
    _hooks: ClassVar[Collection[str]] = ()
    """The formulas that a user's subclass may write."""

    def _kernel(self, method: str, data: int, placement: Placement) -> Kernel:
        """The formula `method` of so many scalars. Parameters stay in the dtype they have."""
        arrays = self._operands_on(placement.device)
        form = self._structure, method, data, len(arrays), placement.dtype
        if self._has_users_code():
            formula = self._remember(form, lambda: _formula(*form, self._edition()))
        else:
            formula = _formula(*form, ())
        return Kernel(formula, arrays, placement.device)

    def _final_kernel(self, method: str, data: int, placement: Placement) -> Kernel:
        """The same, for a result that no further step reads, and that may so be only float32."""
        is_single = placement.dtype == FLOAT32 and self._is_stable(method)
        return self._kernel(method, data, placement)._replace(is_single=is_single)

    def _is_stable(self, method: str) -> bool:
        """Whether that formula, and its derivatives, keep their tolerance in float32 arithmetic."""
        return False

    def _constant(self, method: str, placement: Placement) -> list[Array]:
        """A formula of the parameters alone, over the whole batch."""
        return self._kernel(method, 0, placement).map((), tuple(self.batch_shape), placement.dtype)

    def _map(self, method: str, name: str, x: ArrayLike, out: Array | None) -> Array:
        """A public method of one array, which is called `name`."""
        if out is None and self._is_formula:
            if type(x) is np.ndarray:  # `_again`, written out for the shortest calls.
                key = method, settings.jit, np.ndarray, x.shape, x.strides, x.dtype
                if ready := self._ready.get(key):
                    return ready[0]((x,) + ready[1])
            if (result := self._again(method, x)) is not None:
                return result
        return (self._map_formula if self._is_formula else self._map_arrays)(method, name, x, out)

    def _map_arrays(self, method: str, name: str, x: ArrayLike, out: Array | None) -> Array:
        """For an object that is no formula, from array code."""
        raise NotImplementedError

    def _map_formula(self, method: str, name: str, x: ArrayLike, out: Array | None) -> Array:
        call = Call(self, method, {name: x}, {})
        shape, _ = call.line_up(self._core_shape())
        call.writes_to(out, shape)

        def compute() -> Array:
            if call.observations:
                return call.full(call.observations._answer(call), shape, out, is_new=True)
            if call.is_traced:
                kernel = call.obj._kernel(self._differentiable(method), 1, call.placement)
                return kernel.map(call.arrays, tuple(shape), call.placement.dtype)[0]
            kernel = self._final_kernel(f"_traced_{method}", 1, call.placement)
            if out is None:
                launch = kernel.prepare(call.arrays, tuple(shape), call.placement.dtype)
                return self._launch(method, launch, call, x)
            kernel.map_into([move(call.arrays[0], call.placement.device)], out)
            return out

        return call.answer(compute, lambda: call.placeholder(shape))

    def _differentiable(self, method: str) -> str:
        """The name of a method's formula that has the right derivatives too."""
        return f"_traced_{method}"

    # A call like an earlier one, on this object or one like it, skips all reading and checking.

    def _launch(self, purpose: Any, launch: Launch, call: Call[Any], *data: ArrayLike) -> Any:
        """Run a launch on the call's arrays, which were read from `data`, and keep it."""
        device = call.placement.device
        key, _ = _key_of(purpose, data)
        is_as_given = all(
            array is x or (type(x) in _NUMBERS and device != "gpu")
            for array, x in zip(call.arrays, data, strict=True)
        )
        if purpose and key and is_as_given:
            _keep(self._launches(), key, (launch, device))
        return launch.run((*call.arrays, *launch.constants(self._operands_on(device))))

    def _again(self, purpose: Any, *data: ArrayLike) -> Any:
        """The result of a launch that was kept for such data, or ``None``."""
        key, arrays = _key_of(purpose, data)
        if not (ready := self._ready.get(key)):
            if not key or self._is_abstract or not (found := self._launches().get(key)):
                return None
            (run, constants), device = found
            ready = run, constants(self._operands_on(device))
            # A GPU's terms are not kept, since the next call may be on another stream.
            if device != "gpu" and math.prod(self._batch_shape._dims or ()) <= _SMALL_BATCH:
                _keep(self._ready, key, ready)
        return ready[0](tuple(arrays) + ready[1])

    def _launches(self) -> dict[Any, Any]:
        signature = self._signature
        if self._has_users_code():
            return self._remember("launches", dict)
        if signature.is_plain:
            return signature.shared
        # Settings and values can decide the batch and the dtype of a count.
        return _shared(signature, self.batch_shape, layouts_of(self._operands_on(None)))

    def _operands_on(self, device: Device | None) -> Arrays:
        if (device == "gpu") != (self._gpu is not None) and device:
            return self._at(self._placement._replace(device=device))._operands_on(device)
        if self._signature.is_plain:
            return tuple([array for array, _ in self._given.values()])
        return self._remember("operands", lambda: tuple(self._arrays().values()))

    # Tracing.

    @property
    def _structure(self) -> Structure:
        def describe(value: Any) -> Any:
            if isinstance(value, Compiled):
                return value._structure
            return None if isinstance(value, Operand) else (tuple, tuple(map(describe, value)))

        if (signature := self._signature).structure is None:
            arguments = ((k, v) for k, v in self._given.items() if _reaches_formula(v))
            signature.structure = type(self), tuple((k, describe(v)) for k, v in arguments)
        return signature.structure

    def _trace(self, method: str) -> Callable[..., Any]:
        """The function that traces the formula of that name, on a symbolic copy."""
        return getattr(self, method)

    @cached
    def _terms(self) -> dict[str, Any]:
        """What a symbolic copy derives at once from its parameters, for every branch to read."""
        return {}

    def _has_users_code(self) -> bool:
        if (signature := self._signature).has_users_code is None:
            parts = (part for _, part in parts_of(self._given) if isinstance(part, Compiled))
            signature.has_users_code = bool(self._users_hooks()) or any(
                part._has_users_code() for part in parts
            )
        return signature.has_users_code

    @classmethod
    def _users_hooks(cls) -> list[str]:
        own = (base for base in cls.__mro__ if not is_library(base))
        return [name for base in own for name in vars(base) if name in cls._hooks]

    def _call_hook(self, name: str, x: Expr) -> Any:
        """On a symbolic copy, with `x` for any argument that the hook takes."""
        raise NotImplementedError

    def _edition(self) -> tuple[Any, ...]:
        """What the users' hooks compute now: a global or closure that they read may have changed.

        Tracing them alone costs far less than tracing a method, which may call them in a search.
        """

        def results(own: Compiled, x: Expr) -> Iterator[Any]:
            for name in own._users_hooks():
                with suppress(Exception):  # The methods that need a faulty hook will say so.
                    result = own._call_hook(name, x)
                    yield from map(as_expr, result if isinstance(result, tuple) else [result])
            for _, part in parts_of(own._given):
                yield from results(part, x)

        def run(x: Expr, *operands: Expr) -> Iterator[Any]:
            return results(_symbolic(self._structure, iter(operands), self.dtype), x)

        return trace(run, [REAL] * (1 + len(self._operands_on(None)))).fingerprint()


def _key_of(purpose: Any, data: Sequence[ArrayLike]) -> tuple[Any, list[Array]]:
    """All but the values of data that needs no reading, and its arrays. Other data has no key."""
    key, arrays = [purpose, settings.jit], []
    for x in data:
        if (kind := type(x)) in _NUMBERS and abs(x) < 1e300:
            x = np.array(x, FLOAT64)
        elif kind is not np.ndarray and not on_gpu(x):
            return None, []
        key += kind, x.shape, x.strides, x.dtype
        arrays.append(x)
    return tuple(key), arrays


@lru_cache(maxsize=128)
def _shared(*form: Any) -> dict[Any, Any]:
    return {}


def _keep(launches: dict[Any, Any], key: Any, launch: Any) -> None:
    if len(launches) >= _MOST_LAUNCHES:
        launches.clear()
    launches[key] = launch


def _reaches_formula(value: Any) -> bool:
    """Arrays and parts do; plain settings do not."""
    is_list = type(value) is tuple and all(isinstance(member, Compiled) for member in value)
    return is_list or isinstance(value, Operand | Compiled)


@lru_cache(maxsize=512)
def _formula(
    structure: Structure, method: str, data: int, parameters: int, dtype: DType, edition: object
) -> Block:
    def run(*operands: Expr) -> Sequence[Expr]:
        own = _symbolic(structure, iter(operands[data:]), dtype)
        result = own._trace(method)(*operands[:data])
        return result if isinstance(result, tuple) else (result,)

    return compile_ready(run, data + parameters)


def _symbolic(structure: Any, scalars: Iterator[Expr], dtype: DType) -> Any:
    if structure is None:
        return next(scalars)
    cls, members = structure
    if cls is tuple:
        return tuple(_symbolic(member, scalars, dtype) for member in members)
    given = {name: _symbolic(member, scalars, dtype) for name, member in members}
    copy = object.__new__(cls)
    copy._set(_given=given, _placement=Placement.requested(None, dtype), **given)
    copy._terms  # noqa: B018
    return copy
