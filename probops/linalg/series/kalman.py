"""The recursions of a state-space model, one step of each.

They are the Kalman filter and the disturbance smoother (Durbin and Koopman 2012, chapter 4). A
step takes the model at its time, the carry and its own inputs. `seen` is 0 at a gap and else 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import accumulate, islice
from operator import add
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array
from probops.compilation.scan import scan
from probops.linalg.factors.definiteness import EPS
from probops.linalg.series.dynamics import Motion

# A standard deviation this far below the process's own is within the rounding of its values.
_LEAST_SHARE = 1e-12**2


class Model:
    """Independent processes at one step, whose states are stacked and whose values are added."""

    def __init__(self, motions: Sequence[Motion], begins: Array) -> None:
        self.motions, self.begins = motions, begins
        stops = list(accumulate(len(own.transition) for own in motions))
        self.spans = list(map(slice, [0, *stops], stops))
        self.h = np.concatenate(
            [
                np.eye(len(own.noise))[0] if own.observation is None else own.observation
                for own in motions
            ]
        )

    def forward(self, x: Array) -> Array:
        """``transition @ x``."""
        return np.concatenate([own.transition @ part for own, part in self._parts(x)])

    def backward(self, x: Array) -> Array:
        """``transition.T @ x``."""
        return np.concatenate([own.transition.T @ part for own, part in self._parts(x)])

    def observe(self, x: Array, change: Callable[[Array], Array] = np.positive) -> Array:
        """``change(h) @ x``."""
        terms = (
            part[0] if own.observation is None else change(own.observation) @ part
            for own, part in self._parts(x)
        )
        return reduce(add, terms)

    def shocks(self, is_first: Array) -> Array:
        """The covariance of what is new in the state."""
        size = self.spans[-1].stop
        rows: Iterable[list[Array]] = (
            [
                np.zeros((len(own.noise), span.start)),
                np.where(is_first, own.initial, own.noise),
                np.zeros((len(own.noise), size - span.stop)),
            ]
            for own, span in zip(self.motions, self.spans, strict=True)
        )
        return np.concatenate([np.concatenate(row, axis=1) for row in rows])

    def carried(self, x: Array) -> Array:
        return np.where(self.begins, 0.0, x)

    def predicted(self, covariance: Array) -> Array:
        return self.forward(self.forward(self.carried(covariance)).T) + self.shocks(self.begins)

    def _parts(self, x: Array) -> list[tuple[Motion, Array]]:
        return [(own, x[span]) for own, span in zip(self.motions, self.spans, strict=True)]


class Step(NamedTuple):
    function: Callable[..., Any]
    ranks: tuple[int, ...]
    """Of the arrays that it carries."""
    is_reversed: bool = False
    finish: Callable[..., Sequence[Array]] | None = None
    """What is done to the outputs of all steps at once."""


def _step(*ranks: int, **options: Any) -> Callable[[Callable[..., Any]], Step]:
    return lambda function: Step(function, ranks, **options)


class Process(NamedTuple):
    dynamics: Callable[..., Motion]
    inputs: int
    states: int


class Sweep(NamedTuple):
    """A `recursion.Program`, whose lanes are the processes' inputs and then the step's own."""

    step: Step
    processes: tuple[Process, ...]

    @property
    def is_reversed(self) -> bool:
        return self.step.is_reversed

    @property
    def carry(self) -> tuple[tuple[int, ...], ...]:
        return tuple(
            (sum(own.states for own in self.processes),) * rank for rank in self.step.ranks
        )

    def __call__(self, carry: Any, begins: Array, *lanes: Array) -> tuple[Any, Sequence[Array]]:
        rest = iter(lanes)
        motions = [own.dynamics(*islice(rest, own.inputs)) for own in self.processes]
        arrays = [begins, *(x for motion in motions for x in motion), *rest]
        varying = {i: x for i, x in enumerate(arrays) if x is not None and len(x) == len(begins)}

        def turn(carry: Any, slices: dict[int, Array]) -> tuple[Any, Any]:
            now = iter(x if x is None else slices.get(i, x[0]) for i, x in enumerate(arrays))
            is_start = next(now)
            model = Model([Motion(*islice(now, 4)) for _ in motions], is_start)
            return self.step.function(model, *carry, *now)

        last, outputs = scan(turn, tuple(carry), varying)
        return last, self.step.finish(*outputs) if self.step.finish else outputs


def _innovation(model: Model, prior: Array, reach: Array, noise: Array) -> tuple[Array, ...]:
    """Its covariance with the state, its variance, whether that is rounding, and the new `reach`.

    That is the largest variance so far, whose rounding stays for good where nothing new is added.
    """
    cross, size = model.observe(prior.T), model.observe(model.observe(abs(prior), abs), abs)
    variance, reach = model.observe(cross) + noise, np.maximum(model.carried(reach), size)
    is_renewed = model.observe(model.observe(model.shocks(model.begins))) + noise > 0
    # A few roundings of this step's terms; or of the largest, which an update subtracted.
    rounding = 16 * EPS * size + np.where(is_renewed, _LEAST_SHARE, 64 * EPS) * reach
    return cross, variance, variance <= rounding, reach


def _updated(model: Model, prior: Array, gain: Array, noise: Array, seen: Array) -> Array:
    """In Joseph's form, which keeps a noise that is small beside the prior."""
    half = prior - gain[:, None] * model.observe(prior)
    if len(model.motions) > 1 or model.motions[0].observation is not None:
        return half - (model.observe(half.T) - noise * gain)[:, None] * gain
    # Where one entry is seen, that form only puts its row and column right.
    edge = noise * gain + (1 - seen) * prior[0]
    return np.concatenate([edge[None], np.concatenate([edge[1:, None], half[1:, 1:]], axis=1)])


@_step(2, 0)
def gains(model: Model, covariance: Array, reach: Array, noise: Array, seen: Array) -> Any:
    """Each value's variance given the earlier ones, and its gain. A gap has those it would have."""
    prior = model.predicted(covariance)
    cross, variance, is_null, reach = _innovation(model, prior, reach, noise)
    gain = cross / np.where(is_null, math.inf, variance)
    carry = _updated(model, prior, seen * gain, noise, seen), reach
    return carry, (np.where(is_null, 0.0, variance), gain)


@_step(2, 1, 0, finish=lambda surprise, pivot: (surprise * (surprise / pivot), np.log(pivot)))
def score(
    model: Model, covariance: Array, mean: Array, reach: Array, noise: Array, seen: Array, y: Array
) -> Any:
    """The terms of the squared distance and log determinant: NaN if a pivot is only rounding."""
    prior, mean = model.predicted(covariance), model.forward(model.carried(mean))
    cross, variance, is_null, reach = _innovation(model, prior, reach, seen * noise + (1 - seen))
    gain, surprise = seen * cross / variance, seen * (y - model.observe(mean))
    pivot = np.where(seen == 0, 1.0, np.where(is_null, math.nan, variance))
    carry = _updated(model, prior, gain, noise, seen), mean + gain * surprise, reach
    return carry, (surprise, pivot)


@_step(2, 1, 0)
def draw(model: Model, covariance: Array, mean: Array, reach: Array, noise: Array, z: Array) -> Any:
    """`gains` and `colour` at once, for the gradient of a draw."""
    (covariance, reach), (variance, gain) = gains.function(model, covariance, reach, noise, 1.0)
    (mean,), outputs = colour.function(model, mean, gain, 1.0, np.sqrt(variance) * z)
    return (covariance, mean, reach), outputs


@_step(1)
def whiten(model: Model, mean: Array, gain: Array, seen: Array, y: Array) -> Any:
    """From values to their innovations."""
    mean = model.forward(model.carried(mean))
    surprise = y - model.observe(mean)
    return (mean + seen * gain * surprise,), (surprise,)


@_step(1, is_reversed=True)
def whiten_transposed(model: Model, adjoint: Array, gain: Array, seen: Array, v: Array) -> Any:
    adjoint = model.carried(adjoint)
    result = v - gain @ adjoint
    return (model.backward(adjoint + seen * model.h * result),), (result,)


@_step(1)
def colour(model: Model, mean: Array, gain: Array, seen: Array, surprise: Array) -> Any:
    """From innovations to their values."""
    mean = model.forward(model.carried(mean))
    return (mean + seen * gain * surprise,), (seen * model.observe(mean) + surprise,)


@_step(1, is_reversed=True)
def colour_transposed(model: Model, adjoint: Array, gain: Array, seen: Array, v: Array) -> Any:
    adjoint = model.carried(adjoint)
    return (model.backward(adjoint + seen * model.h * v),), (v + seen * gain @ adjoint,)


@_step(2, 1, is_reversed=True)
def later_information(
    model: Model, rows: Array, weights: Array, gain: Array, weight: Array, seen: Array
) -> Any:
    """What the later values add to the precision of each one, which by itself is its `weight`.

    Their information on the state is ``rows.T @ diag(weights) @ rows``, by Thornton's weighted
    Gram-Schmidt. Multiplied out, it would lose twice the digits by which the state is uncertain.
    """
    rows, weights = model.carried(rows), model.carried(weights)
    loads = rows @ gain
    result = weights @ (loads * loads)
    rows = np.concatenate([rows - (seen * loads)[:, None] * model.h, model.h[None]])
    rows = model.backward(rows.T).T
    weights, triangle, pivots = np.concatenate([weights, weight[None]]), [], []
    for j in range(len(gain)):
        products = (weights * rows[:, 0]) @ rows
        shares = products[1:] / np.where(products[0] == 0, 1.0, products[0])
        triangle.append(np.concatenate([np.eye(j + 1)[j], shares]))
        pivots.append(products[0])
        rows = rows[:, 1:] - rows[:, :1] * shares
    return (np.stack(triangle), np.stack(pivots)), (result,)


@_step(2)
def variances(model: Model, covariance: Array) -> Any:
    prior = model.predicted(covariance)
    return (prior,), (model.observe(model.observe(prior)),)


@_step(1, is_reversed=True)
def loadings(model: Model, adjoint: Array, v: Array) -> Any:
    """Those of ``v @ y`` on each step's shock."""
    loading = model.carried(adjoint) + model.h * v
    return (model.backward(loading),), (loading,)


@_step(1)
def covariances(model: Model, state: Array, loading: Array) -> Any:
    """Of each value with the sum that has these loadings."""
    state = model.forward(model.carried(state)) + model.shocks(model.begins) @ loading
    return (state,), (model.observe(state),)


@_step(1, 1, is_reversed=True)
def bilinear(model: Model, a: Array, b: Array, is_first: Array, left: Array, right: Array) -> Any:
    """The terms of ``left @ covariance @ right``."""
    (a,), (first,) = loadings.function(model, a, left)
    (b,), (second,) = loadings.function(model, b, right)
    return (a, b), (first @ model.shocks(is_first > 0) @ second,)
