"""`to_torch` and `to_jax`, against gradients by hand. Each needs its framework installed."""

from collections import namedtuple
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest

import probops as po
from tests.child import in_child
from tests.compilation.by_hand import GROUPS, MEANS, assert_all, by_hand, density
from tests.compilation.scenarios import import_alone, run_beside_jax
from tests.support import assert_close

pytestmark = pytest.mark.cpu_only


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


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


def test_torch_takes_trees_and_keywords(torch):
    Prior = namedtuple("Prior", "scale unused")

    @po.to_torch
    def f(p, *, prior, sign):
        return {"+": 1, "-": -1}[sign] * density(p["means"][0], prior.scale, p["groups"])

    means, scale = (torch.tensor(np.array(x), requires_grad=True) for x in (MEANS, 1.7))
    for sign, factor in ("+", 1), ("-", -1):
        p = {"means": [means, 0.5], "groups": GROUPS.tolist()}
        value = factor * f(p, prior=Prior(scale, None), sign=sign)
        slopes = torch.autograd.grad(value, (means, scale))
        assert_all([value.detach(), *slopes], by_hand(), "float64")


def test_torch_tells_layouts_apart(torch):
    f, x = po.to_torch(lambda p: p["a"] ** 2 + 3 * p["b"]), torch.tensor(1.0)
    for keys in "ab", "ba":
        assert torch.func.grad(f)(dict.fromkeys(keys, x)) == {"a": 2, "b": 3}
    x.requires_grad_()
    assert torch.autograd.grad(f({"a": x, "b": x}), x) == (5,)


def test_torch_takes_a_value_and_grad(torch):
    class Owner:
        method = po.value_and_grad(lambda self, *args: density(*args), 1)

    g = po.value_and_grad(density)
    for own in g, po.jit(g), partial(g), Owner().method:
        means, scale = (torch.tensor(np.array(x), requires_grad=True) for x in (MEANS, 1.7))
        value = po.to_torch(own)(means, scale, GROUPS)
        value.backward()
        assert_all([value.detach(), means.grad, scale.grad], by_hand(), "float64")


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


@pytest.mark.parametrize(
    ("package", "check"), [("jax", "check_all"), ("numpyro", "numpyro_samples_through_it")]
)
def test_jax(package, check):
    if not find_spec(package):
        pytest.skip(f"needs {package}")
    in_child(run_beside_jax, check)


def test_neither_framework_is_imported_early():
    in_child(import_alone)
