"""Parameters near the ends of the float range."""

import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import probops as po
from probops import linalg
from tests.support import assert_close, put


@pytest.mark.parametrize("a", [5e-324, 1e-320, 1e-310, 1e-299])
def test_tails_in_proportion_to_a_tiny_shape(a, target):
    x = [1e-300, 0.3, 0.9]
    expected = [float(mp.log(a * mp.e1(2 * mp.mpf(point)))) for point in x]
    assert_close(po.Gamma(put(a), scale=0.5).log_sf(put(x)), expected, 1e-14)
    assert_close(po.InverseGamma(put(a), 2).log_cdf(1 / put(x)), expected, 1e-14)
    # The integral of (1 - t) / t from x to 1.
    expected = [float(mp.log(a * (mp.mpf(point) - 1 - mp.log(point)))) for point in x]
    assert_close(po.Beta(put(a), 2).log_sf(put(x)), expected, 1e-14)


def test_quantiles(target):
    assert_close(po.Beta(put([1.7e308, 1e306]), [1.7e308, 3e306]).quantile(0.01), [0.5, 0.25])
    assert_close(po.Cauchy(0, put(5e-324)).quantile(1e-300), -5e-324 / 1e-300 / np.pi)


@pytest.mark.parametrize("is_diagonal", [True, False])
def test_gaps_under_a_scale_whose_square_is_out_of_range(is_diagonal):
    units, nan = np.array([1e200, 1, 1e-200]), np.nan
    root = np.eye(3) if is_diagonal else np.array([[1, 0, 0], [0.5, 1, 0], [0.2, 0.3, 1]])
    scale = linalg.Diag(put(units)) if is_diagonal else put(units[:, None] * root)
    dist, cov = po.MultivariateNormal(put(units), scale=scale), root @ root.T
    for z in np.array([[2, nan, 3], [nan, 2, 3], [2, 3, nan]]):
        seen, x = ~np.isnan(z), put(z * units)
        block = cov[seen][:, seen]
        standard = stats.multivariate_normal([1, 1], block).logpdf(z[seen])
        assert_close(dist.log_prob(x, missing="marginalize"), standard - np.log(units[seen]).sum())
        mean = 1 + cov[:, seen] @ np.linalg.solve(block, z[seen] - 1)
        assert_close(dist.impute(x)[0], mean * units)
