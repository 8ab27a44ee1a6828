import numpy as np
import pytest
from sklearn.gaussian_process import kernels

import probops as po
from probops import covariances, linalg
from tests.linalg.dense_normal import check_compiled
from tests.support import assert_close, get, put

POINTS = np.random.default_rng(0).normal(size=(5, 2))[[0, 1, 2, 3, 4, 4]]
PEERS = {
    "rbf": (kernels.RBF(0.7), {}),
    "matern12": (kernels.Matern(0.7, nu=0.5), {}),
    "matern32": (kernels.Matern(0.7, nu=1.5), {}),
    "matern52": (kernels.Matern(0.7, nu=2.5), {}),
    "rational_quadratic": (kernels.RationalQuadratic(0.7, 3), {"alpha": 3}),
    "periodic": (kernels.ExpSineSquared(0.7, 1.3), {"period": 1.3}),
}


@pytest.mark.parametrize("name", covariances.__all__)
def test_each_is_scikit_learns(name):
    peer, others = PEERS[name]

    def matrix(points, length):
        return linalg.KernelMatrix(getattr(covariances, name), points, length=length, **others)

    assert_close(matrix(put(POINTS), 0.7).to_dense(), peer(POINTS), 1e-12)
    assert np.isnan(get(matrix(put(POINTS), -1).to_dense())).all()
    # A length for each dimension, with a point that occurs twice.
    check_compiled(
        lambda t: matrix(put(POINTS) / t[1:], t[0]).to_dense().sum(), np.array([0.7, 1, 2])
    )


def test_they_add_and_multiply():
    def mixed(squared_distance, length):
        season = covariances.periodic(squared_distance, 1, period=2)
        return 3 * season * covariances.rbf(squared_distance, length) + covariances.matern32(
            squared_distance, 2
        )

    peer = 3 * kernels.ExpSineSquared(1, 2) * kernels.RBF(4) + kernels.Matern(2, nu=1.5)
    assert_close(po.linalg.KernelMatrix(mixed, put(POINTS), length=4).to_dense(), peer(POINTS))
