"""Free coordinates for each kind of parameter, so that optimisers and samplers meet no constraint.

Each map is plain NumPy of analytic functions. So it can be traced, and a complex step gives its
Jacobian to rounding (Squire and Trapp, 1998).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from probops.arrays.devices import Array
from probops.fitting.links import IDENTITY, LOG, Link

# In natural units and for a weight of 1: a curvature below this is a standard error above 300.
FLAT = 1e-5
# So many standard errors from 0, a root is 0.
_NEAR = 1e-3
# A hundredth from an end, or a hundred towards infinity.
_INSIDE = math.log(100)
_STEP = 1e-20


class Coordinates:
    """Of one parameter, whose members are its numbers, vectors or matrices.

    The flags are for the coordinates of one member. An entry at an end starts a little inside.
    """

    link = IDENTITY
    """The scale on which an entry's interval is made."""
    is_natural: Array = False
    """See `Link.is_natural`."""
    is_spread: Array = False
    """Which coordinates are the roots of variances."""
    is_enclosed = False
    """Whether its entries lie between two finite ends."""
    is_kinked = False
    """Whether the likelihood's slope jumps at each observation."""
    is_constant: Array = False
    """Which entries the domain itself fixes."""

    def __init__(self, first: Array) -> None:
        self.shape, own = first.shape, self.inside(first)
        self.layout, self.start = own.shape, own.ravel()

    def inside(self, value: Array) -> Array:
        """`free`, made finite."""
        return np.nan_to_num(self.free(value), posinf=_INSIDE, neginf=-_INSIDE)

    def free(self, value: Array) -> Array:
        """The coordinates of each member, along a last axis."""
        raise NotImplementedError

    def bound(self, u: Array) -> Array:
        """The inverse of `free`."""
        raise NotImplementedError

    def log_jacobian(self, u: Array) -> Array:
        """Terms that add up to that of `bound`, for the coordinates that samplers use."""
        raise NotImplementedError

    def members(self, u: Array) -> Array:
        return u.reshape(u.shape[:-1] + self.layout)

    def value(self, u: Array) -> Array:
        """What a fit reports, from flat coordinates."""
        return self.bound(self.members(u))

    def links(self) -> list[tuple[Link, Array]]:
        """With the entries that each is for."""
        return [(self.link, True)]

    def slopes(self, members: Array, steps: Array) -> Array:
        """For each member, the change of each entry along each coordinate's step."""
        units = np.eye(1, members.shape[-1], 0)[0]
        shifts = (1j * _STEP * steps * np.roll(units, j) for j in range(len(units)))
        columns = [self.bound(members + shift).imag.reshape(len(members), -1) for shift in shifts]
        return np.stack(columns, -1) / _STEP

    def jacobian(self, u: Array, steps: Array) -> Any:
        """All those, as a sparse matrix."""
        from scipy import sparse

        if not u.size:
            return sparse.csr_array((math.prod(self.shape), 0))
        blocks = self.slopes(*(own.reshape(-1, self.layout[-1]) for own in (u, steps)))
        rows = np.arange(len(blocks) + 1)
        return sparse.bsr_array((blocks, rows[:-1], rows)).tocsr()

    def has_no_error(self, u: Array) -> Array:
        """Which entries have no standard error, whatever the curvature."""
        return False

    def at_limit(self, u: Array, information: Array) -> Array | None:
        """`u`, with what has all but reached a boundary put on it; ``None`` if it runs off.

        `information` is the curvature along each coordinate.
        """
        if self._has_left(u, information).any():
            return None
        is_near = (information > 0) & (u * u * information < _NEAR**2)
        return np.where(np.resize(self.is_spread, u.size) & is_near, 0, u)

    def _has_left(self, u: Array, information: Array) -> Array:
        return np.resize(self.is_natural, u.size) & (information < FLAT) & (abs(u - self.start) > 1)


class Elementwise(Coordinates):
    """Through the domain's link."""

    def __init__(self, first: Array, link: Link) -> None:
        self.link, self.is_natural = link, link.is_natural
        self.is_enclosed = bool(np.isfinite(link.high - link.low).all())
        super().__init__(first)

    def free(self, value: Array) -> Array:
        return self.link.free(value)[..., None]

    def bound(self, u: Array) -> Array:
        return self.link.bound(u[..., 0])

    def log_jacobian(self, u: Array) -> Array:
        return self.link.log_slope(u)

    def at_limit(self, u: Array, information: Array) -> Array | None:
        has_left = self._has_left(u, information)
        if np.isnan(self.link.end(u > self.start)[has_left]).any():
            return None
        return np.where(has_left, np.copysign(math.inf, u - self.start), u)


class Bounds(Elementwise):
    """Ends of a support. An infinite one stays, since no data can move it."""

    def __init__(self, first: Array, link: Link) -> None:
        super().__init__(first, link)
        self.first = first

    def value(self, u: Array) -> Array:
        return np.where(np.isfinite(self.first), super().value(u), self.first)


class Logits(Elementwise):
    """Vectors of which only differences count, so that an entry can only fall behind."""

    def at_limit(self, u: Array, information: Array) -> Array | None:
        lag = (self.value(u) - self.value(u).max(axis=-1, keepdims=True)).ravel()
        return np.where((lag < math.log(_NEAR)) & (information < FLAT), -math.inf, u)


class Simplex(Coordinates):
    """Vectors that add up to 1, as the softmax of their logarithms. Any entry can reach 0."""

    link, is_natural = Link(0, 1, True, True), True

    def free(self, value: Array) -> Array:
        return np.log(value)

    def bound(self, u: Array) -> Array:
        return np.exp(u) / np.exp(u).sum(axis=-1, keepdims=True)

    def at_limit(self, u: Array, information: Array) -> Array | None:
        return np.where((self.value(u).ravel() < _NEAR) & (information < FLAT), -math.inf, u)


class LogRatios(Coordinates):
    """Vectors that add up to 1, by the log ratios to the last entry, with no spare coordinate."""

    is_natural = True

    def free(self, value: Array) -> Array:
        logs = np.where(value > 0, np.log(value), -_INSIDE)
        return logs[..., :-1] - logs[..., -1:]

    def bound(self, u: Array) -> Array:
        return np.exp(self.log_jacobian(u))

    def log_jacobian(self, u: Array) -> Array:
        logs = np.concatenate([u, np.zeros((*u.shape[:-1], 1))], -1)
        return logs - np.logaddexp.reduce(logs, axis=-1, keepdims=True)


class Ordered(Coordinates):
    """Rising vectors, by their first entries and the logarithms of their steps."""

    def __init__(self, first: Array) -> None:
        super().__init__(first)
        self.is_natural = np.arange(first.shape[-1]) > 0

    def free(self, value: Array) -> Array:
        return np.concatenate([value[..., :1], np.log(np.diff(value))], -1)

    def bound(self, u: Array) -> Array:
        return np.cumsum(np.concatenate([u[..., :1], np.exp(u[..., 1:])], -1), axis=-1)

    def log_jacobian(self, u: Array) -> Array:
        return u[..., 1:]


class Sphere(Coordinates):
    """Unit vectors, as the directions of any."""

    link = Link(-1, 1, True, True)

    def free(self, value: Array) -> Array:
        return value

    def bound(self, u: Array) -> Array:
        return u / np.sqrt((u * u).sum(axis=-1, keepdims=True))


class Variances(Coordinates):
    """As squares, which makes a variance of 0 an ordinary point."""

    link, is_spread = LOG, True

    def free(self, value: Array) -> Array:
        return np.sqrt(value)[..., None]

    def bound(self, u: Array) -> Array:
        return u[..., 0] * u[..., 0]


class _Triangles(Coordinates):
    """Symmetric matrices, by the entries of lower triangles up to the diagonal `top`."""

    top = 0

    def __init__(self, first: Array) -> None:
        size = first.shape[-1]
        self.lower, self.is_diagonal = np.tril_indices(size, self.top), np.eye(size, dtype=bool)
        self.places = np.full((size, size), len(self.lower[0]))
        self.places[self.lower] = np.arange(len(self.lower[0]))
        super().__init__(first)

    def triangle(self, u: Array) -> Array:
        return np.concatenate([u, np.zeros((*u.shape[:-1], 1))], -1)[..., self.places]


def _gram(root: Array) -> Array:
    matrix = root @ np.swapaxes(root, -1, -2)
    return matrix / 2 + np.swapaxes(matrix, -1, -2) / 2


class Covariances(_Triangles):
    """Semidefinite matrices, by their Cholesky factors."""

    def __init__(self, first: Array) -> None:
        super().__init__(first)
        self.is_spread = np.equal(*self.lower)

    def free(self, value: Array) -> Array:
        units = np.sqrt(value.diagonal(0, -2, -1))[..., None]
        units = np.where(units > 0, units, 1)
        values, vectors = np.linalg.eigh(value / units / units.mT)
        root = vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
        return (units * np.linalg.qr(root.mT).R.mT)[..., *self.lower]

    def bound(self, u: Array) -> Array:
        return _gram(self.triangle(u))

    def links(self) -> list[tuple[Link, Array]]:
        return [(LOG, self.is_diagonal), (IDENTITY, ~self.is_diagonal)]

    def has_no_error(self, u: Array) -> Array:
        return (self.members(u)[..., self.is_spread] == 0).any(axis=-1)[..., None, None]


class LogCholesky(_Triangles):
    """Definite matrices, by their Cholesky factors with the logarithms of the diagonals."""

    def __init__(self, first: Array) -> None:
        super().__init__(first)
        self.is_natural = np.equal(*self.lower)

    def free(self, value: Array) -> Array:
        entries = np.linalg.cholesky(value)[..., *self.lower]
        return np.log(entries, out=entries, where=np.equal(*self.lower))

    def bound(self, u: Array) -> Array:
        return _gram(self.triangle(np.where(self.is_natural, np.exp(u * self.is_natural), u)))

    def log_jacobian(self, u: Array) -> Array:
        return self.is_natural * (math.log(2) + (self.shape[-1] + 1 - self.lower[0]) * u)


class Correlations(_Triangles):
    """By the Fisher transforms of partial correlations (Lewandowski, Kurowicka and Joe, 2009)."""

    link, is_natural, top = Link(-1, 1, False, False), True, -1

    def __init__(self, first: Array) -> None:
        super().__init__(first)
        self.is_constant = self.is_diagonal

    def free(self, value: Array) -> Array:
        root = np.linalg.cholesky(value)
        rest = np.sqrt(np.cumsum(root[..., ::-1] ** 2, axis=-1)[..., ::-1])
        return np.arctanh(root[..., *self.lower] / rest[..., *self.lower])

    def bound(self, u: Array) -> Array:
        shrinking = np.log(np.cosh(triangle := self.triangle(u)))
        rest = np.exp(shrinking - np.cumsum(shrinking, axis=-1))
        return np.where(self.is_diagonal, 1, _gram((np.tanh(triangle) + self.is_diagonal) * rest))

    def log_jacobian(self, u: Array) -> Array:
        return (self.lower[1] - self.shape[-1]) * (np.logaddexp(u, -u) - math.log(2))
