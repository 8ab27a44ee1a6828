"""Iterative refinement of a fast solver that is not stable for every matrix."""

from collections.abc import Callable
from functools import partial

import numpy as np

from probops.backend.devices import Array, namespace
from probops.backend.matrices import largest
from probops.linalg.factor import Factor, FunctionFactor, LogDet

_MOST_STEPS = 8
_SETTLED = 1e-14

Map = Callable[[Array], Array]


def refined(solve: Map, product: Map, logdet: LogDet, n: int, first_error: float) -> Factor | None:
    """The solver with as many corrections as a test problem needs, or ``None`` if it fails that.

    `first_error` bounds the relative residual before any correction.
    """
    xp = namespace(logdet.logabsdet)
    target = product(xp.asarray(np.random.default_rng(0).standard_normal(n)))

    def error(solution: Array) -> float:
        shares = xp.asarray(largest(target - product(solution)) / largest(target))
        return float(largest(shares.reshape(-1))) if n else 0.0

    def corrected(vectors: Array, solution: Array) -> Array:
        return solution + solve(vectors - product(solution))

    def solve_well(steps: int, vectors: Array) -> Array:
        solution = solve(vectors)
        for _ in range(steps):
            solution = corrected(vectors, solution)
        return solution

    solution = solve(target)
    if not error(solution) <= first_error:
        return None
    for steps in range(1, _MOST_STEPS + 1):
        solution = corrected(target, solution)
        if error(solution) <= _SETTLED:
            return FunctionFactor(lambda: logdet, partial(solve_well, steps))
    return None
