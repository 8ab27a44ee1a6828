"""What distributions, bijectors and operators have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from operator import getitem, methodcaller
from typing import Any, ClassVar, NoReturn, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from probops.arrays.cuda import check_gpu, current_gpu
from probops.arrays.devices import FLOAT32, Array, Device, DType, Placement, cast, move, on_gpu
from probops.arrays.inputs import (
    CLEAN,
    ArrayLike,
    Labelled,
    Operand,
    is_clean,
    labelled,
    refuse_dask,
)
from probops.arrays.passes import converted
from probops.arrays.selection import Selection
from probops.arrays.storage import as_counts, compact_copy, frozen
from probops.formula.domains import Domain
from probops.interop.dask.deferred import Deferred, as_lazy_operand
from probops.interop.labels import Entry, Marks, Tail, agreed, selected_labels
from probops.objects import attachments
from probops.objects.parameters import Param, alternatives, declared_by
from probops.objects.pickling import builder_of, plain, validate_option
from probops.objects.signatures import Signature, hosted, key_of, signature_of
from probops.objects.trees import Tree, map_parts, parts_of, within
from probops.runtime.publishing import PickledCall, public
from probops.shapes import Shape, ShapeError, Spec, broadcast_named

P = TypeVar("P", bound="Parametrized")

_ANYWHERE = Placement()


class Parametrized(Tree):
    """An immutable object that is wholly described by its class and constructor arguments.

    Each argument is an array (declared by a `Param`), a part (another such object, or a tuple of
    them), or a plain setting. It is kept as it was given, which is what copies and pickles are
    built from, and appears as an attribute in the object's own dtype and on its device.
    """

    _params: Mapping[str, Param] = {}
    _alternatives: ClassVar[Mapping[str, list[str]]] = {}
    _takes_dask: ClassVar[bool] = False
    """Whether the array arguments may be Dask's, as long as there are no parts."""
    _is_built: ClassVar[bool]
    _is_open: ClassVar[bool]
    """Set by a class that leaves it to a subclass's constructor to work out the shapes."""

    _signature: Signature
    _placement: Placement
    _pinned = _ANYWHERE
    """What `to` asked for, where no argument implies it."""
    _gpu: int | None = None
    """Which GPU holds its arrays, if one does."""
    _inherited: Mapping[str, Operand] = {}
    """For arrays that the library passes on, the operands that they came from."""
    _marks: Marks = {}
    """The labels of its axes."""
    _ready: dict[Any, Any]
    """The launches that have this object's constants already."""
    _validate: bool
    _depth: int
    _part_count: int
    _is_abstract: bool
    """Whether a `Spec` stands for any of its arrays. Its methods then give shapes alone."""
    _is_traced: bool
    """Whether it holds a traced array. It is then abstract too, but its hooks run, and record."""
    _is_lazy: bool
    """Whether it holds a Dask array, for which a `Deferred` stands. It is then abstract too."""
    _batch_shape: Shape

    def __init_subclass__(cls) -> None:
        cls._is_built = False
        cls._declare()

    @classmethod
    def _declare(cls) -> None:
        """Runs again for the first object, since cloudpickle fills a class in after making it."""
        cls._params = declared_by(cls)
        cls._alternatives = alternatives(cls._params)
        own = {k: v.domain for k, v in vars(cls).items() if isinstance(v, Param) and v.domain}
        if own:
            cls.domains = own  # type: ignore[attr-defined]

    def __init__(self, *, validate: bool = True, **arguments: Any) -> None:
        self._take(arguments, validate)

    def _take(self, arguments: Mapping[str, Any], validate: bool) -> None:
        """Read the constructor's arguments, and make each an attribute."""
        if not self._is_built:
            self._declare()
            type(self)._is_built = True
        params, inherited, given, has_labels = self._params, self._inherited, {}, False
        key: list[Any] = [type(self), self._pinned]
        for name, value in arguments.items():
            kind, param = type(value), params.get(name)
            is_entries = param and not (param.rank or inherited)
            if is_entries and kind is float:
                given[name] = Operand(frozen(np.array(value)), _ANYWHERE)
                key += name, float
            elif is_entries and kind is np.ndarray and not validate and is_clean(value):
                given[name] = Operand(frozen(value), CLEAN)
                key += name, value.shape, value.strides
            elif value is None and param and (param.optional or name in self._alternatives):
                key += name, None
            else:
                value = given[name] = self._read(name, param, value, validate) if param else value
                has_labels |= type(value) is not Operand
                key += name, key_of(value)
        signature, state = signature_of(*key), vars(self)
        if signature.state is None:
            self._check_arguments(arguments, given)
            signature.work_out(self, given)
            if signature.joins_gpu:
                self._set(_inherited={}, _pinned=self._pinned._replace(device=None))
                return self._take({k: hosted(given.get(k)) for k in arguments}, validate)
        state.update(signature.state or {}, _signature=signature, _given=given, _memo={}, _ready={})
        state["_validate"] = validate
        if self._placement.device == "gpu":
            state["_gpu"] = current_gpu()
        if has_labels:
            self._compare_labels()
        for name, value in given.items():
            state[name] = value.array if signature.is_plain else self._place(name, value)

    def _read(self, name: str, param: Param, value: Any, copy: bool) -> Any:
        if param.rank == 2 and isinstance(value, Parametrized):
            return value
        array, placement = operand = as_lazy_operand(value, f"{type(self).__name__}: {name}")
        if origin := self._inherited.get(name):
            operand, placement = origin, origin.placement
        if array.ndim is not None and array.ndim < param.rank and not param.may_be_scalar:
            raise ShapeError(
                f"{type(self).__name__}: {name} needs at least {param.rank} axes, but has shape "
                f"{array.shape}"
            )
        array = frozen(compact_copy(array) if copy and not isinstance(array, Spec) else array)
        return Operand(array, placement) if type(operand) is Operand else operand.holding(array)

    def _check_arguments(self, arguments: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        """Whatever can be told from the names alone."""
        for forms in filter(None, map(self._alternatives.get, arguments)):
            if len(passed := [name for name in forms if name in given]) != 1:
                raise ValueError(
                    f"{type(self).__name__} takes exactly one of {', '.join(forms)}, but got "
                    f"{' and '.join(passed) or 'none'}"
                )

    def _place(self, name: str, value: Any) -> Any:
        """An argument as it appears as an attribute."""
        if not isinstance(value, Operand):
            return map_parts(value, lambda part: part._at(self._placement))
        dtype = self._placement.dtype
        is_exact = dtype == FLOAT32 and self._params[name].is_count
        array = as_counts(value.array) if is_exact else cast(value.array, dtype)
        if type(array) is Deferred:
            return array.source
        array = move(array, self._placement.device)
        return array if array is value.array else frozen(array)

    def _unpassed(self, name: str) -> Array:
        """The attribute for a parameter that was not passed."""
        return None

    def _compare_labels(self) -> None:
        given, parts = self._given, dict(parts_of(self._given))
        if Labelled not in map(type, given.values()) and not any(p._marks for p in parts.values()):
            return
        entries = [
            Entry.of(name, value, self._axes_of(given, name, self._params[name].rank))
            for name, value in given.items()
            if isinstance(value, Operand)
        ]
        for path, part in parts.items():
            tail = self._axes_of(given, path, len(part._core_shape()))
            entries.append(Entry.of_object(f"{path}.", part, tail))
        self._set(_marks=agreed(type(self).__name__, entries))

    @classmethod
    def _axes_of(cls, given: Mapping[str, Any], path: str, rank: int) -> Tail:
        """What the axes of an argument run over, given that `rank` of them follow its batch."""
        axes = cls._params[path].axes if path in cls._params else None
        return axes(given) if callable(axes) else axes or cls._usual_axes(given, path, rank)

    @classmethod
    def _usual_axes(cls, given: Mapping[str, Any], path: str, rank: int) -> Tail:
        """`_axes_of` a part, or of a parameter that does not say. Here they pair with nothing."""
        return [()] * rank

    def _check_domains(self, domains: Mapping[str, Domain]) -> None:
        """Raise for a parameter outside its domain, unless ``validate=False``."""
        if self._validate:
            arrays = self._arrays() if self._is_lazy else vars(self)
            for name in self._given:
                if name in domains:
                    domains[name]._check(type(self).__name__, name, arrays)

    def _has_values(self, name: str | None = None) -> bool:
        """Whether that array, or else every one, is at hand."""
        return not (isinstance(self._given[name].array, Spec) if name else self._is_abstract)

    def _checks(self, name: str | None = None) -> bool:
        """Whether the constructor should and can check those values."""
        return self._validate and self._has_values(name)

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

    def _batches(self) -> dict[str, Any]:
        """The batch shape of each array and part."""
        shapes: dict[str, Any] = {path: part.batch_shape for path, part in parts_of(self._given)}
        for name, value in self._given.items():
            if isinstance(value, Operand):
                shapes[name] = value.array.shape[: -self._params[name].rank or None]
        return shapes

    def _joint_batch(self, **others: Any) -> Shape:
        """The broadcast of those batches and any others."""
        signature = self._signature
        if signature.batch is not None and not others:
            return signature.batch
        batches = {**self._batches(), **others}
        try:
            batch = broadcast_named(type(self).__name__, batches)
        except ShapeError:
            events = {path: part._core_shape() for path, part in parts_of(self._given)}
            for name, value in self._given.items():
                if isinstance(value, Operand) and (rank := self._params[name].rank):
                    events[name] = value.array.shape[-rank:]
        else:
            signature.batch = batch if signature.is_plain and not others else None
            return batch
        # This fails again, with an error that shows the events too.
        return broadcast_named(type(self).__name__, batches, events)

    def _core_shape(self) -> Shape:
        """The axes that follow the batch: an event's, or a matrix's."""
        return Shape(())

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
                return map_parts(value, lambda p: p._moved(target, validate and p._validate))
            array, (precision, device) = value
            if precision and target.precision:
                exact = self._params[name].is_count and target.precision == "float32"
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

    @property
    def _precise(self) -> Self:
        """The same object in float64."""
        return self._at(Placement("float64", self._placement.device))

    def _check_gpu(self) -> None:
        if self._gpu is not None:
            check_gpu(f"the {type(self).__name__}", self._gpu)

    def __getitem__(self, index: Any) -> Self:
        """Index the batch as NumPy would index an array of the batch's shape."""
        for entry in index if type(index) is tuple else (index,):
            refuse_dask(entry, "an index")
        return self._select(Selection.of(self.batch_shape, index))

    def _select(self, selection: Selection) -> Self:
        selected = self._rebuild({name: self._selected(name, selection) for name in self._given})
        if self._is_bare():
            selected._set(_batch_shape=selection.take_shape(self.batch_shape))
        return selected

    def _trace_key(self) -> tuple[Any, ...]:
        """What a trace of its methods depends on, besides its arguments."""
        return self._pinned, self._validate

    def _is_bare(self) -> bool:
        """Whether no argument carries the batch, so that only indexing can have made one."""
        return not self._batches()

    def _selected(self, name: str, selection: Selection) -> Any:
        value = self._given[name]
        if isinstance(value, Operand):
            array, rank = value.array, self._params[name].rank
            if type(array) is Deferred:
                return Operand(array.taken(selection), value.placement)
            labels = selected_labels(value, selection, rank) if type(value) is Labelled else None
            return labelled(selection.take(array, rank), value.placement, labels)
        return map_parts(value, lambda part: part._select(selection))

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
        built = self._assemble(type(self), arguments, pinned, validate and self._validate)
        if built.batch_shape != self.batch_shape and self._is_bare():
            built._set(_batch_shape=self.batch_shape)
        return built

    def _stand_in(self, shapes: Mapping[str, Shape], placement: Placement) -> Self:
        """An object of this class of which only the shapes are known, these being new."""
        specs = {name: Spec(shape, placement.dtype) for name, shape in shapes.items()}
        return self._moved(placement, validate=False)._rebuild(specs)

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
        built._set(_pinned=pinned, _inherited=operands)
        arrays = {name: operand.array for name, operand in operands.items()}
        builder = builder_of(cls)
        builder.__init__(built, **{**arguments, **arrays}, **validate_option(builder, validate))
        built._set(_validate=self._validate, _inherited={})
        return built

    @classmethod
    def _restored(cls, *, validate: bool = True, **arguments: Any) -> Self:
        """From the arguments that reached the library's constructor. Pickles name this method."""
        built, builder = object.__new__(cls), builder_of(cls)
        builder.__init__(built, **arguments, **validate_option(builder, validate))
        return built

    def __reduce__(self) -> tuple[Any, ...]:
        call = PickledCall(self._recipe())
        if self._pinned != _ANYWHERE:
            call = PickledCall(methodcaller("to", *self._pinned[::-1]), call)
        if self.batch_shape and self._is_bare():
            members = np.zeros(tuple(self.batch_shape), int)
            call = PickledCall(getitem, PickledCall(getitem, call, None), members)
        return call.__reduce__()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _recipe(self) -> Callable[[], Any]:
        """A call that builds this object from public names alone."""
        arguments = self._arguments(self._given)
        values = {k: plain(v) if isinstance(v, Operand) else v for k, v in arguments.items()}
        if builder_of(type(self)).__init__ is not type(self).__init__:
            return partial(self._restored, **values, validate=self._validate)
        return partial(public(type(self)), **values, **validate_option(type(self), self._validate))

    def _shapes(self) -> dict[str, Any]:
        """The shapes that `repr` shows."""
        return {"batch_shape": self.batch_shape}

    def __repr__(self) -> str:
        fields = {**self._shapes(), "dtype": self.dtype, "device": self.device}
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in fields.items())})"

    def _repr_html_(self) -> str:
        return attachments.object_html(self)
