"""Densities, draws and divergences of vectors and matrices inside compiled functions.

Where the structure has a routine in the graph's own nodes, that runs. Where it has none, or its
routine is in doubt, one node builds the distribution anew and calls what uncompiled code would.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from probops.arrays.devices import FLOAT64, Array, cast, namespace
from probops.arrays.matrices import diagonal_of, fold, largest, unfold
from probops.distributions.composite.parts import values_shape
from probops.graph import operations as op
from probops.graph.nodes import Sizes, Traced, Type
from probops.linalg import Dense
from probops.linalg.factors.definiteness import DEFINITE, SEMIDEFINITE
from probops.linalg.gradients.pullbacks import Gradients, Keys
from probops.linalg.traced import methods, roots
from probops.linalg.traced.blocks import trace_of_quotient
from probops.linalg.traced.deferred import deferred
from probops.linalg.traced.forms import over_diagonal
from probops.linalg.traced.quadratic import Quadratic, quadratic
from probops.objects.signatures import hosted
from probops.shapes.spec import is_traced

if TYPE_CHECKING:
    from probops.distributions.base import Distribution
    from probops.distributions.multivariate.elliptical import Elliptical, Missing


def scored(dist: Distribution, x: Array, when: Traced | None = None, **options: Any) -> Traced:
    """The log density as one node, whose derivative is the distribution's `_score`."""

    def values(own: Distribution, x: Array) -> Array:
        return own._values("log_prob", x, **options)

    def pulled(own: Distribution, keys: Keys, g: Array, x: Array) -> Gradients:
        return own._score(cast(x, own.dtype), g, keys, "log_prob", **options)[1]

    return deferred(hosted(dist), values, pulled, values_shape(dist, x), {"x": x}, when)


def by_cholesky(dist: Distribution, x: Array, density: Callable[[Any, Array], Array]) -> Array:
    """Of matrices, from their factors if they are all plainly symmetric and definite."""
    dist, matrices = hosted(dist), cast(op.lift(x), FLOAT64)
    mirror = np.swapaxes(matrices, -1, -2)
    lower = np.linalg.cholesky(matrices / 2 + mirror / 2)
    value, sizes = density(dist, lower), np.sqrt(diagonal_of(matrices))
    is_symmetric = abs(matrices - mirror) <= 1e-12 * sizes[..., None] * sizes[..., None, :]
    is_definite = diagonal_of(lower) > float(np.finfo(dist.dtype).eps) ** 0.25 * sizes
    doubt = (~is_symmetric).sum() + (~is_definite).sum() + (~np.isfinite(value)).sum()
    return np.where(doubt == 0, value, scored(dist, x, doubt))


def log_density(dist: Elliptical, x: Array, missing: Missing) -> Array:
    dist = _checked(dist, DEFINITE)
    has_gaps = missing == "marginalize" and not is_traced(x) and np.isnan(x).any()
    native = None if has_gaps else _distances(dist, cast(x, FLOAT64) - dist._centre)
    if native is None:
        return scored(dist, x, missing=missing)
    distances, logdet, doubt = native
    value = dist._radial(distances, np.asarray(dist._size)) - logdet / 2
    return np.where(doubt == 0, value, scored(dist, x, doubt, missing=missing))


def normal_total(dist: Elliptical, x: Array) -> Array | None:
    """The log-likelihood of many constant rows, from their mean and a triangle of their spread."""
    size, count = dist._size, math.prod(x.shape[:-1])
    if dist.singular:
        return None
    if is_traced(x) or dist.batch_shape or count <= 2 * size or not np.isfinite(x).all():
        return None
    dist, rows = _checked(dist, DEFINITE), cast(x, FLOAT64).reshape(count, size)
    rough = rows.mean(axis=0)
    # The second pass keeps what rounding took from the mean, which matters far from the origin.
    rest = (rows - rough).mean(axis=0)
    spread: Array = np.linalg.qr(rows - rough - rest, mode="r")
    offset = math.sqrt(count) * (rough - dist._centre + rest)
    columns = np.concatenate([spread.T, offset[:, None]], axis=1)
    if (native := quadratic(dist._operator._precise, dist._form, columns)) is None:
        return None
    distances, logdet, doubt = native
    value = dist._radial(distances.sum(), np.asarray(count * size)) - count / 2 * logdet

    return np.where(doubt == 0, value, scored(dist, x, doubt).sum())


def _checked(dist: Elliptical, least: int) -> Elliptical:
    """On the host. A constant matrix is checked as it is uncompiled."""
    dist = hosted(dist)
    dist._require(least)
    return dist


def _distances(dist: Elliptical, deviations: Array) -> Quadratic | None:
    if dist.singular:
        return None
    matrix, deviations = dist._operator._precise, op.lift(deviations)
    batch = tuple(matrix.batch_shape)
    shape = np.broadcast_shapes(deviations.shape[:-1], batch)
    columns = np.moveaxis(fold(deviations, shape, batch, 1), 0, -1)
    if (native := quadratic(matrix, dist._form, columns)) is None:
        return None
    distances: Array = native.distances
    return native._replace(distances=unfold(np.moveaxis(distances, -1, 0), shape, batch))


def logdet(dist: Elliptical, least: int) -> Array:
    """Of the normal's covariance: NaN where that is less definite."""
    matrix, eps = _checked(dist, least)._matrix._precise, dist._matrix._eps
    native = _distances(dist, np.zeros(dist._size)) if matrix._is_traced else None
    if native is None:
        return methods.definite_logdet(matrix, eps, least)
    _, value, doubt = native
    return np.where(doubt == 0, value, methods.definite_logdet(matrix, eps, least, doubt))


def divergence(p: Elliptical, q: Elliptical) -> Array:
    """Of two normal distributions."""
    p, q = hosted(p), hosted(q)
    top, bottom = p._matrix._precise, q._matrix._precise
    deviations = cast(p._centre, FLOAT64) - q._centre
    distance = methods.solve(bottom, deviations, quadratic=True)
    spread = trace_of_quotient(top, bottom) - p._size
    return (spread + logdet(q, DEFINITE) - logdet(p, SEMIDEFINITE) + distance) / 2


def draws(dist: Elliptical, shape: Sizes, key: Sequence[Array]) -> Array:
    """Those of a traced covariance or precision, whose own rules choose a root by its values."""
    keys = {"first key": key[0], "second key": key[1]}
    whole = (*shape, dist._size)

    def drawn(own: Elliptical, *key: Array) -> Array:
        return own._draw(shape, key)

    try:
        root = roots.root(dist._matrix._precise, dist._matrix._eps)
    except roots.NoRoot as refusal:
        return cast(deferred(dist, drawn, str(refusal), whole, keys), dist.dtype)
    value = cast(dist._draw_by(root, shape, key), FLOAT64)
    doubt = None
    if (parts := over_diagonal(dist._matrix)) or type(dist._matrix) is Dense:
        # Uncompiled, a downdate has another root.
        downdates = [(own < 0).sum() for own in parts.weights] if parts else []
        doubt = sum(downdates, np.isnan(value).sum())
    exact: Array = deferred(dist, drawn, None, whole, keys, doubt)
    exact = exact if doubt is None else np.where(doubt == 0, value, exact)
    flag = op.lift(1) if doubt is None else doubt
    advice, tolerance = str(roots.NoRoot(dist._operator)), dist._matrix._eps**0.25

    def compared(value: Array, exact: Array, g: Array) -> list[Array]:
        xp = namespace(g)
        is_same = abs(value - exact) <= tolerance * largest(exact)[..., None]
        if not (is_same | xp.isnan(exact) | (g == 0)).all():
            raise TypeError(advice)
        return [xp.where(xp.isnan(exact) & (g != 0), math.nan, 0.0)]

    def vjp(inputs: list[Traced], outputs: list[Traced], cotangents: Any, _: Any) -> Any:
        """That of the traced root, if it is the root that gave the draws."""
        operands = [inputs[0], *outputs, *cotangents]
        return [cotangents[0] + op.opaque(compared, operands, [Type(whole)], when=inputs[1])[0]]

    return cast(op.with_vjp([exact], [value, flag], vjp)[0], dist.dtype)
