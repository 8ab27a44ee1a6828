"""The call path: what every public method does around its own work.

A method makes a `Call` of its arguments, works out the shape of its result, and hands the call a
function that computes it. The call runs that function, or answers with a `Spec` if any operand is
one, or with a Dask array whose blocks each make the same call. Hooks therefore see only arrays,
which inside a compiled function may be traced ones.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from probops.arrays.devices import Array, Placement, as_result, cast, full, join, move, on_gpu
from probops.arrays.inputs import Labelled, as_operand, refuse_dask
from probops.graph.control import is_drawn_later
from probops.interop.dask.blockwise import lazy_map
from probops.interop.dask.deferred import Deferred, as_lazy_operand
from probops.interop.labels import Entry, Tail, agreed, plain
from probops.objects.base import Parametrized
from probops.objects.signatures import hosted
from probops.shapes import Shape, Spec, broadcast_named, split_event
from probops.shapes.shape import mismatch
from probops.shapes.spec import is_traced

P = TypeVar("P", bound=Parametrized)


class Observations(Parametrized):
    """Data that is more than an array of values. A call's shape checks see its batch as one."""

    def _check_call(self, call: Call[Any], name: str) -> None:
        """Raise unless the method can take such data as its argument `name`."""
        raise NotImplementedError

    def _answer(self, call: Call[Any]) -> Any:
        """The method's result."""
        raise NotImplementedError


class Call(Generic[P]):
    """A public method of an object, with its arguments read, compared and put on one device.

    Parameters
    ----------
    data
        The arguments that are arrays, by name.
    options
        The other arguments, for a method that can run on Dask's blocks; otherwise ``None``.
    axes
        What the last axes of each array run over, by its name, where that is not the event.
    """

    observations: Observations | None = None

    def __init__(
        self,
        obj: P,
        method: str,
        data: Mapping[str, Any] = {},
        options: Mapping[str, Any] | None = None,
        axes: Mapping[str, Tail | Callable[[int], Tail]] = {},
    ) -> None:
        self.obj, self.method, self.options = obj, method, options
        self.owner = owner = f"{type(obj).__name__}.{method}"
        self.is_lazy, self.is_traced = obj._is_lazy, obj._is_traced
        self.lacks_values = obj._is_abstract and not obj._is_traced
        self.placement, self.operands, self.arrays = obj._placement, dict[str, Any](), list[Array]()
        obj._check_gpu()
        if obj._is_lazy and options is None:
            raise TypeError(f"{owner} takes no lazy (Dask) parameters; call .compute() on them")
        if data:
            self._read(data, axes)

    def _read(self, data: Mapping[str, Any], axes: Mapping[str, Any]) -> None:
        read = as_operand if self.options is None else as_lazy_operand
        for name, value in data.items():
            if isinstance(value, Observations):
                value._check_call(self, name)
                self.is_lazy |= value._is_lazy
                self.is_traced |= value._is_traced
                self.lacks_values |= value._is_abstract and not value._is_traced
            else:
                value = read(value, f"{self.owner}: {name}")
                self.is_lazy |= type(value.array) is Deferred
                self.depends_on(value.array)
            self.operands[name] = value
        if self.lacks_values or Labelled in map(type, self.operands.values()):
            compare_labels(self.owner, self.obj, self.operands, axes)
        self._place()

    def _place(self) -> None:
        if self.is_traced:
            self.obj = hosted(self.obj)
            self.operands = {name: hosted(value) for name, value in self.operands.items()}
        asked, arrays = {f"the {type(self.obj).__name__}": self.obj._placement}, {}
        for name, value in self.operands.items():
            if isinstance(value, Observations):
                self.observations = value
                value = Spec(value.batch_shape), value._placement
            arrays[name], asked[name] = value
        self.placement = join(self.owner, asked)
        self.arrays = [move(array, self.placement.device) for array in arrays.values()]

    @property
    def placed(self) -> P:
        """The object in the result's dtype and on its device."""
        return self.obj._at(self.placement)

    def line_up(self, event: Shape) -> tuple[Shape, Shape]:
        """The broadcast of the batch with the first array's axes before its event; that event."""
        name = next(iter(self.operands))
        leading, event = split_event(self.owner, name, self.arrays[0].shape, event)
        shapes = {name: leading, "batch_shape": self.obj.batch_shape}
        return broadcast_named(self.owner, shapes, {name: event}), event

    def depends_on(self, array: Array) -> None:
        """Take in an argument that the method has read by itself."""
        if isinstance(array, Spec):
            self.is_traced |= array._is_traced
            self.lacks_values |= not array._is_traced

    def includes(self, parts: Mapping[str, Parametrized]) -> None:
        """Take in arguments that are objects, which `place` then brings to the result."""
        for part in parts.values():
            self.is_traced |= part._is_traced
            self.lacks_values |= part._is_abstract and not part._is_traced
        self._place()
        asked = {
            name: (hosted(own) if self.is_traced else own)._placement for name, own in parts.items()
        }
        self.placement = join(self.owner, {"the other arguments": self.placement, **asked})
        self.arrays = [move(array, self.placement.device) for array in self.arrays]

    def place(self, part: Any) -> Any:
        return (hosted(part) if self.is_traced else part)._at(self.placement)

    def draws_with(self, rng: Any) -> None:
        """Inside a compiled function, a key that differs from call to call is traced."""
        if is_drawn_later(rng):
            self.is_traced = True
            self._place()

    def writes_to(self, out: Array | None, shape: Shape) -> None:
        if out is None:
            return
        if self.is_traced or is_traced(out):
            raise TypeError(f"{self.owner}: a traced result cannot go to out=; use what it returns")
        if self.is_lazy:
            raise TypeError(
                f"{self.owner}: a lazy (Dask) result cannot go to out=; call .compute() on the "
                "operands first, or use dask.array.store"
            )
        self.placement = checked_out(self.owner, out, shape, self.placement)
        self.depends_on(out)

    def placeholder(self, shape: Any, dtype: Any = None) -> Array:
        """What stands for a result of that shape where there are no values."""
        return Spec(shape, dtype or self.placement.dtype)

    def answer(
        self,
        compute: Callable[[], Any],
        placeholder: Callable[[], Any],
        by_blocks: Callable[[Call[P], Any], Any] = lazy_map,
    ) -> Any:
        """Choose between arrays, placeholders and Dask. `by_blocks` gets the placeholder."""
        if self.is_traced and (self.is_lazy or self.lacks_values):
            raise TypeError(
                f"{self.owner}: traced arrays cannot meet a Spec or a lazy (Dask) array"
            )
        if self.is_lazy:
            return by_blocks(self, placeholder())
        if self.lacks_values:
            return placeholder()
        with np.errstate(all="ignore"):
            return compute()

    def result(
        self,
        shape: Shape,
        compute: Callable[[], Array],
        out: Array | None = None,
        *,
        is_new: bool = False,
    ) -> Array:
        """`answer` for one array. `compute` may leave it unbroadcast, in any dtype."""
        self.writes_to(out, shape)
        return self.answer(
            lambda: self.full(compute(), shape, out, is_new), lambda: self.placeholder(shape)
        )

    def results(self, shapes: list[Shape], compute: Callable[[], Any]) -> tuple[Array, ...]:
        """`result` for several."""
        return self.answer(
            lambda: tuple(map(self.full, compute(), shapes)),
            lambda: tuple(map(self.placeholder, shapes)),
        )

    def full(
        self, array: Array, shape: Shape, out: Array | None = None, is_new: bool = False
    ) -> Array:
        """As the result: in its dtype and of that shape, and a new array or else `out`."""
        array, dtype = self.placement.xp.asarray(array), self.placement.dtype
        if out is None:
            return as_result(full(array, tuple(shape), dtype, is_new))
        out[...] = cast(array, dtype)
        return out


def compare_labels(
    owner: str, obj: Parametrized, operands: Mapping[str, Any], axes: Mapping[str, Any]
) -> None:
    """Of a method's arguments, with each other and with the object's."""
    entries, event = [], plain(len(obj._core_shape()))
    for name, value in operands.items():
        if isinstance(value, Observations):
            entries.append(Entry.of_object(f"{name}.", value))
        else:
            tail = axes.get(name, event)
            tail = tail(value.array.ndim or 0) if callable(tail) else tail
            entries.append(Entry.of(name, value, tail))
    agreed(owner, [*entries, Entry.of_object("", obj)])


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
