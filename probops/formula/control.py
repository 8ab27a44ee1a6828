"""Branches, bounded loops and calls."""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, TypeVar, cast, overload

from probops.formula.graph import Block, Expr, Value, as_expr, record, trace
from probops.formula.primitives import BOOL, Kind
from probops.formula.rewrite import pruned

Values = TypeVar("Values", bound=tuple[Any, ...])
Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def cond(test: Value, if_true: Callable[[], Values], if_false: Callable[[], Values]) -> Values: ...
@overload
def cond(test: Value, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> Expr: ...
def cond(test: Value, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """``if_true()`` where `test` holds, else ``if_false()``; both return one value or a tuple.

    Unlike `where`, it skips the work of a branch that no element nearby takes.
    """
    predicate = as_expr(test, BOOL)
    if predicate.op == "const":
        result = if_true() if predicate.data else if_false()
        return _packed(result, tuple(map(as_expr, _flat(result))))
    returned = []

    def branch(function: Callable[[], Any]) -> Block:
        def run() -> tuple[Value, ...]:
            returned.append(function())
            return _flat(returned[-1])

        return trace(run, (), nested=True)

    blocks = branch(if_true), branch(if_false)
    kinds = _kinds(blocks[0].results)
    if kinds != _kinds(blocks[1].results):
        raise TypeError("the branches of cond must return the same number and kinds of values")
    return _packed(returned[0], _items(record("cond", BOOL, (predicate,), blocks=blocks), kinds))


def while_loop(
    cond: Callable[..., Value],
    body: Callable[..., Sequence[Value]],
    loop_vars: Sequence[Value],
    *,
    maximum_iterations: int,
) -> tuple[Expr, ...]:
    """Replace the variables by ``body(*variables)`` while ``cond(*variables)`` holds.

    Each element stops on its own, at the latest after `maximum_iterations`, and keeps the values
    that it has reached.
    """
    if not isinstance(maximum_iterations, int) or not 0 <= maximum_iterations < 2**31:
        raise ValueError(
            f"maximum_iterations must be an integer from 0 to 2**31 - 1, not {maximum_iterations!r}"
        )
    start = tuple(map(as_expr, loop_vars))
    kinds = _kinds(start)

    def iterate(*variables: Expr) -> tuple[Expr, ...]:
        updated = tuple(map(as_expr, _flat(body(*variables))))
        if _kinds(updated) != kinds:
            raise TypeError("the body of while_loop must return one like value for each variable")
        return as_expr(cond(*updated), BOOL), *updated

    going = as_expr(cond(*start), BOOL)
    block = trace(iterate, kinds, nested=True, is_loop=True)
    return _items(record("loop", BOOL, (going, *start), maximum_iterations, (block,)), kinds)


def subroutine(function: Function) -> Function:
    """Compile a large function once for each kernel, however often the kernel calls it.

    Its arguments are positional scalars, and it draws no random numbers. Nothing inside it is
    hoisted or folded into constants.
    """

    @cache
    def traced(kinds: tuple[Kind, ...]) -> tuple[Block, Any]:
        returned = []

        def run(*params: Expr) -> tuple[Value, ...]:
            returned.append(function(*params))
            return _flat(returned[0])

        return pruned(trace(run, kinds)), returned[0]

    @wraps(function)
    def call(*operands: Value) -> Any:
        args = tuple(map(as_expr, operands))
        block, model = traced(_kinds(args))
        return _packed(model, _items(record("call", BOOL, args, block), _kinds(block.results)))

    return cast(Function, call)


def _kinds(values: Sequence[Expr]) -> tuple[Kind, ...]:
    return tuple(value.kind for value in values)


def _items(step: Expr, kinds: Sequence[Kind]) -> tuple[Expr, ...]:
    return tuple(record("item", kind, (step,), position) for position, kind in enumerate(kinds))


def _flat(result: Any) -> tuple[Value, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def _packed(model: Any, values: tuple[Expr, ...]) -> Any:
    """The values in the form of `model`: one value, a tuple or a named tuple."""
    if not isinstance(model, tuple | list):
        return values[0]
    named: Any = type(model)
    return named(*values) if hasattr(named, "_fields") else values
