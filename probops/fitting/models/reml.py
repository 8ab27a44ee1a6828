"""Restricted maximum likelihood (Patterson and Thompson, 1971).

Integrating out the coefficients of a normal's mean leaves the likelihood at their best values, less
half the log-determinant of their information. That term does not depend on them, so adding it to
the likelihood is all that it takes.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from probops.arrays.devices import Array, move, on_host
from probops.arrays.matrices import sum_to
from probops.distributions.multivariate.normal import MultivariateNormal
from probops.fitting.coordinates import Elementwise
from probops.fitting.models.observations import Arrays
from probops.fitting.models.problem import Measure, Problem
from probops.fitting.models.regression import Regression


def restrict(problem: Problem) -> Array:
    """Make the likelihood the restricted one. Returns which coordinates are the mean's."""
    start, vector, data = problem.start, problem.vector, problem.data
    if not isinstance(start, MultivariateNormal) or start.singular:
        kind = "log density" if data.values is None else type(start).__name__
        kind = "singular one" if isinstance(start, MultivariateNormal) else kind
        raise ValueError(f"fit: reml=True needs a MultivariateNormal, not a {kind}")
    if problem.is_lazy:
        raise TypeError("fit: reml=True needs its data in memory; call .compute() on it")
    is_mean, constant, keys = np.zeros(len(vector.start), bool), 0.0, list[str]()
    for key, block in vector.blocks.items():
        if "loc" not in (moved := problem.moved_by(key)):
            continue
        if isinstance(block, Regression):
            if block.is_aliased.any():
                raise ValueError(
                    f"fit: for reml=True, drop the repeated columns of covariates[{key!r}]"
                )
            # The constant is that for the user's coefficients, not for the orthogonal basis.
            constant += np.linalg.slogdet(block.to_beta)[1] * (block.slot.width or 1)
        is_real = isinstance(block, Regression | Elementwise) and block.is_natural is False
        if moved != {"loc"} or not is_real:
            raise ValueError(
                f"fit: reml=True integrates out {key}, so it must be free on the real line and "
                "move nothing but the mean"
            )
        is_mean[vector.cuts[key]], keys = True, [*keys, key]
    if not keys:
        raise ValueError("fit: reml=True integrates out the mean, but no free parameter moves loc")

    design = _design(problem, is_mean, keys)
    sizes = abs(design).max(axis=tuple(range(1, design.ndim)), keepdims=True)
    sizes = sizes / (_spread(data.values) or 1)
    constant += is_mean.sum() * math.log(2 * math.pi) / 2 - np.log(sizes).sum()
    has_gaps = bool(data.options) and bool(data.is_missing.any())
    design = move(design / sizes, data.placement.device)
    information = partial(_with_gaps if has_gaps else _information, design)
    own = on_host(information(start, data.arrays))
    scaled = own / np.sqrt(np.outer(own.diagonal(), own.diagonal()))
    if not np.isfinite(own).all() or np.linalg.matrix_rank(scaled, 1e-12) < len(own):
        raise ValueError(f"fit: reml=True needs the data to identify {' and '.join(keys)}")
    problem.measure = partial(_restricted, problem.measure, information, constant)
    return is_mean


def _restricted(measure: Measure, information: Measure, constant: float, *point: Any) -> Array:
    return measure(*point) + constant - np.linalg.slogdet(information(*point))[1] / 2


def _spread(x: Array) -> float:
    return float(np.nanstd(move(x, "cpu")))


def _design(problem: Problem, is_mean: Array, keys: list[str]) -> Array:
    """The change of the mean with each of its coordinates, along a first axis."""
    start, data = problem.start, problem.data
    rank = max(len(start.batch_shape) + 1, data.values.ndim)

    def mean(u: Array) -> Array:
        loc = np.array(move(problem.model_at(u).loc, "cpu"), float, ndmin=rank)
        return loc + np.zeros(tuple(start.event_shape))

    origin, unit = np.where(is_mean, 0, problem.vector.start), _spread(data.values) or 1
    base = mean(origin)
    steps = (np.eye(1, len(origin), i)[0] for i in np.flatnonzero(is_mean).tolist())
    design = np.array([mean(origin + unit * step) - base for step in steps]) / unit
    beta = unit * np.random.default_rng(0).uniform(-3, 3, len(design))
    origin[is_mean] = beta
    size = abs(base) + np.tensordot(abs(beta), abs(design), 1)
    if not (abs(mean(origin) - base - np.tensordot(beta, design, 1)) <= 1e-9 * size).all():
        raise ValueError(f"fit: reml=True needs a mean that is linear in {' and '.join(keys)}")
    return design


def _information(design: Array, dist: Any, arrays: Arrays) -> Array:
    """``X.T @ inv(cov) @ X``, once for all the observations that share a mean and a covariance."""
    solved = dist.covariance().solvevec(design)
    shape = np.broadcast_shapes(arrays["x"].shape[:-1], solved.shape[1:-1])
    weights = np.ones_like(arrays["x"], float, shape=shape) * arrays.get("weights", 1)
    left = design * sum_to(weights, solved.shape[1:-1])[..., None]
    return left.reshape(len(design), -1) @ solved.reshape(len(design), -1).T


def _with_gaps(design: Array, dist: Any, arrays: Arrays) -> Array:
    """The same for the entries that are there, from the log densities of sums of two columns."""
    first, second = np.triu_indices(len(design))
    points = np.concatenate([0 * design[:1], design[first] + design[second]]) + 0 * arrays["x"]
    levels = dist.replace({"loc": 0}).log_likelihood(
        points,
        weights=arrays.get("weights"),
        axis=tuple(range(1, design.ndim - 1)),
        missing="marginalize",
    )
    places = np.zeros((len(design),) * 2, int)
    places[first, second] = places[second, first] = np.arange(len(first))
    squares, own = 2 * (levels[0] - levels[1:]), places.diagonal()
    return (squares[places] - (squares[own][:, None] + squares[own]) / 4) / 2
