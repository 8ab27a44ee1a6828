"""A placeholder for an array: its shape and dtype, and what array operations make of those."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partialmethod
from numbers import Number
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from probops.shapes.broadcast import broadcast_named
from probops.shapes.clashes import Axis, same_size
from probops.shapes.indexing import indexed
from probops.shapes.shape import Shape, ShapeLike, shape_of
from probops.shapes.sizes import ShapeError, size_sum


class NoValues(TypeError):
    """The values of a `Spec` were asked for."""


class Spec(NDArrayOperatorsMixin):
    """Stands in for an array in any constructor or method, which then returns a `Spec`.

    The call runs the same shape checks, and allocates and compiles nothing. Arithmetic, ``@``,
    indexing, NumPy's ufuncs and reductions, ``where``, ``concatenate`` and ``stack`` work on it
    too. Two Specs are equal if their shapes and dtypes are.

    Parameters
    ----------
    shape
        A `Shape`, or what makes one. Sizes may be unknown or named.
    dtype
        Of real numbers, integers or booleans.

    Examples
    --------
    >>> po.Normal(po.Spec(["groups"]), 1).log_prob(po.Spec([10**9, 1]))
    Spec([1000000000, 'groups'], 'float64')
    """

    __slots__ = ("dtype", "shape")
    _is_traced = False
    shape: Shape
    dtype: np.dtype[Any]

    def __init__(self, shape: ShapeLike, dtype: DTypeLike = "float64") -> None:
        if np.dtype(dtype).kind not in "fiub":
            raise TypeError(f"a Spec stands for real numbers, not {np.dtype(dtype)}")
        object.__setattr__(self, "shape", Shape(shape))
        object.__setattr__(self, "dtype", np.dtype(dtype))

    @property
    def ndim(self) -> int | None:
        """The rank, or ``None`` if that is unknown."""
        return self.shape.rank

    @property
    def size(self) -> int:
        """The number of elements. Raises `ShapeError` unless the shape is fully defined."""
        return self.shape.size

    def __len__(self) -> int:
        return self.shape.with_rank_at_least(1)[:1].size

    @property
    def T(self) -> Spec:
        """With the axes reversed."""
        return Spec(self.shape[::-1], self.dtype)

    def astype(self, dtype: DTypeLike) -> Spec:
        """With another dtype."""
        return Spec(self.shape, dtype)

    def reshape(self, *shape: Any) -> Spec:
        """See `Shape.reshape`."""
        return Spec(self.shape.reshape(shape[0] if len(shape) == 1 else shape), self.dtype)

    def __getitem__(self, index: Any) -> Spec:
        return Spec(indexed(self.shape, index), self.dtype)

    def _reduce(self, name: str, axis: Any = None, *, keepdims: bool = False) -> Spec:
        dtype = getattr(np.ones(1, self.dtype), name)().dtype
        if self.ndim is None:
            return Spec(() if axis is None and not keepdims else None, dtype)
        axes = range(self.ndim) if axis is None else normalize_axis_tuple(axis, self.ndim)
        kept = Shape(1 if position in axes else size for position, size in enumerate(self.shape))
        return Spec(kept if keepdims else kept.squeeze(tuple(axes)), dtype)

    sum, mean = partialmethod(_reduce, "sum"), partialmethod(_reduce, "mean")
    min, max = partialmethod(_reduce, "min"), partialmethod(_reduce, "max")
    any, all = partialmethod(_reduce, "any"), partialmethod(_reduce, "all")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.nout != 1 or (ufunc.signature and ufunc is not np.matmul):
            self._refuse()
        dtype = _dtype_of(ufunc, inputs)
        if ufunc is np.matmul:
            return Spec(_product_shape(*map(shape_of, inputs)), dtype)
        return Spec(_joint_shape(ufunc.__name__, inputs), options.get("dtype") or dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in (np.sum, np.mean, np.min, np.max, np.any, np.all, np.reshape):
            return getattr(args[0], function.__name__)(*args[1:], **options)
        if function is np.where and len(args) == 3:
            return Spec(_joint_shape("where", args), _dtype_of(np.where, args))
        if function in (np.concatenate, np.stack):
            return _joined(function, *args, **options)
        self._refuse()

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise NoValues(f"{self} has a shape and a dtype, but no values to compute this from")

    __array__ = __bool__ = __float__ = __int__ = __iter__ = _refuse

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Number | np.ndarray):
            return self.__array_ufunc__(np.equal, "__call__", self, other)
        return isinstance(other, Spec) and (self.shape, self.dtype) == (other.shape, other.dtype)

    def __ne__(self, other: object) -> Any:
        same = self == other
        return same if isinstance(same, Spec) else not same

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Spec is immutable")

    def __reduce__(self) -> tuple[Any, ...]:
        return Spec, (self.shape._dims, self.dtype.name)

    def __repr__(self) -> str:
        return f"Spec({None if self.ndim is None else list(self.shape)}, {self.dtype.name!r})"


def is_traced(value: object) -> bool:
    """Whether it is an array of a compiled function, for which arithmetic records steps."""
    return isinstance(value, Spec) and value._is_traced


def _joint_shape(owner: str, inputs: Sequence[Any]) -> Shape:
    return broadcast_named(owner, {f"x{i + 1}": shape_of(x) for i, x in enumerate(inputs)})


def _dtype_of(function: Callable[..., Any], inputs: Sequence[Any]) -> DTypeLike:
    """By running the function on one element of each input; Python numbers stay weak."""

    def sample(x: Any) -> Any:
        if isinstance(x, Number):
            return x
        return np.ones(1, x.dtype if hasattr(x, "dtype") else np.asarray(x).dtype)

    with np.errstate(all="ignore"):
        return function(*map(sample, inputs)).dtype


def _product_shape(a: Shape, b: Shape) -> Shape:
    same_size("matmul", Axis("a", a, -1), Axis("b", b, -1 if b.rank == 1 else -2))
    rows, columns = (Shape(() if s.rank == 1 else [s[axis]]) for s, axis in ((a, -2), (b, -1)))
    batch = broadcast_named("matmul", {"a": a[:-2], "b": b[:-2]}, {"a": a[-2:], "b": b[-2:]})
    return batch + rows + columns


def _joined(function: Callable[..., Any], arrays: Sequence[Any], axis: int = 0) -> Spec:
    dtype = _dtype_of(lambda *samples: np.result_type(*samples).type(), arrays)
    shapes = list(map(shape_of, arrays))
    ranks = {shape.rank for shape in shapes} - {None}
    if len(ranks) > 1:
        raise ShapeError(f"{function.__name__}: the shapes {shapes} differ in rank")
    if not ranks:
        return Spec(None, dtype)
    rank = len(next(shape for shape in shapes if shape.rank is not None))
    axis = normalize_axis_index(axis, rank + (function is np.stack))
    sizes = [
        size_sum(shape[a] for shape in shapes)
        if a + rank == axis and function is np.concatenate
        else same_size(function.__name__, *(Axis(f"[{i}]", s, a) for i, s in enumerate(shapes)))
        for a in range(-rank, 0)
    ]
    if function is np.stack:
        sizes.insert(axis, len(shapes))
    return Spec(sizes, dtype)
