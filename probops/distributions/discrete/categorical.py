"""The categorical distribution."""

from __future__ import annotations

import math

import numpy as np

from probops.arrays.devices import Array, move
from probops.arrays.inputs import ArrayLike
from probops.distributions.discrete.categories import Categories
from probops.distributions.divergence import register_kl, shape_checks
from probops.distributions.starts import Estimate, Rows
from probops.distributions.weights import Weighted, Weights
from probops.formula import Expr, isnan, where
from probops.kernels.rows import summed
from probops.shapes import Axis, same_size
from probops.special.divergences import log_change, mass_divergence


class Categorical(Weighted, Categories):
    """One of ``K`` categories, with mass ``probs[x]``.

    The support is the whole numbers from 0 to ``K - 1``.
    SciPy: ``rv_discrete(values=(range(K), probs))``. R: ``extraDistr::dcat(x + 1, probs)``.

    Parameters
    ----------
    probs, logits
        Exactly one of the two, along a last axis: probabilities that add up to 1, or their
        logarithms up to a constant, which may be ``-inf``. The gradient by `probs` is that of the
        mass with ``probs / probs.sum()``.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Categorical(logits=[0, -np.inf, -900]).log_sf([0, 1, 2])
    array([-900., -900.,  -inf])
    """

    _event_rank, _takes_counts = 0, True

    def __init__(
        self,
        probs: ArrayLike | None = None,
        *,
        logits: ArrayLike | None = None,
        validate: bool = True,
    ) -> None:
        super().__init__(probs=probs, logits=logits, validate=validate)
        self._set(_batch_shape=self._joint_batch())
        self._check_weights()

    @staticmethod
    def _estimate(rows: Rows) -> Estimate:
        size, batch = int(rows.x.max()) + 1, rows.x.shape[1:]
        members = math.prod(batch)
        if size * members > max(2**24, rows.x.size):
            raise ValueError(
                f"{rows.owner}: x holds {size - 1}; number the categories 0, 1, 2, ..."
            )
        slots = move(rows.x, "cpu").astype(int) + size * np.arange(members).reshape(batch)
        counts = np.bincount(slots.ravel(), move(rows.weights, "cpu").ravel(), size * members)
        return rows.proportions(rows.xp.asarray(counts.reshape(*batch, size)))


@register_kl(Categorical, Categorical)
def _divergence(p: Categorical, q: Categorical) -> Array:
    _same_categories(p, q)
    return between_weights(p._weights, q._weights)


def _same_categories(p: Categorical, q: Categorical) -> None:
    sides = {"p": p, "q": q}.items()
    axes = (Axis(f"{name}.{d._form}", vars(d)[d._form].shape, -1) for name, d in sides)
    same_size("kl_divergence", *axes)


shape_checks[Categorical, Categorical] = _same_categories


def between_weights(p: Weights, q: Weights) -> Array:
    return summed(_weight_terms, p.probs, q.probs, p.log, q.log)[0][..., 0]


def _weight_terms(p: Expr, q: Expr, log_p: Expr, log_q: Expr) -> tuple[Expr]:
    # Near 1 the logarithms have the digits, and elsewhere the probabilities.
    change = where(p > 0.5, log_q - log_p, log_change((q - p) / p, log_q - log_p))
    value = where(log_p > -math.inf, mass_divergence(p, q, change), q)
    return (where(isnan(p + q), math.nan, value),)
