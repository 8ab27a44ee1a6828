"""A parameter that covariates explain."""

from __future__ import annotations

import math

import numpy as np

from probops.arrays.devices import Array, Placement, first_index, move, namespace
from probops.arrays.inputs import Operand, is_dask, refuse_dask
from probops.distributions.base import Distribution
from probops.distributions.family import Family
from probops.fitting.coordinates import FLAT, Coordinates, first_value, link_of
from probops.fitting.links import Link
from probops.interop.dask.deferred import computed, source_of
from probops.interop.dask.grid import elementwise
from probops.linalg import LinearOperator
from probops.shapes import ShapeError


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
        self.shape = self.rows if width is None else (*self.rows, width)
        flat = design.reshape(-1, design.shape[-1]).astype(float)
        sizes = _on_host(abs(flat).max(axis=0))
        sizes = np.where(sizes > 0, sizes, 1)
        triangle = _triangle(flat / xp.asarray(sizes))
        _, spectrum, axes = np.linalg.svd(triangle)
        rank = int((spectrum > 1e-13 * math.sqrt(len(flat)) * spectrum[0]).sum())
        self.is_aliased: Array = (abs(axes[rank:]) > 1e-8).any(axis=0)
        self.to_beta = axes[:rank].T / spectrum[:rank] / sizes[:, None] * math.sqrt(len(flat))
        self.basis = _product(flat, xp.asarray(self.to_beta))

        target = np.nan_to_num(link.free(first), posinf=0, neginf=0)
        if is_dask(design):
            target = np.zeros_like(design[..., 0], dtype=float) + target
        target = np.broadcast_to(target, self.shape).reshape(len(flat), -1)
        target = target[:, pinned:] - target[:, :pinned].sum(axis=-1, keepdims=True)
        target = target if is_dask(target) else xp.asarray(target)
        self.start = _on_host(self.basis.T @ target).ravel() / len(flat)

    def weigh(self, scales: Array, weights: Array | None) -> None:
        """Make the basis orthogonal for rows that have these errors, as least squares would."""
        if scales.shape != self.shape or not self.start.size:
            return
        if weights is not None and weights.shape == self.shape:
            scales = namespace(self.basis).where(weights > 0, scales, scales.max())
        shares = scales.min() / scales.reshape(-1, 1)
        triangle = _triangle(self.basis * shares) / math.sqrt(float((shares * shares).sum()))
        inverse = np.linalg.inv(triangle)
        self.basis = _product(self.basis, namespace(self.basis).asarray(inverse))
        self.to_beta, self.start = self.to_beta @ inverse, triangle @ self.start

    def _columns(self, u: Array) -> Array:
        free = u.reshape(self.basis.shape[1], (self.width or 1) - self.pinned)
        return np.pad(free, [(0, 0), (self.pinned, 0)])

    def value(self, u: Array) -> Array:
        predictor = _product(self.basis, namespace(self.basis).asarray(self._columns(u)))
        return elementwise(self.link.bound, predictor.reshape(self.shape))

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

    def at_limit(self, u: Array, information: Array) -> Array:
        return u

    def backtracks(self, u: Array, information: Array) -> list[Array]:
        """The basis is orthogonal, so a flat direction is one that only saturated rows inform, or
        rows that count for nothing."""
        spectrum, axes = np.linalg.eigh(information)
        flat = axes[:, spectrum <= (FLAT if self.is_natural else 1e-9 * spectrum.max(initial=0))]
        if self.is_kinked or not flat.size:
            return []
        return [u - flat @ (flat.T @ (u - goal)) for goal in (self.start, 0)]


def regression_of(
    model: Distribution, key: str, covariates: Operand, placement: Placement
) -> Regression:
    holder, name = model._holders()[key]
    param, label = holder._params[name], f"fit: covariates[{key!r}]"
    if param.is_count or param.geometry == "simplex" or isinstance(holder, LinearOperator):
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

    first = first_value(model, key)
    is_shift_free = param.geometry == "logits"
    size = None
    if param.rank:
        size = first.shape[-1] if is_shift_free else holder._core_shape()[-1]
    # One row for each entry of the vector gives one beta; else each entry gets its own.
    width = None if design.shape[-2] == size and not (is_shift_free and design.ndim == 2) else size
    shape = design.shape[:-1] if width is None else (*design.shape[:-1], width)
    pairs = zip(first.shape[::-1], shape[::-1], strict=False)
    if first.ndim > len(shape) or any(own not in (1, wanted) for own, wanted in pairs):
        raise ShapeError(f"{label} gives {key} the shape {shape}, but its start has {first.shape}")
    pinned = int(is_shift_free and width is not None)
    return Regression(first, link_of(holder, name), design, width, pinned)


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
