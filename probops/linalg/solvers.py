"""Iterative methods for symmetric positive definite operators. They run only when asked for."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from probops.backend.devices import Array, first_index, namespace
from probops.backend.matrices import decompose, dot, largest, matvec
from probops.linalg.base import LinearOperator, TooLarge, as_size, quiet
from probops.linalg.compound import to_operator
from probops.linalg.diagonal import Diag, Identity
from probops.linalg.grades import EPS, member
from probops.linalg.low_rank import LowRankUpdate


@quiet
def pivoted_cholesky(op: LinearOperator, rank: int) -> Array:
    """The greedy factor ``L``, of shape ``(..., n, rank)``, with ``L @ L.T`` near the operator.

    It reads the diagonal and `rank` columns of a semidefinite operator. Columns past the
    operator's own rank are zero.

    Examples
    --------
    >>> linalg.pivoted_cholesky(linalg.Diag([1, 9, 4]), 2)
    array([[0., 0.],
           [3., 0.],
           [0., 2.]])
    """
    op = to_operator(op, "pivoted_cholesky: op")
    _require_symmetric(op, "pivoted_cholesky")
    factor, _ = _pivoted(op._precise, as_size(rank, "pivoted_cholesky: rank"), op._eps)
    return factor.astype(op.dtype)


def _pivoted(op: LinearOperator, rank: int, eps: float) -> tuple[Array, Array]:
    """The factor, and the diagonal of what it leaves."""
    xp, n = op._xp, op._rows
    left = op.diagonal()
    noise = 4 * (min(rank, n) + 1) * eps * abs(left)
    slack = eps**0.5 * largest(left)[..., None]
    factor = xp.zeros((*op.batch_shape, n, rank))
    for k in range(min(rank, n) if left.size else 0):
        _require(~(left < -slack).any(axis=-1), "pivoted_cholesky")
        left = xp.where(left <= noise, 0, left)
        index = xp.asarray(left.argmax(axis=-1))
        unit = (xp.arange(n) == index[..., None]).astype(left.dtype)
        column = (
            op._matvec(unit) if op.batch_shape else op._entries(xp.arange(n), index[None])[..., 0]
        )
        known = factor[..., :k]
        column = column - matvec(known, (unit[..., None, :] @ known)[..., 0, :])
        pivot = xp.sqrt(dot(unit, left))[..., None]
        factor[..., k] = xp.where(pivot == 0, 0, column / pivot)
        left = (left - factor[..., k] ** 2) * (1 - unit)
    return factor, left


def _preconditioner(op: LinearOperator, rank: int) -> LinearOperator:
    """The pivoted factor, over a diagonal that gives back the share that it leaves."""

    def build() -> LinearOperator:
        try:
            xp, diagonal = op._xp, op.diagonal()
        except TooLarge:  # Only products are known, and a diagonal would take n of them.
            return op._derive(Identity, n=op._rows)
        _require((diagonal > 0).all(axis=-1), "the iterative solver")
        factor, left = _pivoted(op, min(rank, op._rows), EPS)
        share = xp.maximum((left / diagonal).sum(axis=-1, keepdims=True) / max(op._rows, 1), 1e-8)
        return op._derive(LowRankUpdate, base=op._derive(Diag, diag=share * diagonal), u=factor)

    if rank == 0:
        return op._derive(Identity, n=op._rows)
    return op._remember(("preconditioner", rank), build)


def _require_symmetric(op: LinearOperator, owner: str) -> None:
    op._require_square(owner)
    if op.is_symmetric is False:
        raise np.linalg.LinAlgError(f"{owner} needs a symmetric operator, which {op!r} is not")


def _require(is_positive: Array, owner: str, batch_rank: int | None = None) -> None:
    index = first_index(~is_positive)
    if index is not None:
        index = index if batch_rank is None else index[len(index) - batch_rank :]
        raise np.linalg.LinAlgError(f"{owner}: the matrix{member(index)} is not positive definite")


@dataclass(frozen=True, kw_only=True)
class CG:
    """Conjugate gradients, preconditioned by `pivoted_cholesky`.

    Every right-hand side stops on its own. If one does not converge, the solve raises
    `numpy.linalg.LinAlgError` with its residual.

    Parameters
    ----------
    rtol
        The largest norm of the true residual, over that of the right-hand side.
    maximum_iterations
        By default ten times the size of the matrix, and at least 100.
    preconditioner_rank
        0 turns the preconditioner off.

    Examples
    --------
    >>> linalg.Toeplitz([2, 1, 0]).solve([3, 4, 3], solver=linalg.CG()).round(8)
    array([1., 1., 1.])
    """

    rtol: float = 1e-10
    maximum_iterations: int | None = None
    preconditioner_rank: int = 32

    def __post_init__(self) -> None:
        if not 0 < self.rtol < 1:
            raise ValueError(f"CG: rtol must be in (0, 1), but is {self.rtol}")
        as_size(self.preconditioner_rank, "CG: preconditioner_rank")
        if self.maximum_iterations is not None:
            as_size(self.maximum_iterations, "CG: maximum_iterations")

    def _solve(self, op: LinearOperator, b: Array) -> Array:
        _require_symmetric(op, "CG")
        xp = op._xp
        precondition = _preconditioner(op, self.preconditioner_rank)._factor.solve
        b = xp.broadcast_to(
            b, (*np.broadcast_shapes(b.shape[:-1], tuple(op.batch_shape)), op._rows)
        )
        size = largest(b)[..., None]
        size = xp.where(size == 0, 1, size)
        b = b / size  # So that no square overflows. What is not finite turns NaN and stays out.
        goal = self.rtol**2 * dot(b, b)

        budget = (
            max(100, 10 * op._rows) if self.maximum_iterations is None else self.maximum_iterations
        )
        x, residual, used, worst = 0 * b, b, 0, math.inf
        # The recurrence drifts from the true residual, so that is checked, and restarts it.
        while (is_open := xp.asarray(dot(residual, residual) > goal)).any():
            shares = xp.where(is_open, xp.sqrt(dot(residual, residual) / dot(b, b)), 0)
            if used >= budget or float(shares.max()) > worst / 2:
                index = first_index(shares == shares.max()) or ()
                raise np.linalg.LinAlgError(
                    f"CG did not converge{member(index)}: after {used} iterations the relative "
                    f"residual is {float(shares.max()):.3g}, above rtol={self.rtol:g}"
                )
            worst = float(shares.max())
            step, count = _descend(op, precondition, residual, goal / 4, budget - used)
            x, used = x + step, used + count
            residual = b - op._matvec(x)
        if not xp.isfinite(residual[xp.isfinite(b)]).all() and xp.isfinite(b).all():
            raise np.linalg.LinAlgError("CG did not converge: the residual is not finite")
        return x * size


def _descend(
    op: LinearOperator, precondition: Any, r: Array, goal: Array, budget: int
) -> tuple[Array, int]:
    """The classical recurrence (Hestenes and Stiefel, 1952), and how many steps it took."""
    xp = op._xp
    x, direction = xp.zeros(r.shape), precondition(r)
    energy = dot(r, direction)
    for count in range(budget):
        is_open = xp.asarray(dot(r, r) > goal)
        if not is_open.any():
            return x, count
        image = op._matvec(direction)
        curvature = dot(direction, image)
        _require(~is_open | (curvature > 0), "CG", len(op.batch_shape))
        length = xp.where(is_open, energy / curvature, 0)[..., None]
        x, r = x + length * direction, r - length * image
        z = precondition(r)
        energy, previous = dot(r, z), energy
        direction = z + xp.where(is_open, energy / previous, 0)[..., None] * direction
    return x, budget


class Estimate(NamedTuple):
    """A random estimate and its standard error."""

    value: Array
    stderr: Array


@dataclass(frozen=True, kw_only=True)
class Lanczos:
    """A random estimate of a log determinant (Ubaru, Chen and Saad, 2017).

    The preconditioner's determinant is exact, and only the rest is estimated. Quadrature goes on
    until it has settled well within the standard error, which `estimate` returns; if it does not,
    `numpy.linalg.LinAlgError` says how far it got.

    Parameters
    ----------
    probes
        The number of random vectors. The standard error falls with its square root.
    seed
        Whatever `numpy.random.default_rng` takes.
    maximum_iterations
        The most products with each probe.
    preconditioner_rank
        0 turns the preconditioner off.

    Examples
    --------
    >>> op = linalg.Toeplitz(0.5 ** np.arange(200))
    >>> value, stderr = linalg.Lanczos(seed=1).estimate(op)
    >>> bool(abs(value - op.logdet()) < 4 * stderr)
    True
    """

    probes: int = 32
    seed: Any = 0
    maximum_iterations: int = 1000
    preconditioner_rank: int = 32

    def __post_init__(self) -> None:
        if as_size(self.probes, "Lanczos: probes") < 2:
            raise ValueError(f"Lanczos: probes must be at least 2, but is {self.probes}")
        if as_size(self.maximum_iterations, "Lanczos: maximum_iterations") < 1:
            raise ValueError("Lanczos: maximum_iterations must be at least 1")
        as_size(self.preconditioner_rank, "Lanczos: preconditioner_rank")

    @quiet
    def estimate(self, op: LinearOperator) -> Estimate:
        """The log determinant of each member, and its standard error."""
        _require_symmetric(op, "Lanczos")
        precise = op._precise
        preconditioner = _preconditioner(precise, self.preconditioner_rank)
        root = preconditioner._root(EPS)
        shape = (self.probes, *(1,) * len(op.batch_shape), root._columns)
        signs = op._xp.asarray(np.random.default_rng(self.seed).choice([-1.0, 1.0], shape))
        probes = op._xp.broadcast_to(root._matvec(signs), (self.probes, *op.batch_shape, op._rows))
        samples = (
            self._quadrature(precise, preconditioner._factor.solve, probes)
            if probes.size
            else probes.sum(axis=-1)
        )
        value = preconditioner._logdet.logabsdet + samples.mean(axis=0)
        return Estimate(op._full(value), op._full(self._stderr(samples)))

    def _stderr(self, samples: Array) -> Array:
        return samples.std(axis=0, ddof=1) / math.sqrt(self.probes)

    def _quadrature(self, op: LinearOperator, precondition: Any, r: Array) -> Array:
        """Each probe's estimate of ``log det(preconditioner^-1 @ op)``."""
        xp, z = op._xp, precondition(r)
        weight = dot(r, z)
        norm, previous = xp.sqrt(weight), 0 * r
        diagonal: list[Array] = []
        beside: list[Array] = []
        earlier, change, checkpoint = None, math.inf, 8
        for count in range(1, self.maximum_iterations + 1):
            # A probe whose Krylov space is exhausted is exact already, and goes on with zeros.
            is_alive = norm > 0
            r, z = (xp.where(is_alive[..., None], v / norm[..., None], 0) for v in (r, z))
            image = op._matvec(z)
            level = dot(z, image)
            previous, r = r, image - level[..., None] * r - norm[..., None] * previous
            z = precondition(r)
            diagonal.append(xp.where(is_alive, level, 1))
            norm = xp.sqrt(abs(dot(r, z)))
            norm = xp.where(norm <= 1e-9 * abs(level), 0, norm)
            is_exact = not (norm > 0).any()
            if is_exact or count in (checkpoint, self.maximum_iterations):
                samples = weight * _log_moment(diagonal, beside, len(op.batch_shape))
                if is_exact:
                    return samples
                if earlier is not None:
                    changes = abs((samples - earlier).mean(axis=0))
                    if (changes <= 0.02 * self._stderr(samples) + 1e-12 * op._rows).all():
                        return samples
                    change = float(changes.max())
                earlier, checkpoint = samples, checkpoint * 3 // 2
            beside.append(norm)
        raise np.linalg.LinAlgError(
            f"Lanczos did not converge: after {self.maximum_iterations} iterations the estimate "
            f"still moved by a residual of {change:.3g}"
        )


def _log_moment(diagonal: list[Array], beside: list[Array], batch_rank: int) -> Array:
    """The first entry of the logarithm of symmetric tridiagonal matrices."""
    xp, size = namespace(diagonal[0]), len(diagonal)
    matrices = xp.zeros((*diagonal[0].shape, size, size))
    for i, entry in enumerate(diagonal):
        matrices[..., i, i] = entry
    for i, entry in enumerate(beside):
        matrices[..., i + 1, i] = matrices[..., i, i + 1] = entry
    values, vectors = decompose("eigh", matrices)
    _require((values > 0).all(axis=-1), "Lanczos", batch_rank)
    return dot(vectors[..., 0, :] ** 2, xp.log(values))
