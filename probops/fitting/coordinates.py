"""Free coordinates for each kind of parameter, so that an optimiser needs no constraints."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from probops.arrays.devices import Array, move
from probops.distributions.base import Distribution
from probops.fitting.links import Link
from probops.formula.domains import real
from probops.linalg import Composition, Dense

# In natural units and for a weight of 1: a curvature below this is a standard error above 300.
FLAT = 1e-5
# So many standard errors from 0, a root is 0.
_NEAR = 1e-3
# A hundredth from an end, or a hundred towards infinity.
_INSIDE = math.log(100)


class Coordinates:
    """Of one parameter. All but a `Regression` work on the host."""

    start: Array
    is_natural = False
    """See `Link.is_natural`."""
    is_spread: Array = False
    """Which coordinates are the roots of variances."""
    is_kinked = False
    """Whether the likelihood's slope jumps at each observation."""

    def value(self, u: Array) -> Array:
        """The parameter."""
        raise NotImplementedError

    def pull(self, u: Array, gradient: Array) -> Array:
        """From the gradient by the parameter, that by the coordinates."""
        raise NotImplementedError

    def estimate(self, u: Array) -> Array:
        """What a fit reports."""
        return self.value(u)

    def jacobian(self, u: Array) -> Array:
        """Of the flat `estimate`. A row is NaN if that entry has no standard error."""
        estimate = self.estimate(u)
        units = (np.eye(1, estimate.size, i).reshape(estimate.shape) for i in range(estimate.size))
        rows = np.reshape([self.pull(u, unit) for unit in units], (estimate.size, u.size))
        return np.where(rows.any(axis=-1, keepdims=True), rows, np.nan)

    def at_limit(self, u: Array, information: Array) -> Array | None:
        """`u`, with what has all but reached a boundary put on it; ``None`` if it runs off."""
        curvature = information.diagonal()
        return np.where(self.is_spread & (curvature > 0) & (u * u * curvature < _NEAR**2), 0, u)

    def backtracks(self, u: Array, information: Array) -> list[Array]:
        """Points back along the flat directions, where the likelihood is lower if `u` runs off."""
        return []


class Elementwise(Coordinates):
    """Through the domain's link. An entry at an end of it starts a little inside.

    An infinite bound of the support stays, since no data can move it.
    """

    def __init__(self, first: Array, link: Link, is_bound: bool = False) -> None:
        self.first, self.link, self.is_natural = first, link, link.is_natural
        self.is_free = np.isfinite(first) | (not is_bound)
        self.start = np.nan_to_num(link.free(first[self.is_free]), posinf=_INSIDE, neginf=-_INSIDE)

    def value(self, u: Array) -> Array:
        array = self.first.copy()
        array[self.is_free] = self.link.bound(u)
        return array

    def pull(self, u: Array, gradient: Array) -> Array:
        slope = self.link.slope(self.link.bound(u))
        return np.where(np.isfinite(u), gradient[self.is_free] * slope, 0)

    def at_limit(self, u: Array, information: Array) -> Array | None:
        has_left = self.is_natural & (information.diagonal() < FLAT) & (abs(u - self.start) > 1)
        if np.isnan(self.link.end(u > self.start)[has_left]).any():
            return None
        return np.where(has_left, np.copysign(math.inf, u - self.start), u)


class Logits(Elementwise):
    """Vectors of which only differences count, so that an entry can only fall behind."""

    def at_limit(self, u: Array, information: Array) -> Array | None:
        lag = (self.value(u) - self.value(u).max(axis=-1, keepdims=True)).ravel()
        return np.where((lag < math.log(_NEAR)) & (information.diagonal() < FLAT), -math.inf, u)


class Simplex(Elementwise):
    """Vectors that add up to 1, as the softmax of their logarithms."""

    def __init__(self, first: Array) -> None:
        super().__init__(first, Link(0, math.inf, True, False))

    def value(self, u: Array) -> Array:
        weights = super().value(u)
        return weights / weights.sum(axis=-1, keepdims=True)

    def pull(self, u: Array, gradient: Array) -> Array:
        p = self.value(u)
        terms = np.where(p > 0, p * gradient, 0)
        return (terms - p * terms.sum(axis=-1, keepdims=True))[self.is_free]

    def at_limit(self, u: Array, information: Array) -> Array | None:
        is_small = self.value(u)[self.is_free] < _NEAR
        return np.where(is_small & (information.diagonal() < FLAT), -math.inf, u)


class Ordered(Coordinates):
    """Rising vectors, by their first entries and the logarithms of their steps."""

    def __init__(self, first: Array) -> None:
        self.shape = first.shape
        self.start = np.concatenate([first[..., :1], np.log(np.diff(first))], -1).ravel()

    def _steps(self, u: Array) -> Array:
        return np.exp(u.reshape(self.shape)[..., 1:])

    def value(self, u: Array) -> Array:
        return np.concatenate([u.reshape(self.shape)[..., :1], self._steps(u)], -1).cumsum(-1)

    def pull(self, u: Array, gradient: Array) -> Array:
        later = gradient[..., ::-1].cumsum(-1)[..., ::-1]
        return np.concatenate([later[..., :1], later[..., 1:] * self._steps(u)], -1).ravel()


class Sphere(Coordinates):
    """Unit vectors, as the directions of any."""

    def __init__(self, first: Array) -> None:
        self.shape, self.start = first.shape, first.ravel()

    def _lengths(self, u: Array) -> Array:
        return np.linalg.norm(u.reshape(self.shape), axis=-1, keepdims=True)

    def value(self, u: Array) -> Array:
        return u.reshape(self.shape) / self._lengths(u)

    def pull(self, u: Array, gradient: Array) -> Array:
        along = self.value(u) * np.vecdot(self.value(u), gradient)[..., None]
        return ((gradient - along) / self._lengths(u)).ravel()


class Variances(Coordinates):
    """As squares, which makes a variance of 0 an ordinary point."""

    is_spread = True

    def __init__(self, first: Array) -> None:
        self.shape, self.start = first.shape, np.sqrt(first).ravel()

    def value(self, u: Array) -> Array:
        return (u * u).reshape(self.shape)

    def pull(self, u: Array, gradient: Array) -> Array:
        return 2 * u * gradient.ravel()


class Covariances(Coordinates):
    """Semidefinite matrices, by the lower triangles of their Cholesky factors."""

    def __init__(self, first: Array) -> None:
        self.shape, self.lower = first.shape, np.tril_indices(first.shape[-1])
        units = np.sqrt(first.diagonal(0, -2, -1))[..., None]
        units = np.where(units > 0, units, 1)
        values, vectors = np.linalg.eigh(first / units / units.mT)
        root = vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
        self.start = (units * np.linalg.qr(root.mT).R.mT)[..., *self.lower].ravel()
        self.is_spread = np.resize(np.equal(*self.lower), self.start.size)

    def _root(self, u: Array) -> Array:
        root = np.zeros(self.shape)
        root[..., *self.lower] = u.reshape(root[..., *self.lower].shape)
        return root

    def value(self, u: Array) -> Array:
        matrix = self._root(u) @ self._root(u).mT
        return matrix / 2 + matrix.mT / 2

    def pull(self, u: Array, gradient: Array) -> Array:
        return ((gradient + gradient.mT) @ self._root(u))[..., *self.lower].ravel()

    def jacobian(self, u: Array) -> Array:
        is_singular = (self._root(u).diagonal(0, -2, -1) == 0).any(axis=-1)[..., None, None]
        rows = np.broadcast_to(is_singular, self.shape).reshape(-1, 1)
        return np.where(rows, np.nan, super().jacobian(u))


_BY_GEOMETRY: dict[str, Callable[[Array], Coordinates]] = {
    "simplex": Simplex,
    "ordered": Ordered,
    "sphere": Sphere,
}


def coordinates_of(model: Distribution, key: str) -> Coordinates:
    """From the parameter's domain. In a covariance, what starts semidefinite stays so."""
    holder, name = model._holders()[key]
    first = first_value(model, key)
    if kind := _BY_GEOMETRY.get(holder._params[name].geometry):
        return kind(first)
    if holder._params[name].geometry == "logits":
        return Logits(first, link_of(holder, name))
    if _is_in_covariance(model, key):
        if name in ("diag", "multiplier", "diag_update") and (first >= 0).all():
            return Variances(first)
        is_matrix = isinstance(holder, Distribution) or type(holder) is Dense
        is_matrix |= name in ("core", "base")
        if is_matrix and first.shape[-1] == first.shape[-2] and _is_semidefinite(first):
            return Covariances(first)
    return Elementwise(first, link_of(holder, name), name in ("low", "high"))


def first_value(model: Distribution, key: str) -> Array:
    """A parameter of the model that a fit starts from, on the host and in float64."""
    return np.array(move(model._arrays()[key], "cpu"), float)


def link_of(holder: Any, name: str) -> Link:
    return Link.of(getattr(holder, "domains", {}).get(name, real))


def _is_semidefinite(matrices: Array) -> bool:
    is_symmetric = np.allclose(matrices, matrices.mT, 1e-6, 1e-6 * abs(matrices).max(initial=0))
    spectrum = np.linalg.eigvalsh(matrices)
    return is_symmetric and bool((spectrum >= -1e-12 * abs(spectrum).max(initial=0)).all())


def _is_in_covariance(part: Any, key: str) -> bool:
    """Whether it is in a matrix whose axes both run over the event, and in no product there."""
    found = False
    for step in key.split("."):
        if isinstance(part, Composition):
            return False
        if isinstance(part, Distribution) and step in part._params:
            axes = part._params[step].axes
            found |= isinstance(axes, list) and len(axes) == 2 and axes[0] == axes[1]
        part = part[int(step)] if isinstance(part, tuple) else vars(part)[step]
    return found
