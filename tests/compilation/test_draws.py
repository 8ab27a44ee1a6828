"""Draws inside compiled functions: the same numbers, and their pathwise gradients."""

import numpy as np
import pytest
from scipy.special import polygamma

import probops as po
from tests.catalog.values import Values
from tests.compilation.differences import mixed, step_from
from tests.compilation.test_distributions import ALL, SCALARS
from tests.support import assert_close, few_on_the_stand_in, get, put

TINY = {
    "Gamma, tiny": lambda v: po.Gamma(v(0.01, 0.02), 2),
    "Gamma, huge": lambda v: po.Gamma(v(1e6, 2e6), 2),
    "Beta, tiny": lambda v: po.Beta(v(0.01, 0.02), v(0.5, 1)),
    "InverseGamma, tiny": lambda v: po.InverseGamma(v(0.02, 0.04), 2),
    "StudentT, tiny": lambda v: po.StudentT(v(0.05, 0.1)),
}
MANY = {
    "Mixture, of many": lambda v: po.Mixture(
        po.Independent(po.Bernoulli(v(0.1, 0.9, 20, 3)), 1), v.simplex(20)
    )
}
CONTINUOUS = {name: own for name, own in SCALARS.items() if not own(Values())._is_discrete()} | TINY
COMPILED = {"Gamma", "Beta", "Mixture", "Dirichlet", "Categorical", "Mixture, listed"}


@pytest.mark.sampled(30)
@few_on_the_stand_in("name", ALL | MANY, keep=["Categorical", "Dirichlet"])
def test_draws_are_those_of_the_plain_call(name):
    dist = (ALL | MANY)[name](Values((2,)))
    ours, theirs = np.random.default_rng(1), np.random.default_rng(1)
    with po.config(jit=name in COMPILED):
        found = po.jit(lambda d, rng: [d.sample(5, 7), dist.sample(5, rng)])(dist, ours)
    with po.config(jit=False):
        for draws, expected in zip(found, [dist.sample(5, 7), dist.sample(5, theirs)], strict=True):
            assert draws.dtype == expected.dtype
            assert_close(draws, expected, 1e-11)
    assert ours.random() == theirs.random()


@pytest.mark.sampled(20)
@few_on_the_stand_in("name", CONTINUOUS, keep=["Normal"])
def test_a_draw_moves_as_the_quantile_that_it_is(name):
    dist = CONTINUOUS[name](Values())
    with po.config(jit=False):
        x = dist.sample(6, rng=0)
        p, sizes = dist.cdf(x), 1 / abs(get(x))
    with po.config(jit=name in COMPILED):
        _, gradients = po.value_and_grad(lambda d: mixed(d.sample(6, rng=0) * sizes))(dist)
    for key, start in dist.parameters.items():
        step = step_from(np.nan_to_num(get(start), posinf=0, neginf=0), key.endswith("probs"))
        with po.config(jit=False):
            near = [dist.replace({key: put(get(start) + h)}) for h in (step, -step)]
            # These are smooth functions of two variates.
            is_smooth = name in ("Rice", "SkewNormal", "ExponentiallyModifiedNormal")
            ends = [own.sample(6, rng=0) if is_smooth else own.quantile(p) for own in near]
        slope = (get(gradients[key]) * step).sum()
        assert_close(slope, mixed((ends[0] - ends[1]) / 2 * put(sizes)), 1e-5, 1e-13)


@pytest.mark.not_simulated
def test_dirichlet_draws_have_the_slopes_of_their_means():
    def moments(a):
        x = po.Dirichlet(a).sample(100_000, rng=0)
        return x[:, 0].mean(), np.log(x[:, 0]).mean()

    mean = po.value_and_grad(lambda a, w: w[0] * moments(a)[0] + w[1] * moments(a)[1])
    for a in np.array([[2, 0.5, 7], [0.05, 0.1, 0.02], [1e-3, 2e-3, 1e-3]]):
        expected = (np.eye(3)[0] - a[0] / a.sum()) / a.sum()
        assert_close(mean(put(a), put([1.0, 0]))[1], expected, 0.03 if a[0] > 0.01 else 0.2)
        if a[0] > 0.01:
            expected = np.eye(3)[0] * polygamma(1, a[0]) - polygamma(1, a.sum())
            assert_close(mean(put(a), put([0, 1.0]))[1], expected, 0.03)


def test_a_mixture_of_vectors_moves_with_its_components_alone():
    def total(loc, logits):
        return po.Mixture(po.Independent(po.Normal(loc, 1), 1), logits=logits).sample(9, 0).sum()

    arguments = put([[0.0, 0], [100, 100]]), put([0.0, 0.5])
    with po.config(jit=False):
        value, gradient = po.value_and_grad(total)(*arguments)
        count = round(float(value) / 200)
        assert_close(gradient, [[9 - count] * 2, [count] * 2])
        with pytest.raises(NotImplementedError, match="no gradient by its weights"):
            po.value_and_grad(total, 1)(*arguments)
