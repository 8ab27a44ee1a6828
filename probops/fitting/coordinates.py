"""Free coordinates for each kind of parameter, so that an optimiser needs no constraints."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from probops.backend.chunks import elementwise
from probops.backend.deferred import computed, is_dask, refuse_dask, source_of
from probops.backend.devices import Array, Placement, first_index, move, namespace
from probops.backend.inputs import Operand
from probops.distributions.base import Distribution
from probops.distributions.family import Family
from probops.fitting.links import Link
from probops.formula.domains import real
from probops.linalg import Composition, Dense, LinearOperator
from probops.shapes import ShapeError

# In natural units and for a weight of 1: a curvature below this is a standard error above 300.
_FLAT = 1e-5
# So many standard errors from 0, a root is 0.
_NEAR = 1e-3
# A hundredth from an end, or a hundred towards infinity.
_INSIDE = math.log(100)
_COVARIANCES = frozenset({"cov", "precision", "dispersion"})


class Coordinates:
    """Of one parameter. All but `Regression` work on the host."""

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
        has_left = self.is_natural & (information.diagonal() < _FLAT) & (abs(u - self.start) > 1)
        if np.isnan(self.link.end(u > self.start)[has_left]).any():
            return None
        return np.where(has_left, np.copysign(math.inf, u - self.start), u)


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
        return np.where(is_small & (information.diagonal() < _FLAT), -math.inf, u)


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
        return np.where(
            np.broadcast_to(is_singular, self.shape).reshape(-1, 1), np.nan, super().jacobian(u)
        )


class Regression(Coordinates):
    """A parameter that is the link's image of ``X @ beta``, in an orthogonal basis of ``X``.

    With `width`, ``beta`` has a column for each entry of a vector parameter; the first `pinned`
    columns stay 0.
    """

    def __init__(
        self, first: Array, link: Link, design: Array, width: int | None, pinned: int
    ) -> None:
        xp, self.link, self.is_natural = namespace(design), link, link.is_natural
        self.rows, self.width, self.pinned = design.shape[:-1], width, pinned
        flat = design.reshape(-1, design.shape[-1]).astype(float)
        sizes = _on_host(abs(flat).max(axis=0))
        sizes = np.where(sizes > 0, sizes, 1)
        triangle = _triangle(flat / xp.asarray(sizes))
        _, spectrum, axes = np.linalg.svd(triangle)
        rank = int((spectrum > 1e-13 * math.sqrt(len(flat)) * spectrum[0]).sum())
        self.is_aliased: Array = (abs(axes[rank:]) > 1e-8).any(axis=0)
        self.to_beta = axes[:rank].T / spectrum[:rank] / sizes[:, None] * math.sqrt(len(flat))
        self.basis = _product(flat, xp.asarray(self.to_beta))

        shape = self.rows if width is None else (*self.rows, width)
        target = np.nan_to_num(link.free(first), posinf=0, neginf=0)
        if is_dask(design):
            target = np.zeros_like(design[..., 0], dtype=float) + target
        target = np.broadcast_to(target, shape).reshape(len(flat), -1)
        target = target[:, pinned:] - target[:, :pinned].sum(axis=-1, keepdims=True)
        self.start = _on_host(
            self.basis.T @ (target if xp is np else xp.asarray(target))
        ).ravel() / len(flat)

    def _columns(self, u: Array) -> Array:
        return np.pad(
            u.reshape(self.basis.shape[1], (self.width or 1) - self.pinned),
            [(0, 0), (self.pinned, 0)],
        )

    def value(self, u: Array) -> Array:
        predictor = _product(self.basis, namespace(self.basis).asarray(self._columns(u)))
        return elementwise(
            self.link.bound,
            predictor.reshape(self.rows + (() if self.width is None else (self.width,))),
        )

    def pull(self, u: Array, gradient: Array) -> Array:
        if not self.link.is_identity:
            gradient = gradient * self.link.slope(self.value(u))
        columns = gradient.reshape(len(self.basis), -1)[:, self.pinned :]
        return move(_product(self.basis.T, columns), "cpu").ravel()

    def estimate(self, u: Array) -> Array:
        beta = self.to_beta @ self._columns(u)
        return beta[:, 0] if self.width is None else beta

    def jacobian(self, u: Array) -> Array:
        to_beta = np.where(self.is_aliased[:, None], np.nan, self.to_beta)
        return np.kron(to_beta, np.eye(self.width or 1)[:, self.pinned :])

    def at_limit(self, u: Array, information: Array) -> Array | None:
        """The basis is orthogonal, so a flat direction is one that only saturated rows inform."""
        if self.is_kinked:
            return u
        spectrum = np.linalg.eigvalsh(information)
        floor = _FLAT if self.is_natural else 1e-9 * spectrum.max(initial=0)
        return None if spectrum.min(initial=math.inf) <= floor else u


def _on_host(array: Array) -> Array:
    return np.asarray(move(array, "cpu"))


def _product(a: Array, b: Array) -> Array:
    """Without BLAS in Dask's tasks, where its threads would compete with the scheduler's."""
    return np.einsum("ij,jk->ik", a, b) if is_dask(a) or is_dask(b) else a @ b


def _triangle(matrix: Array) -> Array:
    """The R of its QR factorisation; of a Dask array, that of its blocks' stacked."""
    if not is_dask(matrix):
        return move(namespace(matrix).linalg.qr(matrix)[1], "cpu")
    chunks = tuple(min(rows, matrix.shape[1]) for rows in matrix.chunks[0]), matrix.chunks[1]
    blocks = matrix.map_blocks(np.linalg.qr, "r", chunks=chunks, meta=np.empty((0, 0)))
    return np.linalg.qr(blocks.compute(), "r")


def coordinates_of(model: Distribution, key: str) -> Coordinates:
    """From the parameter's domain. In a covariance, what starts semidefinite stays so."""
    holder, name = model._holders()[key]
    first = np.array(move(model._arrays()[key], "cpu"), float)
    if name in getattr(holder, "_simplices", ()):
        return Simplex(first)
    if _COVARIANCES.intersection(key.split(".")) and not _is_in_product(model, key):
        if name in ("diag", "multiplier", "diag_update") and (first >= 0).all():
            return Variances(first)
        is_matrix = name in _COVARIANCES | {"core", "base"} or type(holder) is Dense
        if is_matrix and first.shape[-1] == first.shape[-2] and _is_semidefinite(first):
            return Covariances(first)
    return Elementwise(first, _link(holder, name), name in ("low", "high"))


def regression_of(
    model: Distribution, key: str, covariates: Operand, placement: Placement
) -> Regression:
    holder, name = model._holders()[key]
    label = f"fit: covariates[{key!r}]"
    if (
        name in holder._counts
        or name in getattr(holder, "_simplices", ())
        or isinstance(holder, LinearOperator)
    ):
        raise ValueError(
            f"{label}: a count, a vector of probs or a part of an operator takes no covariates"
        )
    design = move(source_of(covariates.array), placement.device)
    if not isinstance(holder, Family):
        refuse_dask(design, f"{label}, of a {type(holder).__name__},")
    if not design.ndim or not design.size:
        raise ShapeError(
            f"{label} must be a matrix with a row for each observation, not of shape {design.shape}"
        )
    design = design[:, None] if design.ndim == 1 else design
    design = design.rechunk({design.ndim - 1: -1}) if is_dask(design) else design
    if (index := first_index(~placement.xp.isfinite(design))) is not None:
        (value,) = computed(design[index])
        raise ValueError(f"{label} must be finite, but at index {index} it is {value}")

    first = np.array(move(model._arrays()[key], "cpu"), float)
    is_shift_free = name in getattr(holder, "_shift_free", ())
    size = None
    if holder._ranks[name]:
        size = first.shape[-1] if is_shift_free else holder._core_shape()[-1]
    # One row for each entry of the vector gives one beta; else each entry gets its own.
    width = None if design.shape[-2] == size and not (is_shift_free and design.ndim == 2) else size
    shape = design.shape[:-1] if width is None else (*design.shape[:-1], width)
    if np.broadcast_shapes(first.shape, shape) != shape:
        raise ShapeError(f"{label} gives {key} the shape {shape}, but its start has {first.shape}")
    return Regression(
        first, _link(holder, name), design, width, int(is_shift_free and width is not None)
    )


def _link(holder: Any, name: str) -> Link:
    return Link.of(getattr(holder, "domains", {}).get(name, real))


def _is_semidefinite(matrices: Array) -> bool:
    is_symmetric = np.allclose(matrices, matrices.mT, 1e-6, 1e-6 * abs(matrices).max(initial=0))
    spectrum = np.linalg.eigvalsh(matrices)
    return is_symmetric and bool((spectrum >= -1e-12 * abs(spectrum).max(initial=0)).all())


def _is_in_product(model: Any, key: str) -> bool:
    for step in key.split(".")[:-1]:
        model = model[int(step)] if isinstance(model, tuple) else vars(model)[step]
        if isinstance(model, Composition):
            return True
    return False
