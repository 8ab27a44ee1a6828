"""Rewrites the nodes that the native driver has no rule for into those that it has."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from probops.formula.graph import Expr
from probops.formula.operations import floor, from_bits, isnan, log, to_bits, where
from probops.graph import operations as op
from probops.graph.control import repeat
from probops.graph.native import cholesky
from probops.graph.nodes import Node, Traced, Type, again, record


def expand(node: Node, inputs: list[Traced]) -> Sequence[Traced]:
    """A node in the terms that the native driver has: LAPACK's bare results, and maps of them."""
    if node.kind == "cumsum":
        (x,) = inputs
        return repeat(
            lambda sums, terms: ([sums[0] + terms[0]],) * 2,
            [op.filled(x.shape[1:], 0)],
            [x],
            len(x),
        )[1]
    if node.kind not in ("cholesky", "cholesky_inverse", "solve") or not inputs[0].size:
        return again(node, inputs)
    a, n = inputs[0], inputs[0].shape[-1]
    if node.kind != "solve" and n in cholesky.SIZES:
        return record(f"tiled_{node.kind}", inputs, None, *node.types)
    status = Type((*a.shape[:-2], 1, 1))
    if node.kind == "cholesky_inverse":
        half, _ = record("potri", inputs, None, Type(a.shape), status)
        return [op.each(_either, np.tri(n), half, op.transposed(half))]
    if node.kind == "cholesky":
        factor, failed = record("potrf", inputs, None, Type(a.shape), status)
        has_nan = op.each(_is_nan, factor.diagonal(0, -2, -1)[..., None], to=status.shape)
        return [op.each(_lower_factor, factor, np.tri(n), failed, has_nan)]
    pairs = Type((*a.shape[:-2], -(-n // 2)))
    x, lu, pivots, failed = record(
        "gesv", inputs, None, node.types[0], Type(a.shape), pairs, status
    )
    rows, diagonal = np.arange(1, n + 1 + n % 2) % (n + 1), lu.diagonal(0, -2, -1)
    one = (*a.shape[:-2], 1)
    flips = op.each(_exchanges, pivots, rows[::2], rows[1::2], to=one)
    flips += op.each(_is_negative, diagonal, to=one)
    size = op.each(_log_size, diagonal, to=one)
    return [op.each(_solution, x, failed), op.each(_sign, flips, size)[..., 0], size[..., 0]]


def _whole(bits: Expr) -> Expr:
    """The integer in the low half."""
    return from_bits((bits & (2**32 - 1)) | to_bits(2.0**52)) - 2.0**52


def _is_nan(x: Expr) -> Expr:
    return where(isnan(x), 1, 0)


def _lower_factor(entry: Expr, is_inside: Expr, failed: Expr, has_nan: Expr) -> Expr:
    return where(_whole(to_bits(failed)) + has_nan == 0, where(is_inside == 0, 0, entry), math.nan)


def _either(is_first: Expr, first: Expr, second: Expr) -> Expr:
    return where(is_first == 0, second, first)


def _solution(x: Expr, failed: Expr) -> Expr:
    return where(_whole(to_bits(failed)) == 0, x, math.nan)


def _exchanges(pair: Expr, first: Expr, second: Expr) -> Expr:
    """Two of LAPACK's 32-bit pivots lie in each float64."""
    bits = to_bits(pair)
    return where(_whole(bits) == first, 0, 1) + where(_whole(bits >> 32) == second, 0, 1)


def _is_negative(x: Expr) -> Expr:
    return where(x < 0, 1, 0)


def _log_size(x: Expr) -> Expr:
    return log(abs(x))


def _sign(flips: Expr, size: Expr) -> Expr:
    return where(
        size > -math.inf, 1 - 2 * (flips - 2 * floor(flips / 2)), where(isnan(size), size, 0)
    )
