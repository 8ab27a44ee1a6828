"""The matrix of a function of the distances between points, computed a block at a time."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from probops.arrays.devices import Array
from probops.arrays.inputs import ArrayLike
from probops.arrays.matrices import concatenate, dot, matvec, sum_to
from probops.formula.derivatives import with_gradient
from probops.formula.graph import Block, Expr, Value
from probops.formula.rewrite import compile_ready, inlined, interned
from probops.interop.labels import factor_axes
from probops.kernels import Kernel
from probops.linalg.base import LinearOperator
from probops.linalg.gradients.cotangents import Cotangent, weigh
from probops.linalg.gradients.pullbacks import Gradients, Keys
from probops.linalg.unit_products import BLOCK
from probops.objects.parameters import Param
from probops.shapes import Axis, Size, same_size

# One kernel takes this many coordinates; more are added up in further passes.
_COORDINATES = 8
_DISTANCE = "_distance"
_LEFT, _RIGHT = factor_axes("other")
_ITSELF = compile_ready(lambda squared_distance: [squared_distance], 1)


class _Traced(NamedTuple):
    """A function as it was when a matrix was built. That matrix passes it on to its copies."""

    function: Callable[..., Value]
    formula: Block
    """Of the squared distance and the parameters."""


class KernelMatrix(LinearOperator):
    """``function(squared_distance, **parameters)`` between rows of points. It is never stored.

    Parameters
    ----------
    function
        A formula: written with arithmetic and the functions of `probops.formula`. It is called
        once, here, so later changes to what it reads do not reach this matrix. To be pickled, it
        must be defined at the top level of a module.
    points
        Of shape ``(..., m, dimensions)``.
    other
        The points of the columns, of shape ``(..., n, dimensions)``; by default `points`.
    validate
        ``False`` neither checks nor copies the arrays.
    **parameters
        Passed to `function`. Each is a scalar for every member, so its shape is a batch shape.

    Examples
    --------
    >>> def cauchy(squared_distance, length):
    ...     return 1 / (1 + squared_distance / length**2)
    >>> linalg.KernelMatrix(cauchy, [[0], [2]], length=1).to_dense()
    array([[1. , 0.2],
           [0.2, 1. ]])
    """

    points = Param(rank=2, axes=_LEFT)
    other = Param(rank=2, axes=_RIGHT, optional=True)
    _traced: _Traced
    _names: tuple[str, ...]

    def __init__(
        self,
        function: Callable[..., Value],
        points: ArrayLike,
        other: ArrayLike | None = None,
        *,
        validate: bool = True,
        **parameters: ArrayLike,
    ) -> None:
        traced = function if isinstance(function, _Traced) else _trace(function, tuple(parameters))
        if taken := [name for name in parameters if hasattr(type(self), name) or name[0] == "_"]:
            raise ValueError(f"KernelMatrix: a parameter cannot be called {taken[0]!r}")
        params = {**self._params, **dict.fromkeys(parameters, Param())}
        self._set(_params=params, _traced=traced, _names=tuple(parameters))
        arrays = {"points": points, "other": other, **parameters}
        super().__init__(function=traced, **arrays, validate=validate)
        self._set(function=traced.function)
        axes = Axis("points", self.points.shape, -1), Axis("other", self._other.shape, -1)
        same_size("KernelMatrix", *axes, rule="must be of one size, the number of dimensions")
        self._set_shape(self.points.shape[-2], self._other.shape[-2])

    def _recipe(self) -> Callable[[], Any]:
        build: Any = super()._recipe()
        return partial(build, function=self._traced.function)

    def _placed(self) -> tuple[Any, ...]:
        return *super()._placed(), self._traced.formula

    @property
    def _other(self) -> Array:
        return self.points if self.other is None else self.other

    def _between(self, a: Array, b: Array, shape: tuple[int, int], by: Keys = ()) -> list[Array]:
        """The function at points that broadcast to ``batch_shape + shape + (dimensions,)``.

        Its partials by these parameters follow; `_DISTANCE` stands for the squared distance.
        """
        full, total = (*self.batch_shape, *shape), self._xp.zeros(())
        pairs = [points[..., axis] for axis in range(a.shape[-1]) for points in (a, b)]
        while len(pairs) > 2 * _COORDINATES:
            kernel = Kernel(_formula(_ITSELF, _COORDINATES), (), self.device)
            (total,) = kernel.map([total, *pairs[: 2 * _COORDINATES]], full, total.dtype)
            del pairs[: 2 * _COORDINATES]
        parameters = tuple(vars(self)[name][..., None, None] for name in self._names)
        formula = _formula(self._traced.formula, len(pairs) // 2)
        if by:
            operands = [_DISTANCE, *(None for _ in pairs), *self._names]
            formula = with_gradient(formula, tuple(map(operands.index, by)))
        return Kernel(formula, parameters, self.device).map([total, *pairs], full, self.dtype)

    def _entries(self, rows: Array, columns: Array) -> Array:
        a, b = self.points[..., rows, :], self._other[..., columns, :]
        return self._between(a[..., :, None, :], b[..., None, :, :], (len(rows), len(columns)))[0]

    def _matvec(self, v: Array) -> Array:
        step = max(1, BLOCK // max(1, self.batch_shape.size * self._columns))
        rows, columns = self._xp.arange(self._rows), self._xp.arange(self._columns)
        starts = range(0, max(self._rows, 1), step)
        return concatenate([matvec(self._entries(rows[i : i + step], columns), v) for i in starts])

    def _transpose(self) -> LinearOperator:
        if self.other is None:
            return self
        swapped = {"points": self._given["other"], "other": self._given["points"]}
        return self._rebuild(swapped, validate=False)

    def _diagonal(self) -> Array:
        size = min(self._rows, self._columns)
        a, b = (points[..., None, :size, :] for points in (self.points, self._other))
        return self._between(a, b, (1, size))[0][..., 0, :]

    def _root_columns(self) -> Size:
        return self._rows

    def _symmetry(self, eps: float) -> bool | None:
        return True if self.other is None else None

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        xp, names = self._xp, [name for name in self._names if name in keys]
        by = [*names, _DISTANCE] if len(names) < len(keys) else names
        gradients = {name: xp.zeros(vars(self)[name].shape) for name in names}
        by_points, by_other = xp.zeros(self.points.shape), xp.zeros(self._other.shape)
        step = max(1, BLOCK // (len(by) * self.batch_shape.size * self._columns))
        for start in range(0, self._rows, step):
            rows = slice(start, start + step)
            a, b = self.points[..., rows, None, :], self._other[..., None, :, :]
            entries = g.block(rows, slice(None)).dense()
            _, *partials = self._between(a, b, entries.shape[-2:], by)
            for name, slope in zip(names, partials, strict=False):
                gradients[name] += sum_to(dot(entries, slope).sum(axis=-1), gradients[name].shape)
            if _DISTANCE in by:
                slopes = 2 * entries * partials[-1]
                for axis in range(a.shape[-1]):
                    # A function of the distance's root is infinitely steep where points coincide.
                    terms = weigh(a[..., axis] - b[..., axis], slopes, 0)
                    by_points[..., rows, axis] += sum_to(terms.sum(axis=-1), a.shape[:-2])
                    by_other[..., axis] -= sum_to(terms.sum(axis=-2), by_other.shape[:-1])
        if self.other is None:
            return {**gradients, "points": by_points + by_other}
        return {**gradients, "points": by_points, "other": by_other}


def _trace(function: Callable[..., Value], names: tuple[str, ...]) -> _Traced:
    if not callable(function):
        raise TypeError(f"KernelMatrix: function must be callable, not {type(function).__name__}")
    try:
        inspect.signature(function).bind(0, **dict.fromkeys(names))
    except TypeError as error:
        raise TypeError(f"KernelMatrix: function does not fit its parameters: {error}") from None

    def entry(squared_distance: Expr, *parameters: Expr) -> list[Value]:
        return [function(squared_distance, **dict(zip(names, parameters, strict=True)))]

    return _Traced(function, interned(compile_ready(entry, 1 + len(names))))


@lru_cache(maxsize=128)
def _formula(function: Block, coordinates: int) -> Block:
    """Of the squared distance so far, pairs of coordinates, and the parameters."""

    def entry(total: Expr, *operands: Expr) -> list[Expr]:
        for axis in range(coordinates):
            total += (operands[2 * axis] - operands[2 * axis + 1]) ** 2
        return inlined(function, [total, *operands[2 * coordinates :]])

    return compile_ready(entry, 2 * coordinates + len(function.params))
