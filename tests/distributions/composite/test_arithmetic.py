"""Affine images, written with Python's operators."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import probops as po
from probops import linalg
from tests.catalog.values import N, Values
from tests.support import assert_close, assert_near, assert_same, get, put


@pytest.mark.parametrize(
    "expression",
    ["2 * X + 1", "X * put([2.0, -3]) - 1", "-X", "+X", "1 - X / 4", "put([1.0, 2]) + X"],
)
def test_scalars(expression):
    def of(value):
        return eval(expression, {"X": value, "put": put})

    gamma = po.Gamma(put(3.0), 2)
    image, slope = of(gamma), get(of(put(1.0)) - of(put(0.0)))
    assert_close(
        image.log_prob(of(put(0.7))), stats.gamma.logpdf(0.7, 3, 0, 0.5) - np.log(abs(slope))
    )
    assert_close(image.median(), of(gamma.median()))
    assert_close(image.skewness(), np.sign(slope) * 2 / 3**0.5)


def test_counts_keep_their_masses():
    assert_close((po.Poisson(put(2.0)) / 10 + 1).prob([1.3, 1.35]), [stats.poisson.pmf(3, 2), 0])


@pytest.mark.cpu_only
def test_operands_as_users_hold_them():
    for factor in ([1, 2], np.array([1, 2]), pd.Series([1, 2])):
        assert_same((factor * po.Normal(1, 1)).mean(), [1, 2])
    assert (np.float32(2) * po.Normal(1, 1)).dtype == np.float32
    with pytest.raises(TypeError, match="by numbers"):
        po.Normal(0, 1) + po.Normal(0, 1)
    with pytest.raises(ValueError, match="not 0"):
        0 * po.Normal(0, 1)
    with pytest.raises(TypeError):
        1 / po.Normal(0, 1)


ELLIPTICAL = {
    "cov": lambda v: po.MultivariateNormal(v(-1, 1, N), v.definite()),
    "low rank": lambda v: po.MultivariateNormal(
        0.5, linalg.LowRankUpdate(linalg.Diag(v(1, 2, N)), v(-1, 1, N, 2))
    ),
    "scale": lambda v: po.MultivariateNormal(v(-1, 1, N), scale=v.dominant()),
    "precision": lambda v: po.MultivariateNormal(v(-1, 1, N), precision=v.definite()),
    "t": lambda v: po.MultivariateStudentT(5, v(-1, 1, N), v.definite()),
}


@pytest.mark.parametrize("name", ELLIPTICAL)
def test_vectors_stay_in_their_family(name):
    dist, v = ELLIPTICAL[name](Values((3,))), Values(seed=1)
    a, b, w = v(-2, 2, N), v(-1, 1, N), v(-1, 1, 2, N)
    mean, cov, eye = get(dist.mean()), get(dist.covariance().to_dense()), np.eye(N)
    for image, matrix, shift in [
        (2 * dist + b, 2 * eye, get(b)),
        (1 - dist / a, -eye / get(a), 1),
        (w @ dist, get(w), 0),
        (linalg.Diag(a) @ dist - b, eye * get(a), -get(b)),
    ]:
        assert type(image) is type(dist)
        assert_near(image.mean(), mean @ matrix.T + shift)
        assert_near(image.covariance().to_dense(), matrix @ cov @ matrix.T)
        assert np.isfinite(get(image.log_prob(image.sample(rng=0)))).all()
    line = a @ dist
    assert type(line) is (po.StudentT if name == "t" else po.Normal)
    assert_near(line.variance(), cov @ get(a) @ get(a))
    with pytest.raises(po.ShapeError):
        w[:, :3] @ dist


@pytest.mark.cpu_only
def test_images_keep_their_structure_and_their_gradients():
    n = 200_000
    dist = po.MultivariateNormal(0, linalg.LowRankUpdate(linalg.Identity(n), np.ones((n, 1))))
    scale = np.linspace(1, 2, n)
    assert_close((scale * dist).log_prob(scale), dist.log_prob(np.ones(n)) - np.log(scale).sum())
    assert_close((sparse.eye(2, n) @ dist).variance(), [2.0, 2])
    small = po.MultivariateNormal(0, linalg.Identity(2))
    value, gradient = po.value_and_grad(lambda t: (t[0] * small + t[1]).log_prob([1, 3]))(
        np.array([2.0, 1])
    )
    assert_close([value, *gradient], [stats.norm(1, 2).logpdf([1, 3]).sum(), -0.5, 0.5])
