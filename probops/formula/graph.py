"""The expression graph, and the tracing that builds it from plain Python.

A formula is a `Block`: parameters, steps in the order they were written, and results. Besides the
primitives, a step's ``op`` is one of these, each read through ``item`` steps:

``cond``
    ``args`` is the predicate; ``blocks`` are the two branches.
``loop``
    ``args`` are whether to go on, then the variables; the one block maps the variables to the next
    such tuple; ``data`` is the most iterations.
``call``
    ``data`` is the block that is called, which reads nothing but its parameters.

``const``, ``param`` and ``position`` (the element's flat index) are values but not steps.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NoReturn, TypeAlias

import numpy as np

from probops.formula.primitives import BITS, BOOL, PRIMITIVES, REAL, Kind

Value: TypeAlias = "Expr | float"

# Every pass recurses into branches and loops, and must stay within Python's limit.
MAX_DEPTH = 64
# This counts repeated and dead steps too, and only stops a trace that would not end.
MAX_RECORDED = 250_000

_OPERATORS: dict[np.ufunc, Callable[[Any, Any], Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.power: operator.pow,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
}

FUNCTIONS: dict[str, Callable[..., Expr]] = {}
"""NumPy's and SciPy's elementwise functions by name. `special/ufuncs.py` fills it in."""


def _not_a_number(reader: str, example: str) -> TypeError:
    return TypeError(
        f"a traced value is not a number yet, so {reader} cannot read it. Use operators, NumPy's "
        f"elementwise functions and those of probops.formula: write {example}."
    )


def _arithmetic(op: str, reflected: bool = False) -> Callable[[Expr, Value], Expr]:
    def method(self: Expr, other: Value) -> Expr:
        name = f"bits_{op}" if self.kind is BITS else op
        return apply(name, other, self) if reflected else apply(name, self, other)

    return method


class Expr:
    """A scalar in a formula. Arithmetic and comparisons on it record a step.

    Truth values combine with ``&``, ``|``, ``^`` and ``~``.
    """

    __slots__ = ("args", "blocks", "data", "home", "kind", "op")

    def __init__(
        self,
        op: str,
        kind: Kind,
        args: tuple[Expr, ...] = (),
        data: Any = None,
        blocks: tuple[Block, ...] = (),
        home: Block | None = None,
    ) -> None:
        self.op, self.kind, self.args, self.data, self.blocks = op, kind, args, data, blocks
        self.home = home

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", True)
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", True)
    __mul__, __rmul__ = _arithmetic("mul"), _arithmetic("mul", True)
    __truediv__, __rtruediv__ = _arithmetic("div"), _arithmetic("div", True)
    __and__, __rand__ = _arithmetic("and"), _arithmetic("and", True)
    __or__, __ror__ = _arithmetic("or"), _arithmetic("or", True)
    __xor__, __rxor__ = _arithmetic("xor"), _arithmetic("xor", True)
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("shr")
    __lt__, __gt__ = _arithmetic("lt"), _arithmetic("lt", True)
    __le__, __ge__ = _arithmetic("le"), _arithmetic("le", True)
    __rpow__ = _arithmetic("pow", True)
    __hash__ = object.__hash__

    def __eq__(self, other: Value) -> Expr:  # type: ignore[override]
        return apply("eq", self, other)

    def __ne__(self, other: Value) -> Expr:  # type: ignore[override]
        return ~apply("eq", self, other)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def __pow__(self, power: Value) -> Expr:
        """A constant whole power takes any base; other powers of a negative base are NaN."""
        if isinstance(power, Expr) or not float(power).is_integer():
            return apply("pow", self, power)
        if power in (2, 3):
            return self * self if power == 2 else self * self * self
        size = apply("pow", abs(self), power)
        return apply("copysign", size, self) if power % 2 else size

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a traced value has no truth value, so if, while, and, or, not, min and max cannot "
            "read it. Write where(test, a, b), cond(test, f, g), while_loop, &, |, ~, minimum or "
            "maximum instead."
        )

    def __float__(self) -> NoReturn:
        raise _not_a_number("the functions of math", "probops.formula.log(x) for math.log(x)")

    __int__ = __float__

    def __floordiv__(self, other: Value) -> NoReturn:
        raise TypeError(
            "a traced value has no // or %. Write floor(a / b), or a - b * floor(a / b), with "
            "probops.formula.floor."
        )

    __rfloordiv__ = __mod__ = __rmod__ = __floordiv__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Expr:
        # A NumPy scalar on the left of an operator arrives here, sometimes as a 0-d array.
        function = _OPERATORS.get(ufunc) or FUNCTIONS.get(ufunc.__name__)
        if function is None or method != "__call__" or options:
            raise _not_a_number(f"NumPy's or SciPy's {ufunc.__name__}", "it in terms of those")
        plain = [
            v.item() if isinstance(v, np.generic | np.ndarray) and not v.ndim else v for v in inputs
        ]
        if any(isinstance(v, np.ndarray) for v in plain):
            raise TypeError("a formula holds traced values and numbers, not arrays")
        return function(*(plain if ufunc in _OPERATORS else map(_as_real, plain)))

    def __array_function__(
        self, function: Callable[..., Any], _: Any, args: Any, named: Any
    ) -> Expr:
        if function.__name__ not in FUNCTIONS or named:
            raise _not_a_number(f"NumPy's {function.__name__}", "it in terms of those")
        return FUNCTIONS[function.__name__](*map(_as_real, args))

    def __repr__(self) -> str:
        return f"Expr({self.data if self.op == 'const' else self.op})"


@dataclass(eq=False, repr=False)
class Block:
    """A formula, a branch, or the body of a loop."""

    params: tuple[Expr, ...] = ()
    steps: list[Expr] = field(default_factory=list)
    results: tuple[Expr, ...] = ()
    single: Block | None = None
    """The same in float32 arithmetic, which a target may ignore. It takes the operands rounded,
    then what each lost by that. Its last result says whether the others hold."""

    def walk(self) -> Iterator[Expr]:
        """Every step, those of branches and loops before the step that holds them."""
        for step in self.steps:
            for block in step.blocks:
                yield from block.walk()
            yield step

    def fingerprint(self) -> tuple[Any, ...]:
        """Equal for two formulas just if they have the same steps."""
        numbers: dict[Expr, int] = {POSITION: -1}

        def named(values: Iterable[Expr]) -> tuple[Any, ...]:
            return tuple([v.data.tobytes() if v.op == "const" else numbers[v] for v in values])

        def written(block: Block) -> Iterator[Any]:
            for value in (*block.params, *block.steps):
                inner = [tuple(written(own)) for own in value.blocks]
                yield value.op, value.kind, value.data, named(value.args), *inner
                numbers[value] = len(numbers)
            yield named(block.results)

        return tuple(written(self))


@dataclass
class _Scope:
    """A block that is being traced."""

    block: Block
    is_loop: bool
    visible: frozenset[Block | None]
    """The homes of the values that it may read."""
    recorded: Iterator[int] = field(default_factory=itertools.count)
    known: dict[tuple[Any, ...], Expr] = field(default_factory=dict)


_scopes: ContextVar[tuple[_Scope, ...]] = ContextVar("scopes", default=())

POSITION = Expr("position", BITS)


def trace(
    function: Callable[..., Iterable[Value]],
    kinds: Sequence[Kind],
    *,
    nested: bool = False,
    is_loop: bool = False,
) -> Block:
    """Record what `function` does to parameters of these kinds.

    A `nested` block may read the values of the blocks around it.
    """
    block = Block()
    block.params = tuple(Expr("param", kind, home=block) for kind in kinds)
    outer = _scopes.get() if nested else ()
    scopes = (*outer, _Scope(block, is_loop, frozenset([None, block, *(s.block for s in outer)])))
    if len(scopes) - 1 > MAX_DEPTH:
        raise ValueError(f"a formula cannot nest branches and loops more than {MAX_DEPTH} deep")
    token = _scopes.set(scopes)
    try:
        block.results = tuple(map(as_expr, function(*block.params)))
        _check_visible(block.results, scopes)
    finally:
        _scopes.reset(token)
    return block


def as_expr(value: Any, kind: Kind | None = None) -> Expr:
    """A traced value as it is, a number as a constant."""
    if isinstance(value, Expr):
        if kind not in (None, value.kind):
            raise TypeError(
                "a formula mixes truth values and numbers; where(test, 1, 0) turns one into the "
                "other"
            )
        return value
    if not isinstance(value, Real | np.bool_):
        raise TypeError(f"a formula holds traced values and numbers, not {type(value).__name__}")
    kind = kind or (BOOL if isinstance(value, bool | np.bool_) else REAL)
    return Expr("const", kind, data=kind.value(value))


def _as_real(value: Value) -> Expr:
    own = as_expr(value)
    return apply("where", own, 1, 0) if own.kind is BOOL else own


def apply(op: str, *operands: Value) -> Expr:
    """Record a primitive, unless its result is known already."""
    if op not in PRIMITIVES:
        raise TypeError(f"a formula cannot apply {op} to these values")
    primitive = PRIMITIVES[op]
    args = tuple(map(as_expr, operands, primitive.operands))
    if args[0].op == "const" and all(arg.op == "const" for arg in args):
        with np.errstate(all="ignore"):
            return as_expr(primitive.evaluate(*(arg.data for arg in args))[()], primitive.result)
    simple = _simplified(op, args)
    return record(op, primitive.result, args) if simple is None else simple


def _simplified(op: str, args: tuple[Expr, ...]) -> Expr | None:
    """Identities that hold for NaN, infinities and signed zeros too."""
    first, last = args[0], args[-1]
    if op == "where" and first.op == "const":
        return args[1] if first.data else last
    if op == "neg" and first.op == "neg":
        return first.args[0]
    if op in ("neg", "eq") and _is_choice(first) and (op == "neg" or last.op == "const"):
        # Signs, as the derivative of an absolute value has them.
        test, a, b = first.args[0], *(apply(op, own, *args[1:]) for own in first.args[1:])
        if op == "neg":
            return apply("where", test, a, b)
        return a if a.data == b.data else test ^ b
    if op in ("mul", "and", "or", "xor") and first.op == "const":
        first, last = last, first
    if last.op != "const":
        return None
    if op in ("mul", "div") and last.data == 1:
        return first
    if op == "xor":
        return ~first if last.data else first
    if op in ("and", "or"):
        return first if last.data == (op == "and") else last
    return None


def _is_choice(value: Expr) -> bool:
    """Of two constants."""
    return value.op == "where" and value.args[1].op == value.args[2].op == "const"


def record(
    op: str, kind: Kind, args: tuple[Expr, ...], data: Any = None, blocks: tuple[Block, ...] = ()
) -> Expr:
    """Add a step to the block being traced, or find the equal step that is there already."""
    scopes = _scopes.get()
    _check_visible(args, scopes)
    if next(scopes[0].recorded) >= MAX_RECORDED:
        raise too_long(f"tracing it takes more than {MAX_RECORDED:,} operations")
    key = (op, data, blocks, *[a.data.tobytes() if a.op == "const" else id(a) for a in args])
    for scope in scopes:
        if key in scope.known:
            return scope.known[key]

    # A step that does not depend on a loop's variables runs once, ahead of the loop.
    depth = len(scopes) - 1
    if scopes[depth].is_loop:
        homes = {v.home for v in (*args, *(value for own in blocks for value in captured(own)))}
        while scopes[depth].is_loop and scopes[depth].block not in homes:
            depth -= 1
    scope = scopes[depth]
    step = scope.known[key] = Expr(op, kind, args, data, blocks, scope.block)
    scope.block.steps.append(step)
    return step


def too_long(fact: str) -> ValueError:
    return ValueError(
        f"the formula is too long to compile: {fact}. Write repeated steps as a while_loop, or "
        "compose fewer distributions and bijectors."
    )


def captured(block: Block) -> list[Expr]:
    """The values that a block reads from the blocks around it."""
    reads = list(block.results)
    for step in block.steps:
        reads += step.args
        for inner in step.blocks:
            reads += captured(inner)
    return list(dict.fromkeys(v for v in reads if v.home is not block and v.op != "const"))


def _check_visible(values: Iterable[Expr], scopes: tuple[_Scope, ...]) -> None:
    if not (scopes and scopes[-1].visible.issuperset([value.home for value in values])):
        raise ValueError(
            "a traced value was used outside the formula, branch or loop that made it; return it "
            "from there instead"
        )
