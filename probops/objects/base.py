"""What distributions, bijectors and operators have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from operator import methodcaller
from typing import Any, ClassVar, NoReturn, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from probops.arrays.cuda import check_gpu, current_gpu
from probops.arrays.devices import (
    FLOAT32,
    Array,
    Device,
    DType,
    Placement,
    cast,
    join,
    move,
    on_gpu,
)
from probops.arrays.inputs import (
    ArrayLike,
    Labelled,
    Operand,
    as_lazy_operand,
    as_operand,
    labelled,
)
from probops.arrays.passes import converted
from probops.arrays.selection import Selection
from probops.arrays.storage import as_counts, compact_copy, frozen
from probops.interop.dask.deferred import Deferred, refuse_dask
from probops.interop.labels import Marks, check_call, marks_of, selected_labels
from probops.objects.pickling import PickledCall, builder_of, validate_option
from probops.shapes import Shape, ShapeError, Spec, broadcast_named

T = TypeVar("T")
P = TypeVar("P", bound="Parametrized")

_ANYWHERE = Placement()

MAX_NESTING = 32
# A part counts at each use, so a few levels of repeats could otherwise stand for billions.
MAX_PARTS = 100_000


class Parametrized:
    """An immutable object that is wholly described by its class and constructor arguments.

    Each argument is an array (those named in `_ranks`), a part (another such object, or a tuple
    of them), or a plain setting. It is kept as it was given, which is what copies and pickles are
    built from, and appears as an attribute in the object's own dtype and on its device.
    """

    _ranks: ClassVar[Mapping[str, int]] = {}
    """For each array argument, how many of its last axes are not batch axes."""
    _counts: ClassVar[frozenset[str]] = frozenset()
    """Array arguments that float32 must not round."""
    _may_be_scalar: ClassVar[frozenset[str]] = frozenset()
    """Array arguments whose event axes may be left out."""
    _takes_dask: ClassVar[bool] = False
    """Whether the array arguments may be Dask's, as long as there are no parts."""

    _given: dict[str, Any]
    """The constructor's arguments, with an `Operand` for each array."""
    _placement: Placement
    _gpu: int | None = None
    """Which GPU holds its arrays, if one does."""
    _pinned = _ANYWHERE
    """What `to` asked for, where no argument implies it."""
    _inherited: Mapping[str, Placement] = {}
    """For arrays that the library passes on, the placement of the value that they came from."""
    _inherited_labels: Mapping[str, Mapping[int, Any]] = {}
    """Likewise, that value's pandas labels."""
    _marks: Marks = {}
    """The pandas labels of its axes."""
    _validate: bool
    _depth: int
    _part_count: int
    _is_abstract = False
    """Whether a `Spec` stands for any of its arrays. Its methods then give shapes alone."""
    _is_lazy = False
    """Whether it holds a Dask array, for which a `Deferred` stands. It is then abstract too."""
    _batch_shape: Shape

    def __init__(self, *, validate: bool = True, **arguments: Any) -> None:
        owner = type(self).__name__
        given = {name: self._read(name, value, validate) for name, value in arguments.items()}
        asked = {name: v.placement for name, v in given.items() if isinstance(v, Operand)}
        depth, count = 1, 0
        is_abstract = self._is_abstract or any(isinstance(given[k].array, Spec) for k in asked)
        has_labels = Labelled in map(type, given.values())
        for path, part in parts_of(given):
            has_labels |= bool(part._marks)
            asked[path] = part._placement
            depth, count = max(depth, part._depth + 1), count + part._part_count + 1
            is_abstract |= part._is_abstract
        if depth > MAX_NESTING:
            raise ValueError(f"{owner}: objects cannot be nested more than {MAX_NESTING} deep")
        if count > MAX_PARTS:
            raise ValueError(f"{owner}: an object cannot have more than {MAX_PARTS:,} parts in all")
        if has_labels:
            self._set(_marks=marks_of(type(self), given, self._ranks, parts_of(given)))
        if is_abstract:
            self._set(_is_lazy=_holds_dask(owner, given, self._takes_dask))

        placement, pinned = join(owner, asked), self._pinned
        if any(pinned):
            precision, device = placement
            pinned = Placement(
                None if precision else pinned.precision, None if device else pinned.device
            )
            placement = Placement(precision or pinned.precision, device or pinned.device)
        if placement.device == "gpu":
            self._set(_gpu=current_gpu())
        self._set(_given=given, _placement=placement, _pinned=pinned, _part_count=count)
        self._set(_validate=validate, _depth=depth, _is_abstract=is_abstract, _memo={})
        self._set(**{name: self._place(name, value) for name, value in given.items()})

    def _read(self, name: str, value: Any, copy: bool) -> Any:
        if name not in self._ranks or (self._ranks[name] == 2 and isinstance(value, Parametrized)):
            return value  # Where a matrix is asked for, an operator may stand.
        if type(value) is float and not self._ranks[name] and name not in self._inherited:
            return Operand(frozen(np.array(value)), _ANYWHERE)
        label = f"{type(self).__name__}: {name}"
        array, placement = operand = as_lazy_operand(value, label)
        labels = operand.labels if type(operand) is Labelled else self._inherited_labels.get(name)
        placement = self._inherited.get(name, placement)
        rank = self._ranks[name] if array.ndim is None else array.ndim
        if rank < self._ranks[name] and name not in self._may_be_scalar:
            raise ShapeError(
                f"{label} needs at least {self._ranks[name]} axes, but has shape {array.shape}"
            )
        is_copied = copy and not isinstance(array, Spec)
        return labelled(frozen(compact_copy(array) if is_copied else array), placement, labels)

    def _place(self, name: str, value: Any) -> Any:
        """An argument as it appears as an attribute."""
        if isinstance(value, Operand):
            dtype = self._placement.dtype
            is_exact = name in self._counts and dtype == FLOAT32
            array = as_counts(value.array) if is_exact else cast(value.array, dtype)
            if type(array) is Deferred:
                return array.source
            array = move(array, self._placement.device)
            return array if array is value.array else frozen(array)
        return _map_parts(value, lambda part: part._at(self._placement))

    def _set(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable; use .replace() for a new one")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable")

    @property
    def batch_shape(self) -> Shape:
        """The shape of the batch of objects that this one stands for."""
        return self._batch_shape

    @property
    def dtype(self) -> DType:
        """float32 or float64. An object built from no float array takes on what it meets."""
        return self._placement.dtype

    @property
    def device(self) -> Device:
        """``"cpu"`` or ``"gpu"``. An object built from no array takes on what it meets."""
        return self._placement.device or "cpu"

    @property
    def parameters(self) -> dict[str, Array]:
        """The arrays that were passed, read-only, by their dotted paths."""
        if self._is_lazy:
            return {key: vars(obj)[name] for key, (obj, name) in self._holders().items()}
        # CuPy has no read-only arrays.
        return {key: a.copy() if on_gpu(a) else frozen(a) for key, a in self._arrays().items()}

    def count_params(self) -> int:
        """The number of elements in `parameters`, as they were passed.

        Raises
        ------
        ShapeError
            If a size is named or unknown.

        Examples
        --------
        >>> linalg.LowRankUpdate(linalg.Diag(po.Spec([1000])), po.Spec([1000, 8])).count_params()
        9000
        """
        shapes = {key: Shape(array.shape) for key, array in self._arrays().items()}
        for key, shape in shapes.items():
            if not shape.is_fully_defined:
                names = [size for size in shape if isinstance(size, str)] if shape.rank else []
                cause = f"the size {names[0]!r} is free" if names else "a size is unknown"
                raise ShapeError(
                    f"{type(self).__name__}.count_params: {key} has shape {shape}, and {cause}"
                )
        return sum(shape.size for shape in shapes.values())

    def _arrays(self) -> dict[str, Array]:
        """`parameters` without copies, and with a `Deferred` for each Dask array."""
        arrays = {}
        for name, given in self._given.items():
            if isinstance(given, Operand):
                arrays[name] = given.array if type(given.array) is Deferred else vars(self)[name]
                continue
            for path, part in parts_of({name: vars(self)[name]}):
                arrays.update(under(path, part._arrays()))
        return arrays

    def _holders(self) -> dict[str, tuple[Parametrized, str]]:
        """For each key of `parameters`, the innermost object that holds it, and its name there."""
        holders: dict[str, tuple[Parametrized, str]] = {}
        for name, given in self._given.items():
            if isinstance(given, Operand):
                holders[name] = self, name
                continue
            for path, part in parts_of({name: vars(self)[name]}):
                holders.update(under(path, part._holders()))
        return holders

    def _given_operands(self) -> dict[str, Operand]:
        """For each key of `parameters`, what its holder was given."""
        return {key: holder._given[name] for key, (holder, name) in self._holders().items()}

    def _batches(self) -> dict[str, Any]:
        """The batch shape of each array and part."""
        shapes: dict[str, Any] = {path: part.batch_shape for path, part in parts_of(self._given)}
        for name, value in self._given.items():
            if isinstance(value, Operand):
                shapes[name] = value.array.shape[: -self._ranks[name] or None]
        return shapes

    def _joint_batch(self, **others: Any) -> Shape:
        """The broadcast of those batches and any others."""
        batches = {**self._batches(), **others}
        try:
            return broadcast_named(type(self).__name__, batches)
        except ShapeError:
            events = {path: part._core_shape() for path, part in parts_of(self._given)}
        for name, value in self._given.items():
            if isinstance(value, Operand) and self._ranks[name]:
                events[name] = value.array.shape[-self._ranks[name] :]
        return broadcast_named(type(self).__name__, batches, events)

    def _core_shape(self) -> Shape:
        """The axes that follow the batch: an event's, or a matrix's."""
        return Shape(())

    def _lacks_values(self, *arrays: Array) -> bool:
        """Whether a method that takes these can give no more than its result's `Spec`."""
        return self._is_abstract or any(isinstance(array, Spec) for array in arrays)

    def replace(self, mapping: Mapping[str, ArrayLike]) -> Self:
        """A new object with other values for some keys of `parameters`.

        Examples
        --------
        >>> po.Normal(0, 1).replace({"loc": [1, 2]}).mean()
        array([1., 2.])
        """
        known = self._arrays()
        if unknown := [key for key in mapping if key not in known]:
            raise ValueError(
                f"{type(self).__name__} has no parameter {unknown[0]!r}; it has {list(known)}"
            )
        changes = {key: value for key, value in mapping.items() if "." not in key}
        for path, part in parts_of(self._given):
            if inner := {key: mapping[f"{path}.{key}"] for key in within(path, mapping)}:
                name, _, position = path.partition(".")
                if position:
                    members = list(changes.get(name, self._given[name]))
                    members[int(position)] = part.replace(inner)
                    changes[name] = tuple(members)
                else:
                    changes[name] = part.replace(inner)
        return self._rebuild(changes)

    def to(self, device: Device | None = None, dtype: DTypeLike | None = None) -> Self:
        """The same object on another device, in another dtype, or both.

        Examples
        --------
        >>> po.Normal(0, 1).to(dtype="float32").mean()
        np.float32(0.0)
        """
        return self._moved(Placement.requested(device, dtype), self._validate)

    def _moved(self, target: Placement, validate: bool) -> Self:
        def convert(name: str, value: Any) -> Any:
            if not isinstance(value, Operand):
                return _map_parts(value, lambda p: p._moved(target, validate and p._validate))
            array, (precision, device) = value
            if precision and target.precision:
                exact = name in self._counts and target.precision == "float32"
                array = as_counts(array) if exact else converted(array, target.dtype)
                precision = None if array.dtype.kind == "i" else target.precision
            if device and target.device:
                if type(array) is Deferred and target.device == "gpu":
                    refuse_dask(array.source, f"{type(self).__name__}.to: {name}")
                array, device = move(array, target.device), target.device
            return labelled(array, Placement(precision, device), getattr(value, "labels", None))

        changes = {name: convert(name, value) for name, value in self._given.items()}
        return self._rebuild(changes, target, validate)

    def _at(self, placement: Placement) -> Self:
        """This object as it takes part in a call whose result has that placement."""
        self._check_gpu()
        if placement.dtype == self.dtype and (placement.device or "cpu") == self.device:
            return self
        key = placement, current_gpu() if placement.device == "gpu" else None
        return self._remember(key, lambda: self._moved(placement, validate=False))

    def _check_gpu(self) -> None:
        if self._gpu is not None:
            check_gpu(f"the {type(self).__name__}", self._gpu)

    def _remember(self, key: object, compute: Callable[[], T]) -> T:
        memo = vars(self)["_memo"]
        return memo[key] if key in memo else memo.setdefault(key, compute())

    def _meet(self, method: str, **values: ArrayLike) -> tuple[Placement, list[Array]]:
        """Read a method's arguments: the result's placement, and the arrays on its device."""
        self._check_gpu()
        owner = f"{type(self).__name__}.{method}"
        operands = {name: as_operand(value, f"{owner}: {name}") for name, value in values.items()}
        if self._is_lazy:
            raise TypeError(f"{owner} takes no lazy (Dask) parameters; call .compute() on them")
        if Labelled in map(type, operands.values()):
            check_call(owner, self, method, operands)
        asked = {name: operand.placement for name, operand in operands.items()}
        placement = join(owner, {f"the {type(self).__name__}": self._placement, **asked})
        return placement, [move(array, placement.device) for array, _ in operands.values()]

    def __getitem__(self, index: Any) -> Self:
        """Index the batch as NumPy would index an array of the batch's shape."""
        for entry in index if type(index) is tuple else (index,):
            refuse_dask(entry, "an index")
        return self._select(Selection.of(self.batch_shape, index))

    def _select(self, selection: Selection) -> Self:
        return self._rebuild({name: self._selected(name, selection) for name in self._given})

    def _selected(self, name: str, selection: Selection) -> Any:
        value = self._given[name]
        if isinstance(value, Operand):
            array, rank = value.array, self._ranks[name]
            if type(array) is Deferred:
                return Operand(array.taken(selection), value.placement)
            labels = selected_labels(value, selection, rank) if type(value) is Labelled else None
            return labelled(selection.take(array, rank), value.placement, labels)
        return _map_parts(value, lambda part: part._select(selection))

    def __iter__(self) -> Iterator[Self]:
        if not self.batch_shape:
            raise TypeError(f"cannot iterate over a {type(self).__name__} that has no batch")
        return (self[position] for position in range(self.batch_shape[:1].size))

    def _arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Keyword arguments for the constructor, from what it gave to this class's."""
        return dict(given)

    def _rebuild(
        self, changes: Mapping[str, Any], target: Placement | None = None, validate: bool = True
    ) -> Self:
        """With other values for some of the constructor's arguments, and pinned to `target`."""
        precision, device = target or Placement()
        pinned = Placement(precision or self._pinned.precision, device or self._pinned.device)
        arguments = self._arguments({**self._given, **changes})
        return self._assemble(type(self), arguments, pinned, validate and self._validate)

    def _derive(self, cls: type[P], **arguments: Any) -> P:
        """An object made from this one's arrays, which need no check and no copy."""
        for name, value in arguments.items():
            if isinstance(value, np.ndarray | np.generic | Spec) or on_gpu(value):
                arguments[name] = Operand(value[...], self._placement)
        return self._assemble(cls, arguments, self._placement, validate=False)

    def _assemble(
        self, cls: type[P], arguments: Mapping[str, Any], pinned: Placement, validate: bool
    ) -> P:
        """Constructors take plain arrays, so what else an `Operand` knows is set beforehand."""
        operands = {name: v for name, v in arguments.items() if isinstance(v, Operand)}
        built = object.__new__(cls)
        built._set(_pinned=pinned, _inherited={k: v.placement for k, v in operands.items()})
        if labels := {k: v.labels for k, v in operands.items() if type(v) is Labelled}:
            built._set(_inherited_labels=labels)
        arrays = {name: operand.array for name, operand in operands.items()}
        builder = builder_of(cls)
        builder.__init__(built, **{**arguments, **arrays}, **validate_option(builder, validate))
        built._set(_validate=self._validate)
        return built

    @classmethod
    def _restored(cls, *, validate: bool = True, **arguments: Any) -> Self:
        """From the arguments that reached the library's constructor. Pickles name this method."""
        built, builder = object.__new__(cls), builder_of(cls)
        builder.__init__(built, **arguments, **validate_option(builder, validate))
        return built

    def _equals(self, other: Parametrized) -> bool:
        """Whether the two are built alike from equal values."""
        return type(other) is type(self) and _same(self._placed(), other._placed())

    def _placed(self) -> tuple[Any, ...]:
        return tuple((name, vars(self)[name]) for name in self._given)

    def __reduce__(self) -> tuple[Any, ...]:
        build = self._recipe()
        if self._pinned == Placement():
            return build, ()
        pin = methodcaller("to", self._pinned.device, self._pinned.precision)
        return pin, (PickledCall(build),)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _recipe(self) -> Callable[[], Any]:
        """A call that builds this object from public names alone."""
        arguments = self._arguments(self._given)
        plain = {k: v.plain() if isinstance(v, Operand) else v for k, v in arguments.items()}
        if builder_of(type(self)).__init__ is not type(self).__init__:
            return partial(self._restored, **plain, validate=self._validate)
        return partial(type(self), **plain, **validate_option(type(self), self._validate))

    def _shapes(self) -> dict[str, Any]:
        """The shapes that `repr` shows."""
        return {"batch_shape": self.batch_shape}

    def __repr__(self) -> str:
        fields = {**self._shapes(), "dtype": self.dtype, "device": self.device}
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in fields.items())})"

    def _repr_html_(self) -> str:
        from probops.plotting import object_html

        return object_html(self)


def under(path: str, entries: Mapping[str, T]) -> dict[str, T]:
    """A part's entries, by its owner's keys."""
    return {f"{path}.{key}": value for key, value in entries.items()}


def within(path: str, keys: Iterable[str]) -> list[str]:
    """Those of an owner's keys that belong to a part, as the part knows them."""
    return [key.removeprefix(f"{path}.") for key in keys if key.startswith(f"{path}.")]


def _holds_dask(owner: str, given: Mapping[str, Any], is_allowed: bool) -> bool:
    """Raises for a Dask array of its own, unless that is allowed and there are no parts."""
    parts = [part._is_lazy for _, part in parts_of(given)]
    for name, value in given.items():
        if isinstance(value, Operand) and type(value.array) is Deferred:
            if parts or not is_allowed:
                refuse_dask(value.array.source, f"{owner}: {name}")
            return True
    return any(parts)


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if isinstance(a, Parametrized):
        return a._equals(b)
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, Spec):
        return False  # Two placeholders may stand for different values.
    return a.shape == b.shape and bool((a == b).all()) if hasattr(a, "ndim") else a == b


def parts_of(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Parametrized]]:
    """The objects among a constructor's arguments, each with its dotted path."""
    for name, value in arguments.items():
        if isinstance(value, Parametrized):
            yield name, value
        elif type(value) is tuple:
            yield from (
                (f"{name}.{i}", v) for i, v in enumerate(value) if isinstance(v, Parametrized)
            )


def _map_parts(value: Any, function: Callable[[Parametrized], Any]) -> Any:
    if type(value) is tuple:
        return tuple(_map_parts(member, function) for member in value)
    return function(value) if isinstance(value, Parametrized) else value
