import itertools

import mpmath as mp
import numpy as np
import pytest
from scipy import integrate, special, stats

import probops as po
from probops import TransformedDistribution as Transformed
from probops import bijectors, linalg
from tests.support import assert_close, assert_same, get, put

pytestmark = pytest.mark.not_simulated


@pytest.fixture(autouse=True)
def uncompiled():
    with po.config(jit=False), mp.workdps(80):
        yield


def test_categories_against_enumeration():
    probs = np.array([[0.2, 0.3, 0.5], [0, 0.5, 0.5], [1, 0, 0]])
    p, q = po.Categorical(put(probs[:, None])), po.Categorical(put(probs))
    assert_close(po.kl_divergence(p, q), special.rel_entr(probs[:, None], probs).sum(axis=-1))
    x = [c for c in itertools.product(range(6), repeat=3) if sum(c) == 5]
    masses = [stats.multinomial.pmf(x, 5, row) for row in probs[1::-1]]
    p, q = (po.Multinomial(5, put(row)) for row in probs[1::-1])
    assert_close(po.kl_divergence(p, q), special.rel_entr(*masses).sum())
    with pytest.raises(NotImplementedError, match="total_counts"):
        po.kl_divergence(p, po.Multinomial(6, put(probs[0])))
    with pytest.raises(po.ShapeError, match=r"p\.probs \(1,\)"):
        po.kl_divergence(po.Categorical([1]), po.Categorical([0.5, 0.5]))


@pytest.mark.parametrize(
    ("first", "second"), [([0, -50], [0, -60]), ([0, 0], [0, -2000]), ([0, 1], [0, 1 + 2**-12])]
)
def test_categories_by_extreme_logits(first, second):
    p, q = ([mp.exp(t) / sum(map(mp.exp, logits)) for t in logits] for logits in (first, second))
    exact = sum(a * mp.log(a / b) for a, b in zip(p, q, strict=True))
    got = po.kl_divergence(*(po.Categorical(logits=put(t, float)) for t in (first, second)))
    assert_close(got, float(exact), 1e-11)


def test_dirichlets():
    p, q = stats.beta(2, 3), stats.beta(1.5, 6)
    exact = integrate.quad(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), 0, 1, epsabs=1e-13)[0]
    assert_close(
        po.kl_divergence(po.Dirichlet(put([2, 3.0])), po.Dirichlet([1.5, 6])), exact, 1e-10
    )
    for a, b in [([1e-9, 2, 3], [4, 1e-3, 1]), ([1e12, 2e12, 1e12], [3e12, 6e12, 3.00001e12])]:
        got = po.kl_divergence(po.Dirichlet(put(a)), po.Dirichlet(put(b)))
        a, b = list(map(mp.mpf, a)), list(map(mp.mpf, b))
        exact = mp.loggamma(sum(a)) - mp.loggamma(sum(b))
        for s, t in zip(a, b, strict=True):
            exact += mp.loggamma(t) - mp.loggamma(s) + (s - t) * (mp.psi(0, s) - mp.psi(0, sum(a)))
        assert_close(got, float(exact), 1e-9)


def counts(rate):
    return po.Independent(po.Poisson(put(rate, float)), 1)


MATVEC = bijectors.ScaleMatvec([[1, 0.5], [0, 2]])
PAIRS = {
    "Dirichlet": lambda t: po.Dirichlet(put([1 + t, 2, 3 - t])),
    "Wishart": lambda t: po.Wishart(
        4 + 3 * t, put([[1 + t, t - 0.5, 0], [t - 0.5, 2, 1], [0, 1, 3]])
    ),
    "Independent": lambda t: po.Independent(po.Gamma(put([[2, 3 + t]] * 3), 1 + t), 2),
    "Independent vectors": lambda t: po.Independent(
        po.MultivariateNormal(put([[t, 0.0], [1, t]]), linalg.Diag([1 + t, 2])), 1
    ),
    "elementwise": lambda t: Transformed(po.Normal(put(t, float), 1 + t), bijectors.Exp()),
    "copies": lambda t: Transformed(po.Normal(put(t, float), 2), bijectors.Exp(), event_shape=[3]),
    "an axis of the batch": lambda t: Transformed(po.Laplace(put([t, 0.0]), 1 + t), MATVEC),
    "counts": lambda t: Transformed(counts([1 + t, 2]), bijectors.Scale(2)),
}


@pytest.mark.parametrize("name", PAIRS)
def test_against_monte_carlo(name):
    p, q = PAIRS[name](0), PAIRS[name](1)
    x = p.sample(40_000, rng=0)
    terms = get(p.log_prob(x) - q.log_prob(x))
    assert_close(po.kl_divergence(p, q), terms.mean(), 0, 4 * terms.std() / 200)
    assert_close(po.kl_divergence(p, PAIRS[name](0)), 0.0, 0, 1e-15)


def test_what_has_no_closed_form_is_refused():
    normal = po.Normal(put([0.0, 1]), 1)
    with pytest.raises(NotImplementedError, match="equal bijectors"):
        po.kl_divergence(*(Transformed(normal, bijectors.Scale(s)) for s in (1, 2)))
    with pytest.raises(NotImplementedError, match="Mixture"):
        po.kl_divergence(*[po.Mixture(normal, [0.5, 0.5])] * 2)
    vectors = po.Independent(po.MultivariateNormal([0, 0], np.eye(2)), 0).to(normal.device)
    with pytest.raises(NotImplementedError, match="events of shapes"):
        po.kl_divergence(po.Independent(normal, 1), vectors)
    assert_same(po.kl_divergence(counts([1, 2]), counts([1, 2])), 0.0)


@pytest.mark.parametrize(
    "wrap",
    [lambda d: d, lambda d: po.Independent(d, 1), lambda d: Transformed(d, bijectors.Exp())],
)
def test_specs_of_categories_must_be_as_many(wrap):
    p, q, unknown = (wrap(po.Categorical(po.Spec([4, size]))) for size in (2, 3, None))
    assert po.kl_divergence(p, unknown).shape == p.batch_shape
    with pytest.raises(po.ShapeError, match=r"p.probs \(4, 2\) and .* q.probs \(4, 3\)"):
        po.kl_divergence(p, q)


def test_an_invalid_bijector_gives_nan():
    scale = bijectors.Scale(put([0.0, 2.0]), validate=False)
    power = bijectors.Power(put([2.0, 3.0]))  # Only the odd one is defined on the whole line.
    matrix = bijectors.ScaleMatvec(put([[[0.0]], [[2.0]]]), validate=False)
    vector_maps = [
        scale[:, None],
        power[:, None],
        matrix,
        bijectors.Invert(matrix),
        bijectors.Chain([matrix[1], scale[:, None]]),
        bijectors.Chain([matrix[1], power[:, None]]),
    ]
    for maps, event in (([scale, power], None), (vector_maps, [1])):
        for bijector in maps:
            p, q = (
                po.TransformedDistribution(
                    po.Normal(loc, 1), bijector, event_shape=event, validate=False
                )
                for loc in (0, 2)
            )
            assert_close(po.kl_divergence(p, q), [np.nan, 2])
