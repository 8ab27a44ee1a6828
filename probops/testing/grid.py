"""The grid of batch shapes and dtypes that a factory's parameters are given."""

import itertools
from collections.abc import Iterator

from probops.arrays.devices import Device, Placement
from probops.shapes import Shape
from probops.testing.case import Case, Factory, failing_as, require, require_refusal
from probops.testing.values import Sizes, Values

Layout = tuple[Sizes, ...]
"""The batch shape of each parameter."""


def cases(factory: Factory, kind: type, device: Device) -> Iterator[Case]:
    """Each case of the grid, once its object is built and has the right batch."""
    Placement.requested(device, None)
    counted = Values._of([], "float64", device)
    plain = factory(counted)
    if not issubclass(type(plain), kind):
        raise TypeError(f"the factory must return a {kind.__name__}, not {plain!r}")
    count, title = counted._asked, type(plain).__name__
    require(plain.batch_shape == (), f"{title} has a batch although no parameter has one")

    for layout, dtype in _grid(count, plain._core_shape()[-1:]):
        case = Case(factory, list(layout), dtype, device)
        with failing_as(f"{title} {case}"):
            got = case.obj.batch_shape
            require(got == case.batch, f"batch_shape is {got}, not {case.batch}")
            require(case.placeholder.batch_shape == got, "Specs give another batch_shape")
            require(case.obj._core_shape() == plain._core_shape(), "the batch changes the event")
        yield case

    for first, second in itertools.combinations(range(count), 2):
        layout = _layout(count, {first: (2,), second: (3,)})
        with failing_as(f"{title} with parameters of batch shapes {list(layout)}"):
            require_refusal("the constructor", factory, Values._of(layout, "float64", device))


def _grid(count: int, last_axis: Shape) -> list[tuple[Layout, str]]:
    """The layouts for so many parameters, each with a dtype. `last_axis` is the event's, if any."""
    layouts = [
        _layout(count, {}),
        *(_layout(count, {i: (2,)}) for i in range(count)),
        ((1, 1),) * count,
        _layout(count, {0: (0,)}),
        _layout(count, {count - 1: (2, 0)}),
        tuple((3,) if i % 2 else (2, 1) for i in range(count)),
    ]
    # Where a batch axis is as long as an event axis, only the values show a mix-up of the two.
    if count and last_axis.size <= 8:
        layouts.append((tuple(last_axis),) * count)
    grid = [(layout, "float64") for layout in dict.fromkeys(layouts)]
    return [*grid, (_layout(count, {0: (2,)}), "float32")] if count else grid


def _layout(count: int, batches: dict[int, Sizes]) -> Layout:
    """With these batch shapes by position, and none elsewhere."""
    return tuple(batches.get(i, ()) for i in range(count))
