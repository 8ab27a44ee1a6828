"""Logarithms and exponentials for AVX-512, in half the steps of `probops.formula.elementary`.

It can split a float, scale one, and look up 16 entries, each in one instruction. So these are the
table methods of Tang (1989, 1990), with no division, and their limits need no tests. Each is
within 2 ULP.
"""

import math
from collections.abc import Callable, Sequence

from probops.formula.elementary import LOG2_HIGH, LOG2_LOW, ROUNDER
from probops.formula.graph import Expr, record
from probops.formula.operations import fma, minimum, polynomial, to_bits, where
from probops.formula.primitives import REAL
from probops.kernels.llvm import tables
from probops.kernels.llvm.snippets import double

INSTRUCTION = "instruction"
"""The ``op`` of a step whose ``data`` is IR, with a ``{}`` for each typed operand."""

_VECTOR = "<8 x double>"
# All lanes, in the current rounding mode.
_UNMASKED = f"{_VECTOR} poison, i8 -1, i32 4"


def _call(name: str, arguments: str, *operands: Expr) -> Expr:
    text = f"call {_VECTOR} @llvm.x86.avx512.{name}.pd.512({arguments})"
    return record(INSTRUCTION, REAL, operands, text)


def _exponent(x: Expr) -> Expr:
    """``floor(log2(abs(x)))``, which is infinite at 0 and at infinity."""
    return _call("mask.getexp", f"{{}}, {_UNMASKED}", x)


def _mantissa(x: Expr) -> Expr:
    """From 3/4 to 3/2. It is 1 at 0 and at infinity, and NaN below 0."""
    return _call("mask.getmant", f"{{}}, i32 15, {_UNMASKED}", x)


def _scaled(x: Expr, power: Expr) -> Expr:
    """``x * 2^floor(power)``."""
    return _call("mask.scalef", f"{{}}, {{}}, {_UNMASKED}", x, power)


def _entry(table: Sequence[float], index: Expr) -> Expr:
    """The entry that the last four bits of `index` name."""
    entries = list(map(double, table))
    low, high = (f"{_VECTOR} <{', '.join(half)}>" for half in (entries[:8], entries[8:]))
    return _call("vpermi2var", f"{low}, {{}}, {high}", to_bits(index))


def _remainder(r: Expr, coefficients: Sequence[float], lead: Expr) -> Expr:
    """``lead + r^2 p(r)``. The even and the odd terms are two short chains, run side by side."""
    square = r * r
    even, odd = (polynomial(square, coefficients[start::2]) for start in (0, 1))
    return fma(square, fma(r, odd, even), lead)


def _log(x: Expr, lost: Expr | None = None) -> Expr:
    """Of `x` plus anything that its rounding has `lost`."""
    mantissa = _mantissa(x)
    k, index = _exponent(x) - _exponent(mantissa), fma(mantissa, 20, ROUNDER - 15)
    # The mantissa times this node's reciprocal is within 1/30 of 1.
    reciprocal, log_node = (_entry(table, index) for table in tables.LOG_NODES)
    r = fma(mantissa, reciprocal, -1)
    if lost is not None:
        r = fma(where(abs(k) < 64, _scaled(lost, -k), 0), reciprocal, r)
    return fma(k, LOG2_HIGH, log_node) + _remainder(r, tables.LOG, fma(k, LOG2_LOW, r))


def _log1p(x: Expr) -> Expr:
    total = 1 + x
    return where(abs(x) < 2.0**-54, x, _log(total, x - (total - 1)))


def _exp(x: Expr) -> Expr:
    # A product that underflows stalls the processor, so lanes bound for 0 get there by selection.
    is_zero = x < -745.2
    x = where(is_zero, 0, minimum(x, 710))
    index = fma(x, 1 / math.log(2), ROUNDER / 16)
    sixteenths = index - ROUNDER / 16
    r = fma(sixteenths, -LOG2_LOW, fma(sixteenths, -LOG2_HIGH, x))
    power = _entry(tables.POWERS, index)
    return where(is_zero, 0, _scaled(fma(power, _remainder(r, tables.EXP, r), power), sixteenths))


EXPANSIONS: dict[str, Callable[..., Expr]] = {"exp": _exp, "log": _log, "log1p": _log1p}
