"""Counter-based random numbers: Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).

A draw is a function of the key, the element's position, the attempt and the call site alone, so
threads, tiles and devices cannot change it.
"""

import itertools
from collections.abc import Sequence

from probops.formula.graph import POSITION, Expr, Value, as_expr
from probops.formula.operations import from_bits, to_bits
from probops.formula.primitives import BITS

_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_WORD = 2**32 - 1


def philox(counter: Sequence[Expr], key: Sequence[Expr]) -> tuple[Expr, ...]:
    """Four words from four and two. A word is the low half of a bit pattern; the rest is noise."""
    a, b, c, d = counter
    for turn in range(_ROUNDS):
        first, second = (a & _WORD) * _MULTIPLIERS[0], (c & _WORD) * _MULTIPLIERS[1]
        left, right = (half + turn * step for half, step in zip(key, _KEY_STEPS, strict=True))
        a, b, c, d = (second >> 32) ^ b ^ left, second, (first >> 32) ^ d ^ right, first
    return a, b, c, d


def word(whole: Value) -> Expr:
    """A whole number below 2^32 as a word."""
    return to_bits(as_expr(whole) + 2.0**52)


class Stream:
    """The random numbers of one element. Each call in a formula gets numbers of its own."""

    def __init__(self, first_key: Expr, second_key: Expr) -> None:
        self._key = word(first_key), word(second_key)
        self._sites = itertools.count()

    def uniforms(self, attempt: Value = 0) -> tuple[Expr, Expr]:
        """Two independent odd multiples of 2^-53 in (0, 1). A loop passes its turn as `attempt`."""
        counter = POSITION, POSITION >> 32, word(attempt), as_expr(next(self._sites), BITS)
        a, b, c, d = philox(counter, self._key)
        return _unit(a, b), _unit(c, d)


def _unit(high: Expr, low: Expr) -> Expr:
    fraction = ((high << 32) | (low & _WORD)) >> 12
    return from_bits(fraction | to_bits(1.0)) - (1 - 2.0**-53)
