"""Seeds and generators in compiled functions, against the same draws uncompiled."""

import numpy as np
import pytest

import probops as po
from tests.support import assert_close, get, put

X = np.array([0.5, -1.25, 2.0])


def noisy(x, rng):
    first = po.Normal(x, 2).sample(rng=rng)
    return first + po.Uniform(0, 1).sample(3, rng) * po.Normal(first, 1).sample(rng=rng)


@pytest.mark.parametrize("is_passed", [False, True])
def test_a_generator_advances_as_it_does_uncompiled(is_passed, target):
    ours, theirs = np.random.default_rng(5), np.random.default_rng(5)
    f = po.jit(noisy if is_passed else lambda x: noisy(x, ours))
    for _ in range(3):
        assert_close(f(put(X), *[ours] * is_passed), noisy(X, theirs))
        assert ours.random() == theirs.random()


def test_each_generator_that_is_passed_is_its_own(target):
    def f(x, a, b):
        return noisy(x, a) - 2 * noisy(x, b), b

    compiled = po.jit(f)
    for pick in (0, 1), (1, 0), (0, 0):
        ours, theirs = ([np.random.default_rng(seed) for seed in (1, 2)] for _ in range(2))
        found, returned = compiled(put(X), *(ours[i] for i in pick))
        assert_close(found, f(X, *(theirs[i] for i in pick))[0])
        assert returned is ours[pick[1]]


@pytest.mark.parametrize("seed", [lambda: 7, lambda: np.random.default_rng(7)], ids=["int", "new"])
def test_a_constant_seed_gives_the_same_draws(seed, target):
    f = po.jit(lambda x: noisy(x, seed()))
    for _ in range(2):
        assert_close(f(put(X)), noisy(X, seed()))


def test_a_seed_may_be_an_argument(target):
    f = po.jit(noisy)
    for seed in 1, 2, 1:
        assert_close(f(put(X), seed), noisy(X, seed))


@pytest.mark.parametrize("seed", [lambda: None, np.random.default_rng], ids=["none", "new"])
def test_without_a_seed_each_call_draws_anew(seed, target):
    f = po.jit(lambda x: noisy(x, seed()))
    assert (get(f(put(X))) != get(f(put(X)))).all()


def test_the_methods_of_a_generator_are_refused():
    rng = np.random.default_rng(0)
    for call in (
        lambda: po.jit(lambda x: x + rng.normal())(X),
        lambda: po.value_and_grad(po.jit(lambda x: x * rng.normal()))(1.0),
        lambda: po.jit(lambda x, own: x + own.normal())(X, rng),
    ):
        with pytest.raises(TypeError, match=r"po\.Normal\(0, 1\)\.sample"):
            call()
    assert rng.random() == np.random.default_rng(0).random()
