"""What distributions of vectors add to the interface."""

from __future__ import annotations

from probops.distributions.base import Distribution
from probops.linalg import Dense, LinearOperator
from probops.objects.calls import Call


class VectorDistribution(Distribution):
    """A distribution whose events are vectors, or may be."""

    def covariance(self) -> LinearOperator:
        """The covariance of each member, as an operator that keeps what structure it has."""
        if len(self.event_shape) != 1:
            raise NotImplementedError(
                f"{type(self).__name__}.covariance needs vector events, not {self.event_shape}"
            )
        call, shape = Call(self, "covariance"), self.batch_shape + 2 * [*self.event_shape]
        return call.answer(
            self._covariance, lambda: self._derive(Dense, matrix=call.placeholder(shape))
        )

    def _covariance(self) -> LinearOperator:
        """Over the whole batch."""
        raise self._missing("covariance")
