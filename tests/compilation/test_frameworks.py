"""`to_torch` and `to_jax`, against gradients by hand. Each needs its framework installed."""

import numpy as np
import pytest

import probops as po
from tests.support import assert_close

pytestmark = pytest.mark.cpu_only

Y, MEANS, GROUPS = np.array([1.0, 3.0, 2.5]), np.array([0.3, -1.1]), np.array([1, 0, 1])


def density(means, scale, groups):
    return po.Normal(means[groups], scale).log_prob(Y).sum()


def by_hand(means=MEANS, scale=1.7):
    z = (Y - means[GROUPS]) / scale
    return density(means, scale, GROUPS), np.bincount(GROUPS, z / scale), (z * z - 1).sum() / scale


def assert_all(found, expected, dtype):
    for got, own in zip(found, expected, strict=True):
        assert str(got.dtype).endswith(dtype)
        assert_close(got, own, 1e-13 if dtype == "float64" else 1e-5)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("f", [density, po.jit(density)], ids=["plain", "compiled"])
def test_autograd(torch, f, dtype):
    means, scale = (
        torch.tensor(x, dtype=getattr(torch, dtype), requires_grad=True) for x in (MEANS, 1.7)
    )
    value = po.to_torch(f)(means, scale, torch.tensor(GROUPS))
    (3 * value).backward()
    assert_all([value.detach(), means.grad / 3, scale.grad / 3], by_hand(), dtype)


def test_torch_differentiates_only_what_it_must(torch):
    f, means = po.to_torch(density), torch.tensor(MEANS, requires_grad=True)
    with torch.no_grad():
        assert_all([f(means, 1.7, GROUPS)], by_hand()[:1], "float64")
    assert not f(means.detach(), 1.7, GROUPS).requires_grad
    assert torch.autograd.gradcheck(lambda x: f(x.flip(0), 1.7, GROUPS), means)
    assert_close(torch.func.grad(f)(means.detach(), 1.7, GROUPS), by_hand()[1])


def test_torch_dtypes(torch):
    f = po.to_torch(lambda x: (x * x).sum())
    assert f(torch.arange(3)).dtype == torch.get_default_dtype()
    half = torch.ones(2, dtype=torch.bfloat16, requires_grad=True)
    f(half).backward()
    assert (half.grad.dtype, half.grad.tolist()) == (torch.bfloat16, [2, 2])


def test_torch_refuses_a_second_derivative(torch):
    f, x = po.to_torch(lambda x: (x**3).sum()), torch.ones(2, requires_grad=True)
    with pytest.raises(NotImplementedError, match="no second"):
        torch.autograd.functional.hessian(f, x)
    (slope,) = torch.autograd.grad(f(x) + x @ x, x, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second"):
        slope.sum().backward()


def test_torch_passes_errors_on(torch):
    with pytest.raises(TypeError, match="to_torch: the result must be a scalar"):
        po.to_torch(np.exp)(torch.ones(2))
    with pytest.raises(IndexError):
        po.to_torch(density)(torch.ones(1), 1, torch.tensor(GROUPS))
    with pytest.raises(TypeError, match="only a function"):
        po.to_torch(torch.ones(2))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("f", [density, po.jit(density)], ids=["plain", "compiled"])
def test_jax_transformations(jax, f, dtype):
    own = po.to_jax(f)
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


def test_jax_dtypes(jax):
    f = po.to_jax(lambda x, mask, empty: np.where(mask, x * x, 0).sum() + empty.sum())
    rest = np.array([True, False]), np.ones((0, 2))
    assert jax.jit(f)(np.array([3, 4]), *rest) == 9
    slope = jax.jit(jax.grad(f))(jax.numpy.ones(2, "bfloat16"), *rest)
    assert (slope.dtype, slope.tolist()) == ("bfloat16", [2, 0])


def test_jax_refuses_a_second_derivative(jax):
    f = po.to_jax(lambda x: x**3)
    for second in jax.hessian(f), jax.grad(jax.grad(f)), jax.jit(jax.grad(jax.grad(jax.jit(f)))):
        with pytest.raises(NotImplementedError, match="no second"):
            second(1.0)


def test_jax_raises_while_it_traces(jax):
    with pytest.raises(TypeError, match="to_jax: the result must be a scalar"):
        jax.jit(po.to_jax(np.exp))(np.ones(2))
    with pytest.raises(TypeError, match=r"np\.where"):
        jax.jit(po.to_jax(lambda x: x if x > 0 else -x))(1.0)


def test_numpyro_samples_through_it(jax):
    numpyro = pytest.importorskip("numpyro")
    likelihood = po.to_jax(lambda mean: po.Normal(mean, 1).log_prob(Y).sum())

    def model():
        numpyro.factor("y", likelihood(numpyro.sample("mean", numpyro.distributions.Normal())))

    sampler = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model), num_warmup=100, num_samples=600, progress_bar=False
    )
    sampler.run(jax.random.key(0))
    draws = np.asarray(sampler.get_samples()["mean"])
    assert_close([draws.mean(), draws.std()], [Y.sum() / 4, 0.5], 0, 0.12)
