"""Checks of `to_jax`, for a process of their own: once JAX has run, a fork is not safe."""

import jax
import numpy as np
import pytest

import probops as po
from tests.compilation.by_hand import GROUPS, MEANS, Y, assert_all, by_hand, density
from tests.support import assert_close


def transformations(dtype):
    own = po.to_jax(density if dtype == "float32" else po.jit(density))
    both = jax.value_and_grad(own, (0, 1))
    with jax.enable_x64(dtype == "float64"):
        for transform in (lambda f: f), jax.jit:
            assert_all([transform(own)(MEANS, 1.7, GROUPS)], by_hand()[:1], dtype)
            value, slopes = transform(both)(MEANS, 1.7, GROUPS)
            assert_all([value, *slopes], by_hand(), dtype)
            batch = np.stack([MEANS, 2 * MEANS])
            values, slopes = transform(jax.vmap(both, (0, None, None)))(batch, 1.7, GROUPS)
            assert_all([y[1] for y in (values, *slopes)], by_hand(2 * MEANS), dtype)
        assert_all([jax.jacfwd(own)(MEANS, 1.7, GROUPS)], by_hand()[1:2], dtype)
        through = jax.grad(lambda x: jax.vmap(jax.jit(own), (0, None, None))(x, 1.7, GROUPS).sum())
        assert_all([through(batch)[0]], by_hand()[1:2], dtype)


def trees_and_keywords():
    @po.to_jax
    def own(p, *, groups, sign):
        return {"+": 1, "-": -1}[sign] * density(p["means"][0], p["rest"][0], groups)

    p = {"rest": (1.7, None), "means": [MEANS, np.ones(3)]}
    for transform in (lambda f, **_: f), jax.jit:
        both = transform(jax.value_and_grad(own), static_argnames="sign")
        value, slopes = both(p, groups=GROUPS, sign="+")
        assert_all([value, slopes["means"][0], slopes["rest"][0]], by_hand(), "float32")
        assert not slopes["means"][1].any()
        assert both(p, groups=GROUPS, sign="-")[0] == -value
    batch = jax.tree.map(lambda x: np.stack([x, 2 * x]), p)
    slopes = jax.vmap(jax.grad(lambda p: own(p=p, groups=GROUPS, sign="+")))(batch)
    assert_all([slopes["means"][0][1]], by_hand(2 * MEANS, 3.4)[1:2], "float32")


def a_list_of_numbers_is_an_array():
    f = po.to_jax(lambda x: (x * x).sum())
    assert f([1.0, 2.0]) == jax.jit(f)([[1.0], [2.0]]) == 5
    assert jax.grad(f)([1.0, 2.0]) == [2, 4]


def takes_a_value_and_grad():
    both = jax.value_and_grad(po.to_jax(po.value_and_grad(density)), (0, 1))
    value, slopes = jax.jit(both)(MEANS, 1.7, GROUPS)
    assert_all([value, *slopes], by_hand(), "float32")


def dtypes():
    f = po.to_jax(lambda x, mask, empty: np.where(mask, x * x, 0).sum() + empty.sum())
    rest = np.array([True, False]), np.ones((0, 2))
    assert jax.jit(f)(np.array([3, 4]), *rest) == 9
    slope = jax.jit(jax.grad(f))(jax.numpy.ones(2, "bfloat16"), *rest)
    assert (slope.dtype, slope.tolist()) == ("bfloat16", [2, 0])


def refuses_a_second_derivative():
    f = po.to_jax(lambda x: x**3)
    for second in jax.hessian(f), jax.grad(jax.grad(f)), jax.jit(jax.grad(jax.grad(jax.jit(f)))):
        with pytest.raises(NotImplementedError, match="no second"):
            second(1.0)


def raises_while_it_traces():
    with pytest.raises(TypeError, match="to_jax: the result must be a scalar"):
        jax.jit(po.to_jax(np.exp))(np.ones(2))
    with pytest.raises(TypeError, match=r"np\.where"):
        jax.jit(po.to_jax(lambda x: x if x > 0 else -x))(1.0)


def numpyro_samples_through_it():
    import numpyro

    likelihood = po.to_jax(lambda p: po.Normal(p["mean"], 1).log_prob(Y).sum())

    def model():
        mean = numpyro.sample("mean", numpyro.distributions.Normal())
        numpyro.factor("y", likelihood({"mean": mean}))

    sampler = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model), num_warmup=100, num_samples=600, progress_bar=False
    )
    sampler.run(jax.random.key(0))
    draws = np.asarray(sampler.get_samples()["mean"])
    assert_close([draws.mean(), draws.std()], [Y.sum() / 4, 0.5], 0, 0.12)


def check_all():
    transformations("float32")
    transformations("float64")
    trees_and_keywords()
    a_list_of_numbers_is_an_array()
    takes_a_value_and_grad()
    dtypes()
    refuses_a_second_derivative()
    raises_while_it_traces()
