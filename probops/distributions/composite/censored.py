"""Censored observations of a distribution that is no formula, such as a mixture."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from probops.backend.devices import FLOAT64, Array, cast
from probops.backend.inputs import ArrayLike
from probops.backend.objects import under, within
from probops.distributions.base import Distribution
from probops.distributions.composite.arrays import ArrayDistribution, values_of
from probops.distributions.composite.truncated import Truncated


class CensoredBlend(ArrayDistribution):
    """Its `log_prob` at ``low`` is the log chance of ``low < X <= high``, or the log density."""

    _ranks = {"high": 0}
    _counts = frozenset(_ranks)
    distribution: Any
    high: Array

    def __init__(self, distribution: Distribution, high: ArrayLike) -> None:
        super().__init__(distribution=distribution, high=high, validate=False)
        self._set(_batch_shape=self._joint_batch())

    def _is_discrete(self) -> bool:
        return self.distribution._is_discrete()

    def _draws_counts(self) -> bool:
        return self.distribution._draws_counts()

    def _interval(self, low: Array) -> Truncated:
        xp, start = self._placement.xp, cast(low, FLOAT64)
        if self._draws_counts():
            start = xp.floor(start) + 1
        elif self._is_discrete():  # Clear of what counts as the atom at low.
            info = np.finfo(self.dtype)
            step = xp.maximum(4 * float(info.eps) * abs(start), float(info.tiny))
            start = xp.where(xp.isinf(start), start, start + step)
        bounds = {"low": xp.asarray(start), "high": self.high}
        return self._derive(Truncated, distribution=self.distribution, **bounds)

    def _either(self, low: Array, exact: Array, mass: Array) -> Array:
        xp = self._placement.xp
        return xp.where(low == self.high, exact, xp.where(low < self.high, mass, math.nan))

    def _values(self, method: str, x: Array) -> Array:
        mass = values_of(self._interval(x), "log_mass", 0.0)
        return self._either(x, values_of(self.distribution, method, x), mass)

    def _score(
        self, x: Array, weights: Array, keys: Sequence[str], of: str
    ) -> tuple[Array, dict[str, Array]]:
        xp, own = self._placement.xp, within("distribution", keys)
        of_exact, of_mass = (
            xp.where(x == self.high, weights, 0),
            xp.where(x == self.high, 0, weights),
        )
        shape = np.broadcast_shapes(x.shape, tuple(self.batch_shape))
        exact, first = self.distribution._score(xp.broadcast_to(x, shape), of_exact, own, of)
        mass, second = self._interval(x)._score(xp.zeros(()), of_mass, keys, "log_mass")
        gradients = {key: g + second[key] for key, g in under("distribution", first).items()}
        return self._either(x, exact, mass), gradients
