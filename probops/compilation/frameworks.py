"""A compiled function as one differentiable step of PyTorch or JAX.

Its value and gradient are computed together on the CPU, and the framework scales that gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial, reduce, wraps
from importlib import import_module
from types import MethodType
from typing import Any, NoReturn

import numpy as np

from probops.arrays.devices import FLOAT32, Array, move
from probops.compilation.arguments import holds_numbers
from probops.compilation.functions import MAX_TRACES, CompiledFunction, jit, value_and_grad
from probops.compilation.gradients import as_scalar
from probops.graph.nodes import Trace, Type, parameter

Positions = tuple[int, ...]
Layout = Callable[[Iterator[Any]], Any]
"""Puts leaves back into a call's ``(args, options)``. Calls that nest alike have equal layouts."""


def to_torch(f: Callable[..., Any]) -> Callable[..., Any]:
    """A scalar function of arrays as a function of tensors, through which autograd passes.

    Parameters
    ----------
    f
        A function in NumPy and probops, as for `jit`, or the `value_and_grad` of one. Tensors may
        be passed by position or keyword, and inside tuples, lists and dicts. It runs on the CPU.
        Its result gets the device and the widest floating dtype of the tensors. Asking for a
        second derivative raises `NotImplementedError`.

    Examples
    --------
    >>> import torch  # doctest: +SKIP
    >>> loss = po.to_torch(lambda mu: -po.Normal(mu, 1).log_prob([1, 3]).sum())  # doctest: +SKIP
    >>> mu = torch.zeros((), requires_grad=True)  # doctest: +SKIP
    >>> torch.autograd.grad(loss(mu), mu)  # doctest: +SKIP
    (tensor(-4.),)
    """
    torch, model_for = import_module("torch"), _models(f, "to_torch")

    @wraps(f, updated=())
    def of_tensors(*args: Any, **options: Any) -> Any:
        leaves: list[Any] = []
        model, is_on = model_for(_flatten((args, options), leaves)), torch.is_grad_enabled()
        wanted = tuple(i for i, x in enumerate(leaves) if is_on and getattr(x, "requires_grad", 0))
        return _torch_step().apply(model, wanted, *leaves)[0]

    return of_tensors


def _flatten(tree: Any, leaves: list[Any]) -> Layout:
    """Autograd sees only a step's own arguments, and PyTorch's tree functions are private."""
    if isinstance(tree, dict):
        return _Container(dict, tuple(tree), tuple(_flatten(x, leaves) for x in tree.values()))
    if isinstance(tree, tuple) or (isinstance(tree, list) and not holds_numbers(tree)):
        return _Container(type(tree), (), tuple(_flatten(x, leaves) for x in tree))
    leaves.append(tree)
    return next


@dataclass(frozen=True)
class _Container:
    kind: type
    keys: tuple[Any, ...]
    members: tuple[Layout, ...]

    def __call__(self, leaves: Iterator[Any]) -> Any:
        members = [member(leaves) for member in self.members]
        if self.kind is dict:
            return dict(zip(self.keys, members, strict=True))
        return (
            members if issubclass(self.kind, list) else getattr(self.kind, "_make", tuple)(members)
        )


@cache
def _torch_step() -> Any:
    torch = import_module("torch")

    def as_array(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        return (x.float() if x.is_floating_point() and x.itemsize < 4 else x).numpy(force=True)

    class Compiled(torch.autograd.Function):  # type: ignore[misc,name-defined]
        """The gradients are outputs too, so that a second derivative comes back here and fails."""

        @staticmethod
        def forward(model: _Model, wanted: Positions, *args: Any) -> Any:
            tensors = [x for x in args if isinstance(x, torch.Tensor)]
            reals = [x.dtype for x in tensors if x.is_floating_point()]
            dtype = reduce(torch.promote_types, reals or [torch.get_default_dtype()])
            value, *slopes = map(torch.from_numpy, model.run(wanted, list(map(as_array, args))))
            value = value.to(tensors[0].device if tensors else None, dtype)
            return value, *(slope.to(args[i]) for i, slope in zip(wanted, slopes, strict=True))

        @staticmethod
        def setup_context(context: Any, inputs: Any, outputs: Any) -> None:
            context.wanted, context.count = inputs[1], len(inputs) - 2
            context.save_for_backward(*outputs[1:])
            context.set_materialize_grads(False)

        @staticmethod
        def backward(context: Any, weight: Any, *by_slopes: Any) -> Any:
            if any(own is not None for own in by_slopes):
                _refuse_second("to_torch")
            pairs = zip(context.wanted, context.saved_tensors, strict=True)
            found = {i: weight.to(slope) * slope for i, slope in pairs if weight is not None}
            return None, None, *map(found.get, range(context.count))

    return Compiled


def to_jax(f: Callable[..., Any]) -> Callable[..., Any]:
    """A scalar function of arrays as one of JAX's, for its `jit`, `grad` and `vmap`, or NumPyro.

    Parameters
    ----------
    f
        A function in NumPy and probops, as for `jit`, or the `value_and_grad` of one. It takes
        pytrees of arrays and strings, by position or keyword. A dict arrives with its keys sorted,
        as everywhere in JAX, and a list of scalars as one array. It runs on the CPU, and under
        `jax.vmap` once for each member. Its result gets the widest floating dtype of the arrays.
        Asking for a second derivative raises `NotImplementedError`.

    Examples
    --------
    >>> import jax  # doctest: +SKIP
    >>> density = po.to_jax(lambda mu: po.Normal(mu, 1).log_prob([1, 3]).sum())  # doctest: +SKIP
    >>> jax.jit(jax.grad(density))(0.0)  # doctest: +SKIP
    Array(4., dtype=float32)
    """
    jax, model_for = import_module("jax"), _models(f, "to_jax")

    @partial(jax.custom_jvp, nondiff_argnums=(0, 1))
    def with_slopes(model: _Model, wanted: Positions, *arrays: Any) -> Any:
        return _call_back(jax, model, wanted, arrays)

    with_slopes.defjvp(lambda *_: _refuse_second("to_jax"))

    def along(model: _Model, arrays: Sequence[Any], tangents: Sequence[Any]) -> Any:
        moves = (not isinstance(t, jax.custom_derivatives.SymbolicZero) for t in tangents)
        wanted = tuple(i for i, own in enumerate(moves) if own and arrays[i].dtype.kind == "f")
        value, *slopes = with_slopes(model, wanted, *arrays)
        terms = ((slope * tangents[i]).sum() for i, slope in zip(wanted, slopes, strict=True))
        return value, sum(terms, jax.numpy.zeros_like(value))

    @partial(jax.custom_jvp, nondiff_argnums=(0,))
    def step(model: _Model, *arrays: Any) -> Any:
        return _call_back(jax, model, (), arrays)[0]

    step.defjvp(along, symbolic_zeros=True)

    def is_real(x: Any) -> bool:
        return jax.numpy.issubdtype(x.dtype, np.floating)

    def as_number(x: Any) -> Any:
        return 0 if getattr(x, "shape", None) == () else x

    def is_written_out(x: Any) -> bool:
        """A list of numbers is an array, also once JAX has made a tracer of each."""
        return isinstance(x, list) and holds_numbers(jax.tree.map(as_number, x))

    @wraps(f, updated=())
    def of_arrays(*args: Any, **options: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, options), is_written_out)
        strings = tuple(x if isinstance(x, str) else None for x in leaves)
        model = model_for(_Pytree(structure, strings))
        arrays = [jax.numpy.asarray(x) for x in leaves if not isinstance(x, str)]
        widened = (x.astype(FLOAT32) if is_real(x) and x.itemsize < 4 else x for x in arrays)
        return step(model, *widened).astype(jax.numpy.result_type(float, *filter(is_real, arrays)))

    return of_arrays


@dataclass(frozen=True)
class _Pytree:
    """Strings cannot pass through JAX, so they stay here, with `None` in each array's place."""

    structure: Any
    strings: tuple[str | None, ...]

    def __call__(self, arrays: Iterator[Any]) -> Any:
        return self.structure.unflatten([next(arrays) if x is None else x for x in self.strings])


def _call_back(jax: Any, model: _Model, wanted: Positions, arrays: Sequence[Any]) -> list[Any]:
    """Arrays travel as bytes: on the callback's thread JAX may narrow float64 to float32."""
    reals = [x.dtype for x in arrays if x.dtype.kind == "f"]
    value = Type((), np.result_type(*reals or [jax.numpy.result_type(float)]))
    given = tuple(Type(x.shape, x.dtype) for x in arrays)
    types = [value, *(given[i] for i in wanted)]

    def run(inputs: Sequence[Any]) -> list[Array]:
        pairs = zip(model.run(wanted, inputs), types, strict=True)
        with np.errstate(over="ignore"):
            return [y.astype(own.dtype, copy=False) for y, own in pairs]

    if not any(isinstance(x, jax.core.Tracer) for x in arrays):
        return list(map(jax.numpy.asarray, run(list(map(np.asarray, arrays)))))

    def run_on_bytes(*words: Any) -> list[Array]:
        pairs = zip(map(np.asarray, words), given, strict=True)
        outputs = run([own.view(t.dtype).reshape(t.shape) for own, t in pairs])
        return [y.reshape(-1).view(np.uint8) for y in outputs]

    model.check(wanted, given)
    sizes = [int(np.prod(own.shape)) * own.dtype.itemsize for own in types]
    outputs = jax.pure_callback(
        run_on_bytes,
        [jax.ShapeDtypeStruct((size,), np.uint8) for size in sizes],
        *(x.reshape(-1).view(np.uint8) for x in arrays),
        vmap_method="sequential",
    )
    return [y.view(own.dtype).reshape(own.shape) for y, own in zip(outputs, types, strict=True)]


def _models(f: Callable[..., Any], owner: str) -> Callable[[Layout], _Model]:
    if not callable(f):
        raise TypeError(f"{owner}: only a function can be compiled, not a {type(f).__name__}")
    return lru_cache(MAX_TRACES)(partial(_Model, _uncompiled(f), owner))


def _uncompiled(f: Callable[..., Any]) -> Callable[..., Any]:
    """The function under a `value_and_grad`: it is the framework that chooses the gradients."""
    if isinstance(f, CompiledFunction):
        return _uncompiled(f._function)
    if isinstance(f, MethodType):
        return MethodType(_uncompiled(f.__func__), f.__self__)
    if type(f) is partial:
        return partial(_uncompiled(f.func), *f.args, **f.keywords)
    return f


class _Model:
    """A function of a call's leaves, compiled with the gradient by those a framework asks for."""

    def __init__(self, f: Callable[..., Any], owner: str, layout: Layout) -> None:
        @wraps(f, updated=())
        def scalar(*leaves: Any) -> Any:
            args, options = layout(iter(leaves))
            return as_scalar(f(*args, **options), owner)

        @lru_cache(MAX_TRACES)
        def compiled(wanted: Positions) -> Callable[..., Any]:
            return value_and_grad(scalar, wanted) if wanted else jit(lambda *a: (scalar(*a), ()))

        @lru_cache(MAX_TRACES)
        def check(wanted: Positions, types: tuple[Type, ...]) -> None:
            """Trace it now: an error in a callback would reach the user as JAX's, and late."""
            Trace().run(lambda: compiled(wanted)(*map(parameter, types)))

        self.compiled, self.check = compiled, check

    def run(self, wanted: Positions, arrays: Sequence[Any]) -> list[Array]:
        value, slopes = self.compiled(wanted)(*arrays)
        return [np.asarray(move(y, "cpu")) for y in (value, *slopes)]


def _refuse_second(owner: str) -> NoReturn:
    raise NotImplementedError(f"{owner}: the function has a first derivative, but no second")
