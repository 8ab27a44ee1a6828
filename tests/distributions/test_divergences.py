"""Divergences between scalar families where textbook forms cancel or overflow."""

import itertools

import mpmath as mp
import numpy as np
import pytest

import probops as po
from tests.catalog.families import ENTRIES, FAMILIES, extremes
from tests.catalog.values import Values
from tests.distributions.test_families import grid
from tests.reference import exact
from tests.support import assert_close, assert_same, few_on_the_stand_in, get, put

INF = np.inf
# Parameters, and the breaks of the integral or the number of counts.
NEARBY = {
    "Gamma": ({"concentration": 3.5, "rate": 2}, [0, 2, 10, 50]),
    "InverseGamma": ({"concentration": 40, "scale": 40}, [0.2, 1, 3, 30]),
    "Beta": ({"concentration1": 30, "concentration0": 4}, [0, 0.8, 1]),
    "Exponential": ({"rate": 3}, [0, 2, 30]),
    "Normal": ({"loc": 1, "scale": 2}, [-30, -5, 1, 7, 30]),
    "HalfNormal": ({"scale": 3}, [0, 9, 40]),
    "LogNormal": ({"loc": 0.5, "scale": 0.1}, [0.5, 1.5, 5]),
    "Cauchy": ({"loc": 1, "scale": 2}, [-INF, -3, 1, 5, INF]),
    "HalfCauchy": ({"scale": 2}, [0, 4, INF]),
    "Laplace": ({"loc": 1, "scale": 2}, [-150, -9, 1, 1 + 1e-7, 9, 150]),
    "Logistic": ({"loc": 1, "scale": 2}, [-150, -9, 1, 9, 150]),
    "Gumbel": ({"loc": 1, "scale": 2}, [-9, 1, 9, 150]),
    "Weibull": ({"concentration": 3, "scale": 2}, [0, 2, 9]),
    "Pareto": ({"concentration": 3, "scale": 2}, [2, 9, INF]),
    "TruncatedNormal": ({"loc": -3, "scale": 2, "low": 1, "high": 4}, [1, 4]),
    "Bernoulli": ({"logits": 30}, 2),
    "Binomial": ({"total_count": 9, "probs": 0.3}, 10),
    "Geometric": ({"probs": 0.4}, 150),
    "Poisson": ({"rate": 6}, 60),
    "NegativeBinomial": ({"mu": 2, "concentration": 3}, 120),
}
SHARED = {
    "total_count",
    "low",
    "high",
    "NegativeBinomial.concentration",
    "Logistic.scale",
    "Pareto.scale",
}


@few_on_the_stand_in("name", NEARBY, keep=["Gamma"])
def test_nearby_distributions(name):
    own, points = NEARBY[name]
    steps = itertools.cycle([1 + 1e-7, 1 - 3e-7])
    other = {k: v if SHARED & {k, f"{name}.{k}"} else v * next(steps) for k, v in own.items()}

    def term(x):
        first, second = (
            getattr(exact, name).log_prob(x, **{k: mp.mpf(v) for k, v in side.items()})
            for side in (own, other)
        )
        # The added terms have a mean of 0, and leave nothing to cancel.
        return mp.exp(first) * (first - second + mp.expm1(second - first))

    with mp.workdps(40):
        if isinstance(points, int):
            expected = mp.fsum(map(term, range(points)))
        else:
            expected = mp.quad(term, points, maxdegree=4)
    p, q = (getattr(po, name)(**{k: put(v, float) for k, v in s.items()}) for s in (own, other))
    # The result is 1e-14, and a rounding of one parameter would move it by 2e-9 of that.
    assert_close(po.kl_divergence(p, q), float(expected), 2e-8)


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", [name for name, entry in ENTRIES.items() if entry.has_kl])
def test_extremes_give_a_number(name):
    build, axes = extremes(name)
    columns = grid([axis[:: 1 + len(axes) // 3] for axis in axes])
    example = FAMILIES[name](Values())
    shared = list(example.parameters).index(example._kl_unless[0]) if example._kl_unless else None
    p = build(*columns)
    q = build(*(c if i == shared else c[:, None] for i, c in enumerate(columns)))
    with po.config(jit=False):
        divergence = po.kl_divergence(p, q)
    assert (divergence >= 0).all()
    assert (divergence.diagonal() < 1e-30).all()


def test_supports_that_are_not_covered():
    coins = po.Bernoulli(put([0, 0.5, 1]))
    log2 = np.log(2)
    assert_close(
        po.kl_divergence(coins[:, None], coins), [[0, log2, INF], [INF, 0, INF], [INF, log2, 0]]
    )
    assert_same(po.kl_divergence(po.Bernoulli(logits=put(-800.0)), po.Bernoulli(0)), INF)
    assert_same(po.kl_divergence(po.Poisson(put([0, 2, 0])), po.Poisson([3, 0, 0])), [3, INF, 0])
    assert_close(po.kl_divergence(po.Poisson(put(1.0)), po.Poisson(log_rate=-900)), 899.0)
    more = po.Binomial(5, put([0.5, 0]))
    assert_close(po.kl_divergence(more, po.Binomial(3, 0.5)), [INF, 3 * log2])


def test_pairs_with_no_closed_form():
    for p, q, message in [
        (po.Binomial(put([5, 3]), 0.5), po.Binomial(4, 0.5), "total_count grows"),
        (po.Logistic(0, put(1.0)), po.Logistic(0, 2), "scale differs"),
        (
            po.NegativeBinomial(mu=1, concentration=put(2.0)),
            po.NegativeBinomial(mu=1, concentration=1),
            "concentration differs",
        ),
    ]:
        with pytest.raises(NotImplementedError, match=message):
            po.kl_divergence(p, q)


@pytest.mark.parametrize("family", [po.Weibull, po.Normal])
def test_dtype_batch_and_invalid_parameters(family):
    p = family(*[put([[1], [-1]], "f4")] * 2, validate=False)
    divergence = get(po.kl_divergence(p, family([1, 1], 1)))
    assert divergence.dtype == np.float32
    assert_same(divergence, [[0, 0], [np.nan, np.nan]])


def test_normals_whose_distance_overflows():
    assert_close(po.kl_divergence(po.Normal(put(1e308), 1e308), po.Normal(-1e308, 1e308)), 2.0)
