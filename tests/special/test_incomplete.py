"""The incomplete gamma and beta functions, across the borders between their methods."""

import itertools

import mpmath as mp
import numpy as np
import pytest

import probops as po
from probops.formula import exp, log
from probops.formula.functions import softplus
from probops.kernels import evaluate
from probops.special.incomplete_beta import Share, beta_point, beta_quantile
from tests.reference import exact
from tests.support import assert_close, get, put

SHAPES = [1e-9, 1e-3, 0.49, 0.5, 1, 2.5, 11.9, 12, 24.1, 300, 1e5]


def log_tails(lower, upper):
    return [
        float(mp.log(a) if a < 0.5 else mp.log1p(-b)) for a, b in ((lower, upper), (upper, lower))
    ]


def assert_log_tails(got, expected):
    """A log tail near 0 is the other tail, whose relative error grows with its own logarithm."""
    expected = np.transpose(expected)
    allowed = 5e-14 + 4e-15 * np.minimum(np.abs(expected[::-1]), 750)
    assert (
        np.abs([get(side) for side in got] - expected) <= allowed * np.abs(expected) + 1e-320
    ).all()


def test_gamma_tails(target):
    ratios = [1e-9, 0.29, 0.31, 0.7, 0.99, 1, 1.01, 1.42, 2.35, 2.37, 9]
    points = [
        (a, x) for a in SHAPES for x in [*np.multiply(a, ratios), 1.99, 2.01, a + 0.99, a + 1.01]
    ]
    a, x = map(put, np.transpose(points))
    with mp.workdps(exact.DIGITS):
        expected = [log_tails(*exact.gamma_tails(*map(mp.mpf, point))) for point in points]
    assert_log_tails([po.Gamma(a, 1).log_cdf(x), po.Gamma(a, 1).log_sf(x)], expected)


def beta_log_tails(a, b, x, y, excess):
    tail = beta_point(a, b, Share(x, y, excess, lambda: log(x), lambda: log(y))).tail
    return tail.log_probability(False), tail.log_probability(True)


def test_beta_tails(target):
    rows, expected = [], []
    with mp.workdps(exact.DIGITS):
        for a, b in itertools.product([*SHAPES, 1e12], SHAPES):
            for factor in (1e-6, 0.3, 0.99, 1.01, 1.7, 50):
                odds = mp.mpf(factor) * (a + 1) / (b + 1)
                x, y = odds / (1 + odds), 1 / (1 + odds)
                rows.append([a, b, float(x), float(y), float(b * x - a * y)])
                expected.append(log_tails(*exact.beta_tails(mp.mpf(a), mp.mpf(b), x, y)))
    assert_log_tails(evaluate(beta_log_tails, *map(put, np.transpose(rows))), expected)


def beta_round_trip(a, b, p, upper):
    value, exponent = beta_quantile(a, b, p, upper > 0)
    log_odds = log(value) + exponent
    x, y = value / (value + exp(-exponent)), 1 / (1 + value * exp(exponent))
    logs = (lambda: -softplus(-log_odds)), (lambda: -softplus(log_odds))
    return (beta_point(a, b, Share(x, y, b * x - a * y, *logs)).tail.log_probability(upper > 0),)


@pytest.mark.parametrize("upper", [0, 1])
def test_the_beta_quantile_inverts_its_tail(upper, target):
    rng = np.random.default_rng(upper)
    a, b = np.exp(rng.uniform(np.log(1e-6), np.log(1e8), (2, 5000)))
    log_p = -np.exp(rng.uniform(np.log(0.7), np.log(700), 5000))
    (result,) = evaluate(beta_round_trip, *map(put, (a, b, np.exp(log_p), upper)))
    assert_close(result, log_p, rtol=1e-11)
