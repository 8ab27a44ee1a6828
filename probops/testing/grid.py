"""The grid of parameter and input shapes, and the checks that every kind of object gets on it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from probops.backend.caching import cached
from probops.backend.devices import Array, Device, Placement, move, on_gpu
from probops.shapes import Shape, ShapeError, Spec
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
    is_checked_by_member: bool = True


def named(name: str, result: Sizes, argument: Array | None = None) -> Method:
    return Method(name, lambda obj, *x: getattr(obj, name)(*x), result, argument)


@contextmanager
def reporting(case: str) -> Iterator[None]:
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


def require_refusal(call: Callable[[], Any], what: str) -> None:
    try:
        call()
    except ShapeError:
        return
    raise AssertionError(f"{what} must raise ShapeError")


def host(array: Array) -> Array:
    return np.asarray(move(array, "cpu"))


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

    def put(self, array: Array) -> Array:
        return move(np.array(array, self.dtype), self.device)

    def random(self, low: float, high: float, core: Sizes) -> Array:
        """Inputs for a `Method`."""
        return np.random.default_rng(0).uniform(low, high, (5, *self.batch, *core))

    def require_close(self, got: Array, expected: Array, fault: str) -> None:
        got, expected, tolerance = host(got), host(expected), _TOLERANCE[self.dtype]
        size = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        is_close = got.shape == expected.shape and np.allclose(
            got, expected, tolerance, tolerance * size, equal_nan=True
        )
        require(is_close, f"{fault}: got {got}, but expected {expected}")

    def check(self, method: Method) -> None:
        """Shapes, dtypes, Specs and values, unless the object has no such method."""
        with reporting(f"{type(self.obj).__name__}.{method.name} {self}"):
            try:
                if method.argument is None:
                    self._check_call(method, (), self.batch)
                else:
                    self._check_inputs(method, method.argument)
            except NotImplementedError:
                return

    def _check_inputs(self, method: Method, inputs: Array) -> None:
        rank, core = 1 + len(self.batch), inputs.shape[1 + len(self.batch) :]
        self._check_call(method, (inputs,), inputs.shape[:rank])
        one = inputs.reshape(-1, *core)[0] if inputs.size else np.full(core, 0.5)
        shapes = [(), (0, *self.batch), (2, *(1 for _ in self.batch))]
        for leading in shapes:
            x = np.broadcast_to(one, leading + core)
            is_compared = method.is_checked_by_member and not leading
            full = np.broadcast_shapes(leading, self.batch)
            self._check_call(method._replace(is_checked_by_member=is_compared), (x,), full)
        named_input = Spec(["n", *self.batch, *core], self.dtype)
        got = method.call(self.obj, named_input)
        expected = Spec(["n", *self.batch, *method.result], self.dtype)
        require(got == expected, f"{named_input} gives {got}, not {expected}")
        if self.batch and self.batch[-1] > 1:
            misfit = self.put(np.broadcast_to(one, (self.batch[-1] + 1, *core)))
            require_refusal(lambda: method.call(self.obj, misfit), f"an input of {misfit.shape}")

    def _check_call(self, method: Method, inputs: tuple[Array, ...], leading: Sizes) -> None:
        shape = leading + method.result
        on = f" for an input of shape {inputs[0].shape}" if inputs else ""
        result = method.call(self.obj, *map(self.put, inputs))
        require(result.shape == shape, f"the result{on} has shape {result.shape}, not {shape}")
        if inputs or self.obj.parameters:
            require(result.dtype == self.dtype, f"the result{on} has dtype {result.dtype}")
            require(on_gpu(result) == (self.device == "gpu"), "the result is on another device")
        if self.obj.parameters:
            spec = method.call(self.placeholder, *(Spec(x.shape, self.dtype) for x in inputs))
            require(spec == Spec(shape, result.dtype), f"Specs{on} give {spec}, not shape {shape}")
        for index, member in self.members.items() if method.is_checked_by_member else ():
            at = (*(slice(None),) * (len(leading) - len(index)), *index)
            own = [x[at] if len(leading) > len(index) else x for x in inputs]
            expected = method.call(member, *map(self.put, own))
            self.require_close(host(result)[at], expected, f"member {index} differs alone{on}")


def cases(factory: Factory, kind: type, device: Device) -> Iterator[Case]:
    """Each case of the grid, once its object is built and has the right batch."""
    Placement.requested(device, None)
    counted = Values._of([], "float64", device)
    plain = factory(counted)
    if not issubclass(type(plain), kind):
        raise TypeError(f"the factory must return a {kind.__name__}, not {plain!r}")
    count, title = counted._asked, type(plain).__name__
    require(plain.batch_shape == (), f"{title} has a batch although no parameter has one")

    def carried(*shapes: Sizes, start: int = 0) -> list[Sizes]:
        return [(), *[()] * start, *shapes, *[()] * count][1 : count + 1]

    alternating = list(itertools.islice(itertools.cycle([(2, 1), (3,)]), count))
    # Where a batch axis is as long as an event axis, only the values show a mix-up of the two.
    like_event = [tuple(plain._core_shape()[-1:])] * count
    layouts = [carried(), *(carried((2,), start=i) for i in range(count))]
    layouts += [[(1, 1)] * count, carried((0,)), carried((2, 0), start=max(count - 1, 0))]
    layouts += [
        alternating,
        *([like_event] if Shape(like_event[0] if count else ()).size <= 8 else []),
    ]
    grid = [(layout, "float64") for layout in layouts] + [(carried((2,)), "float32")] * (count > 0)
    for layout, dtype in dict.fromkeys((tuple(layout), dtype) for layout, dtype in grid):
        case = Case(factory, list(layout), dtype, device)
        with reporting(f"{title} {case}"):
            got = case.obj.batch_shape
            require(got == case.batch, f"batch_shape is {got}, not {case.batch}")
            require(case.placeholder.batch_shape == got, "Specs give another batch_shape")
            require(case.obj._core_shape() == plain._core_shape(), "the batch changes the event")
        yield case

    for first, second in itertools.combinations(range(count), 2):
        layout = tuple({first: (2,), second: (3,)}.get(i, ()) for i in range(count))
        with reporting(f"{title} with parameters of batch shapes {list(layout)}"):
            require_refusal(
                lambda layout=layout: factory(Values._of(layout, "float64", device)),  # type: ignore[misc]
                "the constructor",
            )
