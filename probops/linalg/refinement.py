"""Iterative refinement of a fast solver that is not stable for every matrix."""

import math
from collections.abc import Callable

import numpy as np

from probops.backend.devices import Array, namespace
from probops.backend.matrices import largest
from probops.formula.loops import while_loop
from probops.linalg.dense_factor import Factor, FunctionFactor, LogDet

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
        worst = largest(
            xp.asarray(largest(target - product(solution)) / largest(target)).reshape(-1)
        )
        return float(worst) if n else 0.0

    def corrected(vectors: Array, solution: Array) -> Array:
        return solution + solve(vectors - product(solution))

    solution = solve(target)
    if not error(solution) <= first_error:
        return None
    steps, _, last = while_loop(
        lambda steps, solution, last: not last <= _SETTLED,
        lambda steps, solution, _: (
            steps + 1,
            better := corrected(target, solution),
            error(better),
        ),
        (0, solution, math.inf),
        maximum_iterations=_MOST_STEPS,
    )
    if not last <= _SETTLED:
        return None

    def solve_well(vectors: Array) -> Array:
        solution = solve(vectors)
        for _ in range(steps):
            solution = corrected(vectors, solution)
        return solution

    return FunctionFactor(lambda: logdet, solve_well)
