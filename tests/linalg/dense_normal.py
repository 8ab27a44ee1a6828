"""A normal distribution's methods against the textbook's formulas on its dense covariance."""

import pickle

import numpy as np
from scipy import stats

import probops as po
from tests.support import assert_close, assert_near, get, put


def given(mean, cov, seen, values):
    rest = np.delete(np.arange(len(cov)), seen)
    gain = np.linalg.solve(cov[np.ix_(seen, seen)], cov[np.ix_(seen, rest)]).T
    kept = cov[np.ix_(rest, rest)] - gain @ cov[np.ix_(seen, rest)]
    return mean[rest] + gain @ (values - mean[seen]), kept


def check_moments(normal, mean, cov, tolerance=1e-9):
    x = np.random.default_rng(0).multivariate_normal(mean, cov, 2)
    assert_near(normal.mean(), mean, tolerance)
    assert_near(normal.variance(), np.diag(cov), tolerance)
    assert_near(normal.log_prob(put(x)), stats.multivariate_normal.logpdf(x, mean, cov), tolerance)
    root = get(normal.covariance().root().to_dense())
    assert_near(root @ root.T, cov, tolerance)
    assert_near(pickle.loads(pickle.dumps(normal)).covariance().to_dense(), cov, tolerance)


def check_gaps(normal, mean, cov, tolerance=1e-9):
    rng, n = np.random.default_rng(1), len(cov)
    x = np.where(rng.random((3, n)) < [[0.3], [0.6], [0]], np.nan, rng.normal(size=(3, n)))
    densities = get(normal.log_prob(put(x), missing="marginalize"))
    means, stddevs = map(get, normal.impute(put(x)))
    for row, density, filled, stddev in zip(x, densities, means, stddevs, strict=True):
        is_gap, seen = np.isnan(row), np.flatnonzero(~np.isnan(row))
        expected = stats.multivariate_normal.logpdf(row[seen], mean[seen], cov[np.ix_(seen, seen)])
        assert_close(density, expected, tolerance)
        centre, kept = given(mean, cov, seen, row[seen])
        assert_close(filled[is_gap], centre, tolerance, tolerance)
        assert_close(stddev[is_gap], np.sqrt(np.diag(kept)), tolerance)


def check_normal(normal, cov, tolerance=1e-9):
    """Also its marginals and conditionals, and theirs."""
    mean, rng, n = get(normal.mean()), np.random.default_rng(2), len(cov)
    seen, values = rng.permutation(n)[: n // 2], rng.normal(size=n // 2)
    cases = [
        (normal, mean, cov),
        (normal.marginal(seen), mean[seen], cov[np.ix_(seen, seen)]),
        (normal.condition(seen, put(values)), *given(mean, cov, seen, values)),
    ]
    for own, *moments in cases:
        check_moments(own, *moments, tolerance)
        check_gaps(own, *moments, tolerance)
        again = own.condition([2, 0], put([1.0, 2.0]))
        check_moments(again, *given(*moments, [2, 0], [1, 2]), tolerance)
    assert_near(normal.marginal([3, 1]).covariance().to_dense(), cov[np.ix_([3, 1], [3, 1])], 1e-9)


def check_compiled(function, theta, tolerance=1e-6):
    """Its value against the plain function's, and its gradient against central differences."""
    value, gradient = po.value_and_grad(function)(put(theta))
    assert_close(value, get(function(put(theta))), 1e-10)
    steps = 1e-6 * np.eye(len(theta))
    slopes = [(get(function(put(theta + h))) - get(function(put(theta - h)))) / 2e-6 for h in steps]
    assert_near(gradient, np.array(slopes), tolerance)
