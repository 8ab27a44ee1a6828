"""`jit` and `value_and_grad`."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import update_wrapper
from types import MethodType
from typing import Any

import numpy as np
from numpy import ndarray

from probops.compilation.arguments import Leaves
from probops.compilation.gradients import differentiated
from probops.compilation.tracing import Executable
from probops.graph.nodes import active_trace
from probops.runtime.settings import settings
from probops.shapes.spec import is_traced

MAX_TRACES = 64


def jit(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, traced once for each combination of shapes, dtypes and device, and compiled.

    Parameters
    ----------
    f
        A function in NumPy and probops. It takes and returns arrays, numbers, probops objects, and
        tuples, lists and dicts of them. What it closes over is read when it is traced.

    Examples
    --------
    >>> @po.jit
    ... def tail(t):
    ...     return po.Gamma(np.exp(t[0]), t[1]).sf([1, 2])
    >>> tail(np.array([0.0, 1.0])).round(4)
    array([0.3679, 0.1353])
    """
    return CompiledFunction(f, None)


def value_and_grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """As `jit`, for the pair of a scalar result of `f` and its exact gradient.

    Parameters
    ----------
    f
        As for `jit`.
    argnums
        The position of the argument to differentiate by, or a tuple of positions. A gradient has
        its argument's structure; that of a probops object is a dict keyed as its ``parameters``.

    Examples
    --------
    >>> @po.value_and_grad
    ... def log_density(t):
    ...     return po.Normal(t[0], np.exp(t[1])).log_prob([1, 3]).sum()
    >>> log_density(np.zeros(2))[1]
    array([4., 8.])
    """
    try:
        is_several = isinstance(argnums, Sequence)
        own = tuple(map(operator.index, argnums)) if is_several else operator.index(argnums)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"argnums must be an integer or a tuple of them, not {argnums!r}") from None
    return CompiledFunction(f, own)


class CompiledFunction:
    """Keeps the newest traces. Threads that miss at once each compile, and one result stays.

    The library's own code is not `is_bounded`: it may be of any length, and a long one runs node by
    node.
    """

    __name__: str
    __qualname__: str

    def __init__(
        self,
        function: Callable[..., Any],
        argnums: int | tuple[int, ...] | None,
        is_bounded: bool = True,
    ) -> None:
        if not callable(function):
            raise TypeError(f"only a function can be compiled, not a {type(function).__name__}")
        update_wrapper(self, function, updated=())
        self._function, self._argnums, self._is_bounded = function, argnums, is_bounded
        self._traced = function if argnums is None else differentiated(function, argnums)
        self._label = f"an argument of {getattr(function, '__name__', 'a compiled function')}"
        self._direct: dict[Hashable, Executable] = {}
        self._executables: dict[Hashable, Executable] = {}

    def __call__(self, *args: Any, **options: Any) -> Any:
        # Plain arrays and numbers, like those of an earlier call, need no reading.
        form: Any = settings.jit
        for x in args:
            form = (form, x.shape, x.dtype) if type(x) is ndarray else (form, type(x))
        direct = self._direct.get(form)
        if direct and not options and active_trace() is None:
            return direct.pack(direct.run(args))

        leaves = Leaves((args, options), self._label)
        if active_trace() is not None or any(map(is_traced, leaves.arrays)):
            return self._traced(*args, **options)
        key = leaves.key, settings.jit
        if (executable := self._executables.get(key)) is None:
            executable = Executable(self._traced, (args, options), leaves, self._is_bounded)
            for old in list(self._executables)[: 1 - MAX_TRACES]:
                self._executables.pop(old, None)
                self._direct.clear()
            self._executables[key] = executable
        if all(map(_is_plain, args)) and not options and not executable.sources:
            self._direct[form] = executable
        return executable(leaves)

    def __get__(self, obj: Any, owner: type | None = None) -> Any:
        return self if obj is None else MethodType(self, obj)

    def __reduce__(self) -> Any:
        """A decorated function has lost its name to this one."""
        found: Any = sys.modules.get(self.__module__)
        for name in getattr(self, "__qualname__", "").split("."):
            found = getattr(found, name, None)
        if found is self:
            return self.__qualname__
        if not self._is_bounded:
            return CompiledFunction, (self._function, self._argnums, False)
        if self._argnums is None:
            return jit, (self._function,)
        return value_and_grad, (self._function, self._argnums)

    def __repr__(self) -> str:
        return f"{'jit' if self._argnums is None else 'value_and_grad'}({self._function!r})"


def _is_plain(x: Any) -> bool:
    return x.dtype.kind in "fiub" if type(x) is ndarray else type(x) in (float, np.float64, bool)
