"""How each kind of process moves its state from one time to the next.

Each function takes traced arrays whose first axis is the steps, or 1 for what is constant. The
noise of a step is never found as a difference of covariances, which would lose all its digits
where the step is short beside the process's own scale.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array
from probops.formula import cond, exp, expm1, sqrt
from probops.formula.graph import Expr
from probops.formula.operations import minimum, polynomial
from probops.formula.trigonometric import sin_cos_pi
from probops.graph.nodes import Type
from probops.graph.operations import joint_shape, lift, map_node
from probops.kernels import formula_of

# Past this exponent the state is forgotten, and its powers must not overflow.
_FORGOTTEN = 800.0


class Motion(NamedTuple):
    """``s[t] = transition @ s[t - 1]`` plus `noise`, seen as ``observation @ s[t]``."""

    transition: Array
    noise: Array
    initial: Array
    observation: Array | None = None
    """By default the first entry of the state is seen."""


def matern(size: int, gap: Array, length: Array, variance: Array) -> Motion:
    """White noise through `size` equal first-order filters, whose outputs are the state.

    Then a step's noise is the stationary covariance times incomplete gamma functions.
    """
    entries = _mapped(_MaternStep(size), gap * (math.sqrt(2 * size - 1) / length))
    powers, shares = entries[:size], entries[size:]
    lags = list(product(range(size - 1, -1, -1), repeat=2))
    moments = [math.comb(a + b, a) / 2 ** (a + b) for a, b in lags]
    stationary = np.reshape(moments, (size, size)) / moments[0] * variance[:, None, None]
    transition = [powers[a - b] if a >= b else np.zeros(len(gap)) for a, b in lags]
    noise = stationary * _matrices([shares[a + b] for a, b in lags])
    return Motion(_matrices(transition), noise, stationary)


@dataclass(frozen=True)
class _MaternStep:
    size: int

    def __call__(self, x: Expr) -> list[Expr]:
        """The diagonals of the transition, then ``P(k, 2 x)`` for k from 1 to ``2 size - 1``."""
        x, top = minimum(x, _FORGOTTEN), 2 * self.size - 1
        powers = _poisson_terms(exp(-x), x, self.size)
        terms = _poisson_terms(powers[0] * powers[0], 2 * x, top + 1)
        series = [math.factorial(top) / math.factorial(top + j) for j in range(20)]
        shares = [
            cond(
                x < 0.75,
                lambda: terms[top] * _interleaved(2 * x, series),
                lambda: 1 - sum(terms[:top]),
            )
        ]
        for term in terms[top - 1 : 0 : -1]:
            shares.insert(0, shares[0] + term)
        return powers + shares


def _interleaved(x: Expr, coefficients: Sequence[float]) -> Expr:
    """A polynomial as four in the fourth power, whose steps do not wait for each other."""
    square = x * x
    return polynomial(x, [polynomial(square * square, coefficients[i::4]) for i in range(4)])


def _poisson_terms(first: Expr, x: Expr, count: int) -> list[Expr]:
    terms = [first]
    for k in range(1, count):
        terms.append(terms[-1] * x * (1 / k))
    return terms


def oscillator(gap: Array, frequency: Array, quality: Array, variance: Array) -> Motion:
    """The state is the position, and the velocity over the frequency."""
    entries = _mapped(_oscillator_step, gap * frequency, 0.5 / quality)
    variance = variance[:, None, None]
    return Motion(_matrices(entries[:4]), variance * _matrices(entries[4:]), variance * np.eye(2))


def _oscillator_step(t: Expr, damping: Expr) -> list[Expr]:
    """The transition and the noise of ``f'' + 2 damping f' + f``, with a variance of 1, over `t`.

    Near critical damping all is a power series in the squared phase, which passes through 0 there.
    """
    rate = (1 - damping) * (1 + damping)
    phase, u = rate * t * t, 2 * damping * t

    def oscillating() -> tuple[Expr, ...]:
        def far() -> tuple[Expr, Expr]:
            root = sqrt(rate)
            sine, cosine = sin_cos_pi(root * t * (1 / math.pi))
            return cosine, sine / root

        def near() -> tuple[Expr, Expr]:
            even, odd = ([1 / math.factorial(2 * k + j) for k in range(10)] for j in (0, 1))
            return polynomial(-phase, even), t * polynomial(-phase, odd)

        decay, (cosine, sine) = exp(-damping * t), cond((phase < 1) & (rate < 0.25), near, far)
        swing = decay * sine
        kept, slowed = decay * cosine + damping * swing, decay * cosine - damping * swing
        first = cond(
            (u < 3) & (phase < 1),
            lambda: 4 * u * (t * decay) ** 2 * _divided_exponential(u, -4 * phase),
            lambda: -expm1(-u) - 2 * damping * swing * kept,
        )
        return kept, swing, slowed, first, first + 4 * damping * swing * decay * cosine

    def overdamped() -> tuple[Expr, ...]:
        root = sqrt(-rate)
        slow = 1 / (damping + root)
        decay, fast = exp(-slow * t), exp(-2 * root * t)
        swing = decay * (1 - fast) / (2 * root)
        kept, slowed = decay + slow * swing, decay * fast - slow * swing
        first = (-expm1(-slow * t) - slow * swing) * (1 + kept) - swing * swing
        return kept, swing, slowed, first, 1 - swing * swing - slowed * slowed

    kept, swing, slowed, first, second = cond(phase > -1, oscillating, overdamped)
    shared = 2 * damping * swing * swing
    return [kept, swing, -swing, slowed, first, shared, shared, second]


def _divided_exponential(u: Expr, square: Expr) -> Expr:
    """The divided difference of ``exp`` at 0, `u` and both roots of `square`."""
    power = homogeneous = 1 + 0 * u
    even, odd = power / 6, power / 24
    for k in range(1, 13):
        power = power * square
        homogeneous = homogeneous * (u * u) + power
        even = even + homogeneous * (1 / math.factorial(2 * k + 3))
        odd = odd + homogeneous * (1 / math.factorial(2 * k + 4))
    return even + u * odd


def _mapped(formula: Callable[..., Any], *operands: Array) -> list[Any]:
    block, shape = formula_of(formula, len(operands)), joint_shape(list(map(lift, operands)))
    return map_node(block, operands, shape, [Type(shape)] * len(block.results))


def _matrices(entries: Sequence[Array]) -> Array:
    size = math.isqrt(len(entries))
    return np.stack(entries, axis=-1).reshape(-1, size, size)
