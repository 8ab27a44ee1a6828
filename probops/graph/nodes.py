"""The array graph, and the tracing that records it.

Every value is held in float64, whatever dtype it reports; integers and truth values are exact in
it. A node's ``kind`` is one of these, and `probops.graph.operations` builds each:

``parameter``, ``constant``
    An input of a graph; an array that was read while tracing.
``map``
    A formula over broadcast operands. Each result is summed down to its own shape.
``max``, ``cumsum``
    The maximum, down to the output's shape; running sums along the first axis.
``slice``, ``transpose``, ``reshape``, ``assemble``
    Views; and zeros with arrays added at slices, which undoes slicing and concatenates.
``take``, ``scatter_add``
    Entries at arrays of indices along the leading axes, and the sum into such entries.
``matmul``, ``cholesky``, ``cholesky_inverse``, ``solve_triangular``, ``solve``
    What BLAS and LAPACK do, over batches.
``scan``
    A graph of its own, repeated along the first axis or while a flag holds.
``opaque``, ``custom``
    A Python function; values whose derivative is stated, in place of that of their steps.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar

import numpy as np

from probops.arrays.devices import FLOAT64, Array, Device, DType
from probops.graph.advice import BESIDE_SCIPY, advice_for, scipy_function
from probops.shapes import Spec

T = TypeVar("T")
Sizes: TypeAlias = tuple[int, ...]
Key: TypeAlias = tuple["Node", int]

MAX_NODES = 10_000
_NO_VALUES = "a traced array has no values yet"
_numbers = itertools.count()

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""What NumPy's functions do on traced arrays. `probops.graph.functions.implements` fills it."""


class Type(NamedTuple):
    shape: Sizes
    dtype: DType = FLOAT64
    is_weak: bool = False
    """Whether it stands for a Python number, which never raises the precision of a result."""


@dataclass(eq=False, slots=True)
class Node:
    kind: str
    inputs: tuple[Traced, ...]
    data: Any
    types: tuple[Type, ...]
    number: int = field(default_factory=_numbers.__next__)
    """Higher than those of the nodes that it depends on."""

    def outputs(self) -> list[Traced]:
        return [Traced(self, index) for index in range(len(self.types))]


def refusal(action: str, advice: str) -> TypeError:
    return TypeError(f"{_NO_VALUES}, so it cannot {action}. {advice}")


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, **options: function(*arguments, **options)


def _in_place(name: str) -> Callable[[Traced, Any], Any]:
    """``a += b`` is ``a = a + b``. Other names would have seen the change, so they are refused."""

    def method(self: Traced, other: Any) -> Any:
        result = getattr(self, f"__{name}__")(other)
        self.storage.is_overwritten = self.ndim > 0 and result is not NotImplemented
        return result

    return method


class Storage:
    """What an array would share with its views."""

    is_overwritten = False


class Traced(Spec):
    """An array inside a compiled function: a `Spec` that remembers where it came from."""

    __slots__ = ("is_weak", "key", "node", "storage")
    __pandas_priority__ = 5000
    __hash__ = object.__hash__
    shape: Sizes  # type: ignore[assignment]
    node: Node
    key: Key
    is_weak: bool
    storage: Storage
    _is_traced = True

    def __init__(self, node: Node, index: int, storage: Storage | None = None) -> None:
        values = (*node.types[index], node, (node, index), storage or Storage())
        names = "shape", "dtype", "is_weak", "node", "key", "storage"
        for name, value in zip(names, values, strict=True):
            object.__setattr__(self, name, value)

    @property
    def type(self) -> Type:
        return self.node.types[self.key[1]]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Traced:
        return self.transpose()

    @property
    def mT(self) -> Traced:
        return self.swapaxes(-1, -2)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a traced scalar has no len(), and cannot be iterated over")
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:  # type: ignore[override]
        return (self[position] for position in range(len(self)))

    def __getitem__(self, index: Any) -> Traced:
        return FUNCTIONS["getitem"](self, index)

    def astype(self, dtype: Any, order: str = "K", copy: bool = True) -> Traced:
        return FUNCTIONS["astype"](self, dtype).copy()

    def reshape(self, *shape: Any, **options: Any) -> Traced:
        return FUNCTIONS[np.reshape](self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Traced:
        return FUNCTIONS[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

    def copy(self, order: str = "C") -> Traced:
        if self.storage.is_overwritten:
            raise TypeError(
                "this traced array was changed in place through another name or a view, as by "
                "a += b, which a compiled function cannot follow. Write a = a + b there."
            )
        return Traced(*self.key)

    def flatten(self, order: str = "C") -> Traced:
        return self.ravel(order).copy()

    def __round__(self, ndigits: int | None = None) -> Traced:
        return self.__float__() if ndigits is None else self.round(ndigits)

    sum, mean, prod = _method(np.sum), _method(np.mean), _method(np.prod)
    min, max = _method(np.min), _method(np.max)
    any, all = _method(np.any), _method(np.all)
    var, std, cumsum = _method(np.var), _method(np.std), _method(np.cumsum)
    argmin, argmax, dot = _method(np.argmin), _method(np.argmax), _method(np.dot)
    ravel, squeeze = _method(np.ravel), _method(np.squeeze)
    swapaxes, repeat, take = _method(np.swapaxes), _method(np.repeat), _method(np.take)
    cumprod, round, argsort = _method(np.cumprod), _method(np.round), _method(np.argsort)
    real = property(copy)
    diagonal, trace, clip = _method(np.diagonal), _method(np.trace), _method(np.clip)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return FUNCTIONS["ufunc"](ufunc, method, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return FUNCTIONS["function"](function, *args, **options)

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else np.equal(self, other)

    def __ne__(self, other: Any) -> Any:
        return (
            NotImplemented if other is None or isinstance(other, str) else np.not_equal(self, other)
        )

    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, ("add", "sub", "mul", "truediv"))
    __ifloordiv__, __imod__, __ipow__ = map(_in_place, ("floordiv", "mod", "pow"))
    __imatmul__, __iand__, __ior__, __ixor__ = map(_in_place, ("matmul", "and", "or", "xor"))

    def __bool__(self) -> NoReturn:
        raise refusal(
            "decide an if, while, and, or, not, min or max",
            "Write np.where(test, a, b), po.while_loop, &, |, ~, np.minimum or np.maximum.",
        )

    def __float__(self) -> NoReturn:
        raise refusal(
            "become a Python number, or be assigned into an array",
            "Keep it an array: write np.log(x) for math.log(x), x.astype(int) for int(x), and "
            "build new arrays with np.stack, np.concatenate or np.where.",
        )

    __int__ = item = tolist = __float__

    def __index__(self) -> NoReturn:
        raise refusal(
            "be a size, a bound of a slice or range, or an index into a list or a constant array",
            "Close over such an integer, loop with po.scan, write x[i + np.arange(n)] for "
            "x[i : i + n], or pass the array as an argument.",
        )

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise refusal("be assigned into", "Write np.where, np.concatenate or np.stack instead.")

    def fill(self, *arguments: Any, **options: Any) -> NoReturn:
        raise refusal("be changed in place", "Write x = np.sort(x) or x = np.full_like(x, value).")

    sort = fill

    def __format__(self, spec: str) -> str:
        if spec:
            raise refusal("be formatted as a number", "Return it, and print it outside.")
        return repr(self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        # A sparse matrix leaves ``@`` to its other operand only if that converts to an object.
        caller = sys._getframe(1)
        if caller.f_code.co_name == "_matmul_dispatch":
            return np.empty((), object)
        if name := scipy_function(caller):
            raise refusal(f"go to SciPy's {name}", advice_for(name) or BESIDE_SCIPY)
        raise refusal(
            "become a NumPy array",
            "Write np.stack([a, b]) for np.array([a, b]), np.hstack for np.r_, np.broadcast_to for "
            "np.full, x for np.asarray(x), a @ x for a.dot(x), frame.to_numpy() @ x for frame @ x, "
            "and linalg.Sparse(a) * x for a sparse a. To index a constant array by it, pass that "
            "array as an argument.",
        )

    def __deepcopy__(self, memo: Any = None) -> Traced:
        return self.copy()

    __copy__ = __deepcopy__

    def __reduce__(self) -> NoReturn:
        raise refusal("be pickled", "Return it from the compiled function first.")

    def __repr__(self) -> str:
        return f"Traced({list(self.shape)}, {self.dtype.name!r})"

    def _record(self, what: str, *arguments: Any) -> Any:
        """For the layers below the graph: an entry of `FUNCTIONS` by name, as ``"kernel"``."""
        return FUNCTIONS[what](*arguments)


@dataclass(eq=False)
class Trace:
    """What is known about a function while it is traced."""

    most: float = MAX_NODES
    device: Device | None = None
    """``"gpu"`` once it has met an array that is there."""
    draws: list[tuple[Any, Traced]] = field(default_factory=list)
    """Each generator that a draw takes a key from, in order, with the parameter for the key."""
    known: dict[Hashable, Node] = field(default_factory=dict)
    totals: dict[Key, Callable[[], Traced | None]] = field(default_factory=dict)
    """For some arrays, a cheaper way to their sum than through their entries, which may decline."""
    count: int = 0

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """In a context of its own, so that not even an interrupt leaves this trace current."""

        def enter() -> T:
            _current.set(self)
            try:
                return function(*arguments)
            except ValueError as error:  # NumPy reports ``array[0] = traced`` as one of its own.
                if not str(error.__cause__).startswith(_NO_VALUES):
                    raise
                raise TypeError(str(error.__cause__)).with_traceback(error.__traceback__) from None

        return copy_context().run(enter)


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)
active_trace = _current.get


def untraced(function: Callable[..., T], *arguments: Any) -> T:
    """As if no trace were being made: for work on constants that needs its result at once."""

    def enter() -> T:
        _current.set(None)
        return function(*arguments)

    return function(*arguments) if _current.get() is None else copy_context().run(enter)


def current() -> Trace:
    if (trace := _current.get()) is None:
        raise _leak()
    return trace


def _leak() -> TypeError:
    return TypeError(
        "a traced array was used outside the compiled function or the loop that made it; return "
        "it from there instead"
    )


def record(kind: str, inputs: Iterable[Traced], data: Any, *types: Type) -> list[Traced]:
    """Add a node, or find the equal one that is there already."""
    trace, given = current(), list(inputs)
    inputs = tuple(value.copy() for value in given)
    trace.count += kind != "constant"
    if trace.count > trace.most:
        raise too_large(f"tracing it takes more than {MAX_NODES:,} operations on arrays")
    if kind in ("parameter", "constant"):
        return Node(kind, inputs, data, types).outputs()
    key = kind, data, types, *(value.key for value in inputs)
    if key not in trace.known:
        trace.known[key] = Node(kind, inputs, data, types)
    if kind in ("slice", "transpose", "reshape") and types[0].shape and given[0].shape:
        return [Traced(trace.known[key], 0, given[0].storage)]
    return trace.known[key].outputs()


def too_large(fact: str) -> ValueError:
    return ValueError(
        f"the function is too large to compile: {fact}. A Python loop is recorded turn by turn; "
        "write it as po.scan, or as operations on whole arrays."
    )


def parameter(like: Type) -> Traced:
    return record("parameter", (), None, like)[0]


def constant_of(value: Traced) -> Array | None:
    return value.node.data if value.node.kind == "constant" else None


class Graph:
    """The nodes that lead from some parameters to some results, in an order to run them in."""

    def __init__(self, params: Sequence[Traced], results: Sequence[Traced]) -> None:
        self.params, self.results = list(params), [value.copy() for value in results]
        self.nodes = _ancestors(results, {value.key for value in params})
        if any(node.kind == "parameter" for node in self.nodes):
            raise _leak()

    @classmethod
    def closed(
        cls, params: Sequence[Traced], results: Sequence[Traced], may_not_run: bool = False
    ) -> tuple[Graph, list[Traced]]:
        """An inner graph, and the outer values that it reads, which become its last parameters.

        Whatever does not depend on `params` stays outside, and so runs once ahead of a loop.
        If the graph `may_not_run`, its calls of Python stay inside, since they may raise.
        """
        inside = {value.node for value in params}
        first = min((node.number for node in inside), default=math.inf)
        reads = list(results)
        for node in _ancestors(results, {value.key for value in params}, first):
            if (may_not_run and node.kind == "opaque") or any(
                v.node in inside for v in node.inputs
            ):
                inside.add(node)
                reads += node.inputs
        outer = {v.key: v for v in reads if v.node not in inside and v.node.kind != "constant"}
        return cls([*params, *outer.values()], results), list(outer.values())

    def replay(
        self, arguments: Sequence[T], step: Callable[[Node, list[T]], Sequence[T]]
    ) -> list[T]:
        """The results, where `step` gives each node's outputs from its inputs."""
        values = {param.key: own for param, own in zip(self.params, arguments, strict=True)}
        for node in self.nodes:
            outputs = step(node, [values[value.key] for value in node.inputs])
            for index, output in enumerate(outputs):
                values.setdefault((node, index), output)
        return [values[value.key] for value in self.results]

    def rewritten(self, step: Callable[[Node, list[Traced]], Sequence[Traced]]) -> Graph:
        params = [parameter(param.type) for param in self.params]
        return Graph(params, self.replay(params, step))


def again(node: Node, inputs: Sequence[Traced]) -> list[Traced]:
    """The same step, on other inputs."""
    if node.kind == "constant":
        return node.outputs()
    return record(node.kind, inputs, node.data, *node.types)


def _ancestors(values: Sequence[Traced], given: set[Key], first: float = 0) -> list[Node]:
    """In order, without looking behind what is `given` or older than the node numbered `first`."""
    found: set[Node] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if value.node not in found and value.key not in given and value.node.number >= first:
            found.add(value.node)
            pending += value.node.inputs
    return sorted(found, key=lambda node: node.number)
