"""A small model with its gradient by hand."""

import numpy as np

import probops as po
from tests.support import assert_close

Y, MEANS, GROUPS = np.array([1.0, 3.0, 2.5]), np.array([0.3, -1.1]), np.array([1, 0, 1])


def density(means, scale, groups):
    return po.Normal(means[groups], scale).log_prob(Y).sum()


def by_hand(means=MEANS, scale=1.7):
    z = (Y - means[GROUPS]) / scale
    return density(means, scale, GROUPS), np.bincount(GROUPS, z / scale), (z * z - 1).sum() / scale


def assert_all(found, expected, dtype):
    for got, own in zip(found, expected, strict=True):
        assert str(got.dtype).endswith(dtype)
        assert_close(got, own, 1e-13 if dtype == "float64" else 1e-5)
