"""Test problems for a fast solver that is not stable for every matrix, and iterative refinement."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from probops.arrays.devices import Array, namespace
from probops.arrays.matrices import largest
from probops.linalg.factors.base import Factor, FunctionFactor, LogDet
from probops.linalg.factors.definiteness import EPS

_MOST_STEPS = 8
_SETTLED = 1e-14
_MOST_LOSS = 1e3
# A single test vector is now and then nearly orthogonal to the direction that matters.
_PROBES = 3

Map = Callable[[Array], Array]


def probes(xp: Any, batch_rank: int, n: int) -> Array:
    """A few fixed vectors in general position, along a first axis ahead of the batch."""
    return xp.asarray(np.random.default_rng(0).standard_normal((_PROBES, *(1,) * batch_rank, n)))


def _size(vectors: Array) -> Array:
    return largest(vectors, (0, -1))


def has_no_digits(solve: Map, product: Map, vectors: Array) -> Array:
    """Whether a correction is as large as the solution, as for a matrix singular to rounding."""
    solutions = solve(vectors)
    return _size(solve(vectors - product(solutions))) > _size(solutions) / 16


def refined(solve: Map, product: Map, logdet: LogDet, n: int, first_error: float) -> Factor | None:
    """The solver with as many corrections as test problems need, or ``None`` if it fails them.

    Before any correction, the relative residual must be within `first_error`, or else the solution
    nearly as good as the matrix's condition lets a corrected one be.
    """
    xp = namespace(logdet.logabsdet)
    truth = probes(xp, logdet.logabsdet.ndim, n)
    target = product(truth)

    def error(solution: Array) -> Array:
        return _size(target - product(solution)) / _size(target) if n else xp.zeros(())

    def corrected(vectors: Array, solution: Array) -> Array:
        return solution + solve(vectors - product(solution))

    def solve_well(steps: int, vectors: Array) -> Array:
        solution = solve(vectors)
        for _ in range(steps):
            solution = corrected(vectors, solution)
        return solution

    # A singular matrix can solve for its own products, but not for other vectors.
    if has_no_digits(solve, product, truth * abs(target).max(axis=0)).any():
        return None
    first = solution = solve(target)
    errors = [error(first)]
    for steps in range(1, _MOST_STEPS + 1):
        solution = corrected(target, solution)
        errors.append(error(solution))
        # The residual cannot fall below the rounding of the product's long sums.
        has_stalled = (errors[-1] > errors[-2] / 2) & (errors[-1] <= n * EPS)
        if ((errors[-1] <= _SETTLED) | has_stalled).all():
            is_near = _size(first - truth) <= _MOST_LOSS * _size(solution - truth)
            is_sound = (is_near | (errors[0] <= first_error)).all()
            return FunctionFactor(lambda: logdet, partial(solve_well, steps)) if is_sound else None
    return None
