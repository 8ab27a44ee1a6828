"""Estimates of the log determinant of a symmetric positive definite operator."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.arguments import as_size
from probops.arrays.devices import Array, namespace
from probops.arrays.matrices import decompose, dot
from probops.linalg.base import LinearOperator
from probops.linalg.factors.base import NotConverged
from probops.linalg.factors.definiteness import EPS
from probops.linalg.factors.refinement import Map
from probops.linalg.solvers.preconditioner import (
    preconditioner_of,
    require_positive,
    require_symmetric,
)
from probops.linalg.traced.methods import estimated
from probops.objects.calls import Call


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

    def estimate(self, op: LinearOperator) -> Estimate:
        """The log determinant of each member, and its standard error."""
        require_symmetric(op, "Lanczos")
        shapes = [op.batch_shape] * 2

        def compute() -> Any:
            return estimated(op, self._estimate) if op._is_traced else self._estimate(op)

        return Estimate(*Call(op, "logdet").results(shapes, compute))

    def _estimate(self, op: LinearOperator) -> Estimate:
        precise = op._precise
        preconditioner = preconditioner_of(precise, self.preconditioner_rank)
        root = preconditioner._root(EPS)
        shape = (self.probes, *(1,) * len(op.batch_shape), root._columns)
        signs = op._xp.asarray(np.random.default_rng(self.seed).choice([-1.0, 1.0], shape))
        probes = op._xp.broadcast_to(root._matvec(signs), (self.probes, *op.batch_shape, op._rows))
        if probes.size:
            samples = self._quadrature(precise, preconditioner._factor.solve, probes)
        else:
            samples = op._xp.zeros(probes.shape[:-1])
        value = preconditioner._logdet.logabsdet + samples.mean(axis=0)
        return Estimate(op._full(value), op._full(self._stderr(samples)))

    def _stderr(self, samples: Array) -> Array:
        return samples.std(axis=0, ddof=1) / math.sqrt(self.probes)

    def _quadrature(self, op: LinearOperator, precondition: Map, r: Array) -> Array:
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
        raise NotConverged(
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
    require_positive((values > 0).all(axis=-1), "Lanczos", batch_rank)
    return dot(vectors[..., 0, :] ** 2, xp.log(values))
