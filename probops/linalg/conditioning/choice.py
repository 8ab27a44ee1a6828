"""The cheapest form of a covariance's blocks."""

from __future__ import annotations

from probops import linalg
from probops.arrays.devices import Array
from probops.arrays.matrices import dot, largest
from probops.linalg.base import LinearOperator
from probops.linalg.conditioning.blocks import Blocks
from probops.linalg.conditioning.dense import DenseBlocks
from probops.linalg.conditioning.low_rank import low_rank_blocks, updated_blocks
from probops.linalg.conditioning.scaled import ScaledBlocks
from probops.linalg.factors.refinement import probes
from probops.linalg.factors.scaling import is_extreme, units_of
from probops.linalg.operators.composition import Composition
from probops.linalg.operators.diagonal import Diag
from probops.linalg.operators.views import Inverse


def blocks_of(op: LinearOperator) -> Blocks:
    """Of a symmetric float64 operator."""
    structured = _in_units(op) or low_rank_blocks(op) or op._own_blocks() or updated_blocks(op)
    return structured or DenseBlocks(op)


def trace_of_quotient(top: LinearOperator, bottom: LinearOperator) -> Array:
    """``trace(inverse(bottom) @ top)`` for symmetric float64 operators."""
    inverse = bottom._inverse()
    pairs = (top, inverse), (inverse, top)
    # The low-rank form of an inverse is a difference, and cancels where a precision's does not.
    for simple, other in sorted(pairs, key=lambda pair: isinstance(pair[0], Inverse)):
        if form := low_rank_blocks(simple):
            left, right = form.update.sides()
            return dot(form.d, other._diagonal()) + (left * (other @ right)).sum(axis=(-2, -1))
    return (inverse @ top).trace()


def _in_units(op: LinearOperator) -> Blocks | None:
    """For ``a @ a.T``, if rows of ``a`` are so long or short that their squares leave the range."""
    half = op._half if isinstance(op, Composition) else None
    if half is None:
        return None
    sizes = largest(half._matvec(probes(op._xp, len(half.batch_shape), half._columns)), 0)
    if not is_extreme(sizes).any():
        return None
    units = units_of(sizes)
    half = linalg.algebra.product(op._derive(Diag, diag=1 / units), half)
    inner = op._derive(Composition, operators=(half, half.T))
    return ScaledBlocks(low_rank_blocks(inner) or DenseBlocks(inner), units)
