"""The parameters that the factories are called with."""

import numpy as np

from tests import support
from tests.support import put

N = 4


class Values:
    """Random parameters with the given batch shapes in turn, and none after those."""

    def __init__(self, *batches, dtype="float64", seed=0):
        self.batches, self.used, self.dtype = iter(batches), [], dtype
        self.rng = np.random.default_rng(seed)

    @property
    def device(self):
        return support.DEVICE

    def host(self, low, high, *event):
        self.used.append(next(self.batches, ()))
        return self.rng.uniform(low, high, self.used[-1] + event).astype(self.dtype)

    def __call__(self, low, high, *event):
        return put(self.host(low, high, *event))

    def counts(self, low, high):
        return put(self.host(low, high), int)

    def simplex(self, n=N):
        weights = self.host(1, 3, n).astype(float)
        return put(weights / weights.sum(axis=-1, keepdims=True), self.dtype)

    def definite(self, n=N):
        root = self.host(-1, 1, n, n).astype(float)
        return put(root @ root.mT + np.eye(n), self.dtype)

    def dominant(self, n=N):
        return put(self.host(-1, 1, n, n) + 4 * np.eye(n), self.dtype)

    def peaked(self, n=N):
        return put(self.host(-0.3, 0.3, n) + 3 * np.eye(n)[0], self.dtype)


def unlisted(examples, listed):
    """The installation check's examples of the classes that a catalog has no entry for."""
    known = {name.partition(",")[0] for name in listed}
    return {
        name: factory for name, factory in examples.items() if name.partition(",")[0] not in known
    }
