"""NumPy's functions on traced arrays: the table that calls go through, and the elementwise ones."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from typing import Any, TypeVar

import numpy as np

from probops.arrays.devices import FLOAT32, DType
from probops.formula.graph import Block, Expr, as_expr
from probops.formula.operations import rounded, where
from probops.formula.primitives import BOOL
from probops.formula.rewrite import compile_ready
from probops.graph import operations as op
from probops.graph.advice import advice_for
from probops.graph.nodes import FUNCTIONS, Sizes, Traced, Type, constant_of, refusal
from probops.graph.operations import lift
from probops.special.ufuncs import UFUNCS

Function = TypeVar("Function", bound=Callable[..., Any])

# What these mean between truth values.
_LOGICAL = {
    "add": "logical_or",
    "bitwise_or": "logical_or",
    "bitwise_and": "logical_and",
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}
_ARITHMETIC = {
    *(np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.power),
    *(np.negative, np.positive, np.absolute),
}
_COMPARISONS = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}
# Between Python's numbers, these give one.
_OPERATORS = _ARITHMETIC | _COMPARISONS
_NOT_IN_PLACE = "Write a = a + b for a += b, and leave out out=."
_ADVICE = "Write it with the functions that the manual lists, or compute it outside the function."


def implements(*functions: Any) -> Callable[[Function], Function]:
    def register(rule: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(functions, rule))
        return rule

    return register


@implements("function")
def _function(function: Any, /, *args: Any, **options: Any) -> Any:
    return _call(function, f"{function.__module__}.{function.__name__}", args, options)


def _call(key: Any, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    if key not in FUNCTIONS:
        raise refusal(f"go to {name}", advice_for(name) or _ADVICE)
    if options.pop("out", None) is not None:
        raise refusal("be written into an array", _NOT_IN_PLACE)
    signature = _signature(FUNCTIONS[key])
    try:
        signature.bind(*args, **options)
    except TypeError as error:
        known = ", ".join(signature.parameters)
        raise refusal(f"go to {name} in this way ({error})", f"It takes {known}.") from None
    return FUNCTIONS[key](*args, **options)


_signature = lru_cache(maxsize=256)(inspect.signature)


@implements("kernel")
def _kernel(
    formula: Block, operands: Sequence[Any], shape: Sizes, shapes: Sequence[Sizes], dtype: DType
) -> list[Traced]:
    return op.map_node(formula, operands, shape, [Type(own, dtype) for own in shapes])


@implements("ufunc")
def _ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if options.get("out") is not None:
        raise refusal("be written into an array", _NOT_IN_PLACE)
    called = ufunc.__name__ + f".{method}" * (method != "__call__")
    if method == "outer" and not options:
        a, b = map(lift, inputs)
        return ufunc(op.reshaped(a, a.shape + (1,) * b.ndim), b)
    if (ufunc, method) in FUNCTIONS:
        along = {"axis": 0} if method != "__call__" else {}
        return _call((ufunc, method), called, inputs, along | options)
    if any(getattr(type(value), "__array_ufunc__", 0) is None for value in inputs):
        return NotImplemented
    values = _as_written(ufunc, [lift(x, f"an operand of {ufunc.__name__}") for x in inputs])
    is_logical = all(value.dtype == bool for value in values)
    name = _LOGICAL.get(ufunc.__name__, ufunc.__name__) if is_logical else ufunc.__name__
    if method != "__call__" or name not in UFUNCS:
        raise refusal(f"go to {called}", advice_for(called) or _ADVICE)
    if options:
        raise refusal(f"go to {called} with {next(iter(options))}=", "Write np.where or astype.")
    return _elementwise(UFUNCS[name], ufunc, values)


def _as_written(ufunc: np.ufunc, values: list[Traced]) -> list[Traced]:
    """Where Python's numbers, integers or float32 differ from float64 by more than rounding."""
    are_numbers, kinds = all(x.is_weak for x in values), {x.dtype.kind for x in values}
    if are_numbers and kinds == {"b"} and ufunc in _ARITHMETIC:
        return [op.weakened(_astype(x, int), True) for x in values]
    if ufunc in _COMPARISONS and any(x.dtype == FLOAT32 for x in values):
        return [_astype(x, FLOAT32) if x.is_weak else x for x in values]
    if ufunc in (np.power, np.reciprocal) and "f" not in kinds:
        exponent = constant_of(values[1]) if ufunc is np.power else np.array(-1)
        if are_numbers and (exponent is None or exponent < 0):
            return [op.weakened(_astype(x, float), True) for x in values]
        if exponent is not None and (exponent < 0).any():
            raise ValueError(f"{ufunc.__name__}: integers have no inverse; write x.astype(float)")
    return values


def _elementwise(formula: Callable[..., Expr], function: Any, values: Sequence[Traced]) -> Traced:
    """`function` is NumPy's own, which tells the dtype. Numbers are written into the formula."""
    numbers = [constant_of(value) if not value.shape else None for value in values]
    literals = tuple(None if own is None else float(own).hex() for own in numbers)
    operands = [value for value, own in zip(values, literals, strict=True) if own is None]
    shape, is_weak = op.joint_shape(values, function.__name__), all(v.is_weak for v in values)
    own = Type(shape, result_type(function, *values), is_weak and function in _OPERATORS)
    return op.map_node(_formula(formula, literals), operands, shape, [own])[0]


@lru_cache(maxsize=1024)
def _formula(function: Callable[..., Expr], literals: tuple[str | None, ...]) -> Block:
    def run(*operands: Expr) -> list[Expr]:
        rest = iter(operands)
        result = as_expr(
            function(*(as_expr(float.fromhex(h)) if h else next(rest) for h in literals))
        )
        return [where(result, 1, 0) if result.kind is BOOL else result]

    return compile_ready(run, literals.count(None))


def result_type(function: Callable[..., Any], *values: Traced) -> DType:
    return _result_type(function, *((value.dtype, value.is_weak) for value in values))


@lru_cache(maxsize=1024)
def _result_type(function: Callable[..., Any], *types: tuple[DType, bool]) -> DType:
    """By running the function on ones. As everywhere in probops, float16 counts as float32."""
    ones = (dtype.type(1).item() if is_weak else np.ones(1, dtype) for dtype, is_weak in types)
    with np.errstate(all="ignore"):
        dtype = np.asarray(function(*ones)).dtype
    return FLOAT32 if dtype == np.float16 else dtype


@implements(np.where)
def select(condition: Any, x: Any, y: Any, /) -> Traced:
    return _elementwise(_chosen, np.where, list(map(lift, (condition, x, y))))


def _chosen(test: Expr, a: Expr, b: Expr) -> Expr:
    return where(test == 0, b, a)


@implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = (
        first if second is None else second for first, second in ((a_min, min), (a_max, max))
    )
    a = lift(a) if low is None else np.maximum(a, lift(low))
    return a if high is None else np.minimum(a, lift(high))


@implements("astype", np.astype)
def _astype(x: Traced, dtype: Any, /, *, copy: bool = True) -> Traced:
    dtype = np.dtype(dtype)
    if dtype.kind not in "fiub" or dtype == np.float16:
        raise refusal(f"become {dtype}", "It can be float64, float32, an integer or a boolean.")
    if dtype == x.dtype and not x.is_weak:
        return x
    if dtype.kind == "b":
        return x != 0
    convert = UFUNCS["trunc"] if dtype.kind != "f" else _narrow if dtype == FLOAT32 else op.itself
    return op.each(convert, x, dtype=dtype)


def _narrow(x: Expr) -> Expr:
    return rounded(x, FLOAT32)


@implements(np.nan_to_num)
def _nan_to_num(x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Traced:
    if x.dtype.kind != "f":
        return x
    top = float(np.finfo(x.dtype).max)
    x = select(np.isnan(x), nan, x)
    x = select(x == math.inf, top if posinf is None else posinf, x)
    return select(x == -math.inf, -top if neginf is None else neginf, x)


@implements(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Traced:
    if a.dtype.kind != "f" and decimals >= 0:
        return a
    scale = 10.0 ** abs(decimals)
    return _astype(
        np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale, a.dtype
    )


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Traced:
    return reduce(lambda total, term: total * x + term, lift(p), np.zeros_like(lift(x)))  # type: ignore[return-value]
