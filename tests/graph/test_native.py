"""The forms that the native driver picks by size and by the values of constants."""

import numpy as np
import pytest

import probops as po
from tests.support import assert_close

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize("rows", [40, 263, 1024])
@pytest.mark.parametrize("order", [np.sort, np.asarray])
def test_sums_by_group(rows, order):
    rng = np.random.default_rng(0)
    group, y = order(rng.integers(7, size=rows)), rng.normal(size=rows)
    gradient = po.value_and_grad(lambda t: t[group] @ y)(np.zeros(9))[1]
    assert_close(gradient, np.bincount(group, y, 9), atol=1e-13)


@pytest.mark.parametrize(
    "sizes", [(300, 8, 4), (4, 301, 8), (8, 4, 259), (300, 30, 5), (5, 30, 300)]
)
def test_thin_products(sizes):
    rng, (rows, inner, columns) = np.random.default_rng(0), sizes
    a, b, w = (rng.normal(size=s) for s in ((rows, inner), (inner, columns), (rows, columns)))
    value, (by_a, by_b) = po.value_and_grad(lambda a, b: (w * (a @ b)).sum(), (0, 1))(a, b)
    for got, expected in (value, (w * (a @ b)).sum()), (by_a, w @ b.T), (by_b, a.T @ w):
        assert_close(got, expected, atol=1e-11)


@pytest.mark.parametrize("states", [2, 3, 9])
def test_a_hidden_markov_model_gives_its_smoothed_states(states):
    """The gradient of the log-likelihood by the log emissions is the posterior of each state."""
    rng = np.random.default_rng(0)
    moves, emissions = rng.dirichlet(np.ones(states), states), rng.uniform(size=(300, states))

    def log_likelihood(logs):
        def forward(belief, own):
            return np.logaddexp.reduce(belief[:, None] + np.log(moves)) + own, None

        return np.logaddexp.reduce(po.scan(forward, logs[0], logs[1:])[0])

    before, after = emissions.copy(), np.ones_like(emissions)
    for t in range(1, 300):
        before[t] *= before[t - 1] @ moves
        after[-1 - t] = moves @ (emissions[-t] * after[-t])
    value, gradient = po.value_and_grad(log_likelihood)(np.log(emissions))
    assert_close(value, np.log(before[-1].sum()))
    assert_close(gradient, before * after / before[-1].sum(), 1e-11)
