"""The composed functions that `probops.formula` exports, against mpmath."""

import mpmath as mp
import numpy as np
import pytest

from probops import formula
from probops.kernels import evaluate
from tests.reference import exact
from tests.support import assert_close, assert_same, put

INF, NAN = np.inf, np.nan
RNG = np.random.default_rng(0)
POSITIVE = np.r_[
    np.exp(RNG.uniform(-700, 700, 100)), RNG.uniform(0, 5, 200), 1 + 1e-9, 2 - 1e-9, 2 + 1e-9
]
MODERATE = np.r_[RNG.uniform(-37, 37, 100), RNG.uniform(-2, 2, 200), 1e-200, -1e-9]
# The function, its points, and its values at -inf, 0 and inf.
CASES = {
    "atan": (mp.atan, np.r_[POSITIVE, -POSITIVE], [-np.pi / 2, 0, np.pi / 2]),
    "digamma": (mp.digamma, POSITIVE[abs(POSITIVE - 1.46) > 0.5], [NAN, -INF, INF]),
    "erf": (mp.erf, MODERATE, [-1, 0, 1]),
    "lgamma": (mp.loggamma, POSITIVE, [NAN, INF, INF]),
    "normal_cdf": (mp.ncdf, MODERATE, [0, 0.5, 1]),
    "normal_log_cdf": (
        lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
        np.r_[MODERATE, -1e3, -1e30],
        [-INF, -np.log(2), 0],
    ),
    "sigmoid": (lambda x: 1 / (1 + mp.exp(-x)), 19 * MODERATE, [0, 0.5, 1]),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), 19 * MODERATE, [0, np.log(2), INF]),
}


def run(function, *arrays):
    return evaluate(lambda *args: (function(*args),), *(put(a, float) for a in arrays))[0]


@pytest.mark.parametrize("name", CASES)
def test_values_and_limits(name, target):
    reference, points, limits = CASES[name]
    with mp.workdps(80):
        expected = np.array([reference(mp.mpf(x)) for x in points], float)
    got = run(getattr(formula, name), np.r_[points, -INF, 0, INF, NAN])
    assert_close(got, np.r_[expected, limits, NAN], 2e-15)


def test_log_beta(target):
    a, b = np.exp(RNG.uniform(-30, 30, (2, 300)))
    a[:3], b[:3] = (1e-200, 1e300, 1), (1e200, 1e300, 1)
    with mp.workdps(330):
        expected = [exact.log_beta(mp.mpf(x), mp.mpf(y)) for x, y in zip(a, b, strict=True)]
    assert_close(run(formula.log_beta, a, b), np.array(expected, float), 4e-15, 1e-14)


def test_xlogy(target):
    assert_same(run(formula.xlogy, [0, 0, 2, 2, 0], [0, 5, 0, 1, NAN]), [0, 0, -INF, 0, NAN])
