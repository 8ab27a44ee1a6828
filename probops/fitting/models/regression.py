"""A parameter that covariates explain."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from probops.arrays.devices import Array, first_index, move, namespace, on_host
from probops.arrays.inputs import is_dask
from probops.fitting.checks import as_array
from probops.fitting.coordinates import FLAT, Coordinates
from probops.fitting.links import Link
from probops.interop.dask.deferred import computed
from probops.interop.dask.grid import elementwise
from probops.shapes import ShapeError
from probops.shapes.spec import is_traced


class Slot(NamedTuple):
    """How a parameter takes covariates."""

    link: Link
    width: int | None = None
    """``beta`` has a column for each of so many entries of a vector."""
    pinned: int = 0
    """So many of its first columns stay 0."""

    def shape(self, design: Array) -> tuple[int, ...]:
        return design.shape[:-1] if self.width is None else (*design.shape[:-1], self.width)

    def predicted(self, design: Array, beta: Array, offset: Array | None) -> Array:
        """The parameter, where `beta` has columns."""
        beta = beta if is_traced(beta) else namespace(design).asarray(beta)
        flat = design.reshape(-1, design.shape[-1])
        predictor = _product(flat, beta[:, 0] if self.width is None else beta)
        predictor = predictor.reshape(self.shape(design))
        return elementwise(self.link.bound, predictor if offset is None else predictor + offset)


class Regression(Coordinates):
    """The coefficients of ``X @ beta``, in an orthogonal basis of ``X``."""

    def __init__(self, slot: Slot, to_beta: Array, is_aliased: Array, start: Array) -> None:
        self.slot, self.to_beta, self.is_aliased = slot, to_beta, is_aliased
        self.start, self.layout = start.ravel(), (start.size,)
        self.is_natural = slot.link.is_natural
        self.shape = (len(to_beta),) if slot.width is None else (len(to_beta), slot.width)

    def columns(self, u: Array) -> Array:
        rank, (_, width, pinned) = self.to_beta.shape[1], self.slot
        free = u.reshape((*u.shape[:-1], rank, (width or 1) - pinned))
        return np.concatenate([np.zeros((*free.shape[:-1], pinned)), free], -1) if pinned else free

    def bound(self, u: Array) -> Array:
        return (self.to_beta @ self.columns(u)).reshape(u.shape[:-1] + self.shape)

    def has_no_error(self, u: Array) -> Array:
        return self.is_aliased if self.slot.width is None else self.is_aliased[:, None]

    def at_limit(self, u: Array, information: Array) -> Array:
        return u

    def backtracks(self, u: Array, information: Array) -> list[Array]:
        """Points back along the flat directions, where the likelihood is lower if `u` runs off.

        The basis is orthogonal, so a flat direction is one that only saturated rows inform, or
        rows that count for nothing.
        """
        spectrum, axes = np.linalg.eigh(information)
        flat = axes[:, spectrum <= (FLAT if self.is_natural else 1e-9 * spectrum.max(initial=0))]
        if self.is_kinked or not flat.size:
            return []
        return [u - flat @ (flat.T @ (u - goal)) for goal in (self.start, 0)]


def regression_on(
    slot: Slot, design: Array, offset: Array, first: Array, shares: Array | None
) -> tuple[Regression, Array]:
    """And its basis, which is orthogonal for rows that are multiplied by any `shares`."""
    xp, flat = namespace(design), design.reshape(-1, design.shape[-1]).astype(float)
    sizes = on_host(abs(flat).max(axis=0))
    sizes = np.where(sizes > 0, sizes, 1)
    _, spectrum, axes = np.linalg.svd(_triangle(flat / xp.asarray(sizes)))
    rank = int((spectrum > 1e-13 * math.sqrt(len(flat)) * spectrum[0]).sum())
    to_beta = axes[:rank].T / spectrum[:rank] / sizes[:, None] * math.sqrt(len(flat))
    basis = _product(flat, xp.asarray(to_beta))

    target = np.nan_to_num(slot.link.free(first), posinf=0, neginf=0)
    zeros = np.zeros_like(design[..., 0], dtype=float)
    target = (zeros if slot.width is None else zeros[..., None]) + xp.asarray(target) - offset
    target = np.broadcast_to(target, slot.shape(design)).reshape(len(flat), -1)
    target = target[:, slot.pinned :] - target[:, : slot.pinned].sum(axis=-1, keepdims=True)
    start = on_host(basis.T @ as_array(target)) / len(flat)
    if shares is not None and rank:
        shares = shares.reshape(-1, 1)
        triangle = _triangle(basis * shares) / math.sqrt(float((shares * shares).sum()))
        inverse = np.linalg.inv(triangle)
        basis = _product(basis, xp.asarray(inverse))
        to_beta, start = to_beta @ inverse, triangle @ start
    is_aliased = (abs(axes[rank:]) > 1e-8).any(axis=0)
    return Regression(slot, to_beta, is_aliased, start), basis.reshape((*design.shape[:-1], rank))


def checked_design(label: str, design: Array) -> Array:
    """A vector is one column."""
    if not design.ndim or not design.size:
        raise ShapeError(
            f"{label} must be a matrix with a row for each observation, not of shape {design.shape}"
        )
    design = design[:, None] if design.ndim == 1 else design
    return _finite(label, design.rechunk({design.ndim - 1: -1}) if is_dask(design) else design)


def checked_offset(label: str, offset: Array, shape: tuple[int, ...]) -> Array:
    if not fits_in(offset.shape, shape):
        raise ShapeError(f"{label} has shape {offset.shape}, but the covariates give {shape}")
    return _finite(label, offset)


def fits_in(own: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(own[::-1], shape[::-1], strict=False)
    return len(own) <= len(shape) and all(size in (1, wanted) for size, wanted in pairs)


def _finite(label: str, array: Array) -> Array:
    if (index := first_index(as_array(~namespace(array).isfinite(array)))) is not None:
        (value,) = computed(array[index])
        raise ValueError(f"{label} must be finite, but at index {index} it is {value}")
    return array


def _product(a: Array, b: Array) -> Array:
    """Without BLAS in Dask's tasks, where its threads would compete with the scheduler's."""
    return np.einsum("ij,j...->i...", a, b) if is_dask(a) else a @ b


def _triangle(matrix: Array) -> Array:
    """The R of its QR factorisation; of a Dask array, that of its blocks' stacked."""
    if not is_dask(matrix):
        return move(namespace(matrix).linalg.qr(matrix)[1], "cpu")
    chunks = tuple(min(rows, matrix.shape[1]) for rows in matrix.chunks[0]), matrix.chunks[1]
    blocks = matrix.map_blocks(np.linalg.qr, "r", chunks=chunks, meta=np.empty((0, 0)))
    return np.linalg.qr(blocks.compute(), "r")
