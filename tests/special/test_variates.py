"""The weights that decide whether a proposed count is accepted, against mpmath."""

import mpmath
import numpy as np
import pytest

from probops.kernels import evaluate
from probops.special.variates import log_weight, log_weight_bounds
from tests.support import get, put


def weight_and_bounds(count, mean):
    terms = count, mean, (mean - count) - 0.5
    return log_weight(*terms), *log_weight_bounds(*terms)


@pytest.mark.parametrize("mean", [10, 10.5, 13.7, 100, 1e4, 1e15])
def test_a_weight_is_the_scaled_mass_and_lies_within_its_bounds(mean):
    near, far = mean + mean**0.5 * np.linspace(-3, 6, 40), mean * np.geomspace(0.01, 1e4, 60)
    counts = np.floor(np.r_[0:40, near, far])
    with mpmath.workdps(50):
        rate = mpmath.mpf(mean)
        scaled = mpmath.log(2 * mpmath.pi * rate) / 2 - rate
        exact = [scaled + k * mpmath.log(rate) - mpmath.loggamma(int(k) + 1) for k in counts]
    exact = np.array(exact, float)
    weight, low, high = map(get, evaluate(weight_and_bounds, put(counts), put(float(mean))))
    np.testing.assert_allclose(weight, exact, rtol=1e-13, atol=1e-14)
    rounding = 1e-14 * abs(exact)
    assert ((low <= exact + rounding) & (exact - rounding <= high)).all()
    assert (high - low)[abs(counts - mean) < mean**0.5].max() < 0.25 / mean
