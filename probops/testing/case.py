"""One object under test, and the checks that a method of any kind of object gets."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array, Device, move, on_gpu, on_host
from probops.runtime.caching import cached
from probops.shapes import ShapeError, Spec
from probops.testing.values import Sizes, Values

Factory = Callable[[Values], Any]

_TOLERANCE = {"float64": 1e-9, "float32": 1e-3}


class Method(NamedTuple):
    """A call on an object, and the axes that follow the batch in its result."""

    name: str
    call: Callable[..., Array]
    result: Sizes
    argument: Array | None = None
    """For a method that takes one: valid inputs, of shape ``(count, *batch, *core)``."""


def named(name: str, result: Sizes, argument: Array | None = None) -> Method:
    return Method(name, lambda obj, *x: getattr(obj, name)(*x), result, argument)


@contextmanager
def failing_as(case: str) -> Iterator[None]:
    """Turns whatever goes wrong into a failure that names its case."""
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"{case}: {error}") from None
    except Exception as error:
        raise AssertionError(f"{case} raised {type(error).__name__}: {error}") from error


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


def require_refusal(what: str, function: Callable[[Any], Any], argument: Any) -> None:
    try:
        function(argument)
    except ShapeError:
        return
    raise AssertionError(f"{what} must raise ShapeError")


def require_close(got: Array, expected: Array, dtype: str, fault: str) -> None:
    got, expected, tolerance = on_host(got), on_host(expected), _TOLERANCE[dtype]
    size = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    is_close = got.shape == expected.shape and np.allclose(
        got, expected, tolerance, tolerance * size, equal_nan=True
    )
    require(is_close, f"{fault}: got {got}, but expected {expected}")


class Case:
    """One object, whose parameters have these batch shapes."""

    def __init__(self, factory: Factory, batches: list[Sizes], dtype: str, device: Device) -> None:
        self.factory, self.batches, self.dtype, self.device = factory, batches, dtype, device
        self.batch = np.broadcast_shapes(*batches)

    def __str__(self) -> str:
        return f"with {self.dtype} parameters of batch shapes {self.batches}"

    @cached
    def obj(self) -> Any:
        return self.factory(Values._of(self.batches, self.dtype, self.device))

    @cached
    def members(self) -> dict[Sizes, Any]:
        """Each built by the factory from its own parameters alone."""
        return {
            index: self.factory(Values._of(self.batches, self.dtype, self.device, index))
            for index in np.ndindex(self.batch)
        }

    @cached
    def placeholder(self) -> Any:
        """The object again, with a Spec for every parameter."""
        specs = {key: Spec(array.shape, array.dtype) for key, array in self.obj.parameters.items()}
        return self.obj.replace(specs)

    def reporting(self, method: str = "") -> AbstractContextManager[None]:
        name = type(self.obj).__name__
        return failing_as(f"{name}.{method} {self}" if method else f"{name} {self}")

    def put(self, array: Array) -> Array:
        return move(np.array(array, self.dtype), self.device)

    def random(self, low: float, high: float, core: Sizes) -> Array:
        """Inputs for a `Method`."""
        return np.random.default_rng(0).uniform(low, high, (5, *self.batch, *core))

    def require_close(self, got: Array, expected: Array, fault: str) -> None:
        require_close(got, expected, self.dtype, fault)

    def check(self, method: Method) -> None:
        """Shapes, dtypes, Specs and values, unless the object has no such method."""
        with self.reporting(method.name), suppress(NotImplementedError):
            if method.argument is None:
                self._check_call(method, (), self.batch)
            else:
                self._check_inputs(method, method.argument)

    def _check_inputs(self, method: Method, inputs: Array) -> None:
        rank, core = 1 + len(self.batch), inputs.shape[1 + len(self.batch) :]
        self._check_call(method, (inputs,), inputs.shape[:rank])
        one = inputs.reshape(-1, *core)[0] if inputs.size else np.full(core, 0.5)
        self._check_call(method, (one,), self.batch)
        for leading in ((0, *self.batch), (2, *(1 for _ in self.batch))):
            x = np.broadcast_to(one, leading + core)
            self._checked_result(method, (x,), np.broadcast_shapes(leading, self.batch))
        named_input = Spec(["n", *self.batch, *core], self.dtype)
        got = method.call(self.obj, named_input)
        expected = Spec(["n", *self.batch, *method.result], self.dtype)
        require(got == expected, f"{named_input} gives {got}, not {expected}")
        if self.batch and self.batch[-1] > 1:
            misfit = self.put(np.broadcast_to(one, (self.batch[-1] + 1, *core)))
            require_refusal(f"an input of {misfit.shape}", partial(method.call, self.obj), misfit)

    def _check_call(self, method: Method, inputs: tuple[Array, ...], leading: Sizes) -> None:
        result, on = on_host(self._checked_result(method, inputs, leading)), _described(inputs)
        for index, member in self.members.items():
            at = (*(slice(None),) * (len(leading) - len(index)), *index)
            own = [x[at] if len(leading) > len(index) else x for x in inputs]
            expected = method.call(member, *map(self.put, own))
            self.require_close(result[at], expected, f"member {index} differs alone{on}")

    def _checked_result(self, method: Method, inputs: tuple[Array, ...], leading: Sizes) -> Array:
        """Checked in all but its values."""
        shape, on = leading + method.result, _described(inputs)
        result = method.call(self.obj, *map(self.put, inputs))
        require(result.shape == shape, f"the result{on} has shape {result.shape}, not {shape}")
        if inputs or self.obj.parameters:
            require(result.dtype == self.dtype, f"the result{on} has dtype {result.dtype}")
            require(on_gpu(result) == (self.device == "gpu"), "the result is on another device")
        if self.obj.parameters:
            spec = method.call(self.placeholder, *(Spec(x.shape, self.dtype) for x in inputs))
            require(spec == Spec(shape, result.dtype), f"Specs{on} give {spec}, not shape {shape}")
        return result


def _described(inputs: tuple[Array, ...]) -> str:
    return f" for an input of shape {inputs[0].shape}" if inputs else ""
