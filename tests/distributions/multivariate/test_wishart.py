import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import probops as po
from probops import linalg
from tests.support import assert_close, assert_same, get, put

INF, NAN = np.inf, np.nan
MATRIX = np.array([[2, 0.5, 0.25], [0.5, 1, -0.25], [0.25, -0.25, 3]])


def log_density(x, df, dispersion):
    x, dispersion, df, n = mp.matrix(x), mp.matrix(dispersion), mp.mpf(df), len(x)
    quotient = dispersion**-1 * x
    gammas = sum(mp.loggamma((df - i) / 2) for i in range(n)) + n * (n - 1) * mp.log(mp.pi) / 4
    powers = (df - n - 1) * mp.log(mp.det(x)) - df * mp.log(2**n * mp.det(dispersion))
    return (powers - sum(quotient[i, i] for i in range(n))) / 2 - gammas


@pytest.mark.parametrize("is_structured", [False, True])
def test_against_scipy(is_structured):
    op = linalg.LowRankUpdate(linalg.Diag(put([1.0, 2, 3])), put(MATRIX[:, :1]))
    matrix = get(op.to_dense()) if is_structured else MATRIX
    dist, exact = po.Wishart(4.5, op if is_structured else put(matrix)), stats.wishart(4.5, matrix)
    x = get(dist.sample(10_000, rng=0))
    assert_same(x, x.mT)
    assert_close(dist.log_prob(put(x[:50])), exact.logpdf(x[:50].T))
    for own, name in (("mean", "mean"), ("variance", "var"), ("mode", "mode"), ("entropy",) * 2):
        assert_close(getattr(dist, own)(), getattr(exact, name)())
    v = np.array([1, -2, 0.5])
    assert stats.kstest(x @ v @ v / (v @ matrix @ v), stats.chi2(4.5).cdf).pvalue > 1e-3
    ratios = (v @ np.linalg.inv(matrix) @ v) / (np.linalg.inv(x) @ v @ v)
    assert stats.kstest(ratios, stats.chi2(2.5).cdf).pvalue > 1e-3


@pytest.mark.parametrize("df", [2.001, 1e4, 1e12])
def test_extreme_degrees_of_freedom(df):
    x = df * MATRIX + df**0.5 * np.eye(3)
    with mp.workdps(60):
        exact = float(log_density(x.tolist(), df, MATRIX.tolist()))
    # Rounding x alone moves the result by this much.
    assert_close(po.Wishart(df, put(MATRIX)).log_prob(put(x)), exact, 1e-14, 1e-15 * df**0.5)


def test_the_boundary_and_beyond():
    dist = po.Wishart(put([[2.5], [3], [4]]), put(np.eye(2)))
    x = [[[1, 1], [1, 1]], [[1, 2], [2, 1]], [[1, 0.5], [0, 1]], [[INF, 0], [0, 1]], [[NAN, 0]] * 2]
    limit = stats.wishart(3, np.eye(2)).logpdf(np.eye(2))
    expected = [[first, -INF, -INF, -INF, NAN] for first in (INF, limit, -INF)]
    assert_close(dist.log_prob(put(x)), expected)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_nearly_singular_draws_stay_in_the_support(dtype):
    dist = po.Wishart(2.01, put(MATRIX, dtype))
    assert np.isfinite(get(dist.log_prob(dist.sample(2000, rng=0)))).all()


def test_bad_parameters():
    with pytest.raises(ValueError, match=r"df must be in \(2, inf\), but df is 2\.0"):
        po.Wishart(2, MATRIX)
    with pytest.raises(
        np.linalg.LinAlgError, match=r"dispersion at batch index \(1,\) is singular"
    ):
        po.Wishart(5, put([MATRIX, np.ones((3, 3))]))
    with pytest.raises(po.ShapeError, match="square"):
        po.Wishart(5, MATRIX[:2])
    matrices = put([MATRIX, MATRIX, -MATRIX, np.triu(MATRIX)])
    dist = po.Wishart(put([5.0, 1, 5, 5]), matrices, validate=False)
    for result in (dist.log_prob(put(MATRIX)), dist.entropy(), dist.mean(), dist.sample(rng=0)):
        assert_same(np.isnan(get(result)).reshape(4, -1).any(axis=1), [False, True, True, True])


def test_an_infinite_entry_is_outside_the_support():
    assert po.Wishart(4, put(np.eye(2))).log_prob(put([[np.inf, 0], [0, 1]])) == -np.inf
