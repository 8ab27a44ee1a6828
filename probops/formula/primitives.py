"""The operations that a formula is made of. Every target implements each of them."""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

import numpy as np


class Kind(Enum):
    """The type of a value. Arithmetic is in float64, but see `probops.formula.single`."""

    REAL = np.float64
    BOOL = np.bool_
    BITS = np.uint64


REAL, BOOL, BITS = Kind

NEGLIGIBLE = 2.0**-53
"""The share of a sum below which a term cannot change it."""


class Primitive(NamedTuple):
    operands: tuple[Kind, ...]
    result: Kind
    evaluate: Callable[..., Any]
    """What it means, in NumPy."""
    cost: int = 1
    """Roughly, in additions."""


def split_product_error(a: Any, b: Any) -> Any:
    """``a * b`` less its rounded value, with no fused multiply-add (Dekker, 1971)."""

    def halves(x: Any) -> tuple[Any, Any]:
        spread = x * (2.0**27 + 1)
        high = spread - (spread - x)
        return high, x - high

    (a1, a2), (b1, b2) = halves(a), halves(b)
    return ((a1 * b1 - a * b) + a1 * b2 + a2 * b1) + a2 * b2


def _real(arity: int, evaluate: Callable[..., Any], cost: int = 1) -> Primitive:
    return Primitive((REAL,) * arity, REAL, evaluate, cost)


def _test(evaluate: Callable[..., Any]) -> Primitive:
    return Primitive((REAL, REAL), BOOL, evaluate)


def _bitwise(evaluate: Callable[..., Any]) -> Primitive:
    return Primitive((BITS, BITS), BITS, evaluate)


PRIMITIVES = {
    "add": _real(2, np.add),
    "sub": _real(2, np.subtract),
    "mul": _real(2, np.multiply),
    "div": _real(2, np.divide, 16),
    "neg": _real(1, np.negative),
    "abs": _real(1, np.abs),
    "copysign": _real(2, np.copysign),
    "floor": _real(1, np.floor),
    "sqrt": _real(1, np.sqrt, 20),
    "fma": _real(3, lambda a, b, c: a * b + c),
    "product_error": _real(2, split_product_error),
    "round32": _real(1, lambda x: x.astype(np.float32).astype(np.float64)),
    "exp": _real(1, np.exp, 25),
    "expm1": _real(1, np.expm1, 30),
    "log": _real(1, np.log, 35),
    "log1p": _real(1, np.log1p, 45),
    "pow": _real(2, lambda x, y: np.power(np.where(x < 0, np.nan, np.abs(x)), y), 100),
    "lt": _test(np.less),
    "le": _test(np.less_equal),
    "eq": _test(np.equal),
    "negligible": _test(lambda term, total: ~(np.abs(term) > NEGLIGIBLE * np.abs(total))),
    "and": Primitive((BOOL, BOOL), BOOL, np.logical_and),
    "or": Primitive((BOOL, BOOL), BOOL, np.logical_or),
    "xor": Primitive((BOOL, BOOL), BOOL, np.logical_xor),
    "not": Primitive((BOOL,), BOOL, np.logical_not),
    "where": Primitive((BOOL, REAL, REAL), REAL, np.where),
    "to_bits": Primitive((REAL,), BITS, lambda x: x.view(np.uint64)),
    "from_bits": Primitive((BITS,), REAL, lambda x: x.view(np.float64)),
    "bits_add": _bitwise(np.add),
    "bits_sub": _bitwise(np.subtract),
    "bits_mul": _bitwise(np.multiply),
    "bits_and": _bitwise(np.bitwise_and),
    "bits_or": _bitwise(np.bitwise_or),
    "bits_xor": _bitwise(np.bitwise_xor),
    "bits_shl": _bitwise(np.left_shift),
    "bits_shr": _bitwise(np.right_shift),
}
