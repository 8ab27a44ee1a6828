"""The derivatives of a series' density, by reverse mode through its filter."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from probops.arrays.devices import Array, move
from probops.linalg.base import LinearOperator
from probops.linalg.gradients.cotangents import Cotangent, OnDiagonal
from probops.linalg.gradients.pullbacks import Gradients, Inverted
from probops.linalg.series import kalman
from probops.linalg.series.recursion import Lane

if TYPE_CHECKING:
    from probops.linalg.operators.series import Markov
    from probops.linalg.series.structure import Series


class Likelihood:
    """The squared distances and log determinants of vectors, from one pass along each."""

    def __init__(self, series: Series, deviations: Array, seen: Array) -> None:
        self.series, self.own = series, (series._sorted(seen), series._sorted(deviations))
        self.recursion = series._recursion(kalman.score, series._noise, *self.own)
        self.distance, self.logdet = map(series._xp.asarray, self.recursion.outputs(summed=True))

    def pulled(self, by_distance: Array, by_logdet: Array) -> tuple[Array, Cotangent]:
        """From the derivatives by the two to those by the deviations and by the matrix."""
        series, (seen, y) = self.series, self.own
        seeds = [move(own, "cpu") for own in (by_distance, by_logdet)]
        y = np.broadcast_to(y, (*self.recursion.batch, series._rows))
        recursion = series._recursion(kalman.score, series._each_noise, seen, y)
        recursion.checkpoints = self.recursion.checkpoints
        is_used = (seeds[0] != 0) | (seeds[1] != 0)
        gradients = recursion.gradients([Lane(own[..., None]) for own in seeds], 1.0 * is_used)
        return series._unsorted(gradients[-1]), series._pulled(gradients)


class ByTerm(OnDiagonal):
    """A cotangent of a series, of which only the gradients of its terms are known."""

    op: Series

    def __init__(self, by_noise: Array, series: Series, by_term: list[Gradients]) -> None:
        super().__init__(by_noise, series)
        self.by_term = by_term

    def of_process(self, process: Markov, weights: Array) -> Gradients:
        pairs = zip(self.op.terms, self.by_term, strict=True)
        return next(gradients for term, gradients in pairs if term._equals(process))


class InvertedSeries(Inverted):
    op: Series
    latest: tuple[Array, Cotangent] | None = None

    def skips_gaps(self, part: LinearOperator) -> bool:
        return any(map(part._equals, self.op.terms))

    def of_process(self, process: Markov, weights: Array) -> Gradients:
        series = self.op
        if not self.skips_gaps(process):
            return super().of_process(process, weights)
        on_host = move(weights, "cpu")
        if self.latest is None or not np.array_equal(self.latest[0], on_host):
            own = series._each_noise, series._seen, np.zeros(1)
            recursion = series._recursion(kalman.score, *own, batch=weights.shape)
            gradients = recursion.gradients([Lane(np.zeros(1)), Lane(np.ones(1))], on_host)
            self.latest = on_host, series._pulled(gradients)
        return self.latest[1].of_process(process, weights)
