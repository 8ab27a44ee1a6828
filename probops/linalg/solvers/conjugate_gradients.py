"""Iterative solves with a symmetric positive definite operator."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from probops.arrays.arguments import as_size
from probops.arrays.devices import Array, first_index
from probops.arrays.matrices import dot, largest
from probops.formula.loops import while_loop
from probops.linalg.base import LinearOperator
from probops.linalg.factors.base import NotConverged
from probops.linalg.factors.definiteness import member
from probops.linalg.factors.refinement import Map
from probops.linalg.solvers.preconditioner import (
    preconditioner_of,
    require_positive,
    require_symmetric,
)


@dataclass(frozen=True, kw_only=True)
class CG:
    """Conjugate gradients, preconditioned by `pivoted_cholesky`.

    Every right-hand side stops on its own. If one does not converge, the solve raises
    `numpy.linalg.LinAlgError` with its residual.

    Parameters
    ----------
    rtol
        The largest norm of the true residual, over that of the right-hand side.
    maximum_iterations
        By default ten times the size of the matrix, and at least 100.
    preconditioner_rank
        0 turns the preconditioner off.

    Examples
    --------
    >>> linalg.Toeplitz([2, 1, 0]).solve([3, 4, 3], solver=linalg.CG()).round(8)
    array([1., 1., 1.])
    """

    rtol: float = 1e-10
    maximum_iterations: int | None = None
    preconditioner_rank: int = 32

    def __post_init__(self) -> None:
        if not 0 < self.rtol < 1:
            raise ValueError(f"CG: rtol must be in (0, 1), but is {self.rtol}")
        as_size(self.preconditioner_rank, "CG: preconditioner_rank")
        if self.maximum_iterations is not None:
            as_size(self.maximum_iterations, "CG: maximum_iterations")

    def _solve(self, op: LinearOperator, b: Array) -> Array:
        require_symmetric(op, "CG")
        xp = op._xp
        precondition = preconditioner_of(op, self.preconditioner_rank)._factor.solve
        batch = np.broadcast_shapes(b.shape[:-1], tuple(op.batch_shape))
        b = xp.broadcast_to(b, (*batch, op._rows))
        size = largest(b)[..., None]
        size = xp.where(size == 0, 1, size)
        b = b / size  # So that no square overflows. What is not finite turns NaN and stays out.
        goal = self.rtol**2 * dot(b, b)

        budget = self.maximum_iterations
        if budget is None:
            budget = max(100, 10 * op._rows)
        x, residual, used, worst = 0 * b, b, 0, math.inf
        # The recurrence drifts from the true residual, so that is checked, and restarts it.
        while (is_open := xp.asarray(dot(residual, residual) > goal)).any():
            shares = xp.where(is_open, xp.sqrt(dot(residual, residual) / dot(b, b)), 0)
            earlier, worst = worst, float(shares.max())
            if used >= budget or worst > earlier / 2:
                index = first_index(shares == worst) or ()
                raise NotConverged(
                    f"CG did not converge{member(index)}: after {used} iterations the relative "
                    f"residual is {worst:.3g}, above rtol={self.rtol:g}"
                )
            step, count = _descend(op, precondition, residual, goal / 4, budget - used)
            x, used = x + step, used + count
            residual = b - op._matvec(x)
        if not xp.isfinite(residual).all() and xp.isfinite(b).all():
            raise NotConverged("CG did not converge: the residual is not finite")
        return x * size


def _descend(
    op: LinearOperator, precondition: Map, r: Array, goal: Array, budget: int
) -> tuple[Array, int]:
    """The classical recurrence (Hestenes and Stiefel, 1952), and how many steps it took."""

    def is_open(count: int, x: Array, r: Array, *_: Array) -> Array:
        return dot(r, r) > goal

    def step(count: int, x: Array, r: Array, direction: Array, energy: Array) -> tuple[Any, ...]:
        image = op._matvec(direction)
        curvature = dot(direction, image)
        require_positive(~is_open(count, x, r) | (curvature > 0), "CG", len(op.batch_shape))
        length = op._xp.asarray(energy / curvature)[..., None]
        x, r = x + length * direction, r - length * image
        z = precondition(r)
        energy, previous = dot(r, z), energy
        return count + 1, x, r, z + op._xp.asarray(energy / previous)[..., None] * direction, energy

    direction = precondition(r)
    start = 0, op._xp.zeros(r.shape), r, direction, dot(r, direction)
    count, x, *_ = while_loop(is_open, step, start, maximum_iterations=budget)
    return x, count
