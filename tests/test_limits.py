"""Each limit in the manual: input at it works, and input past it is refused by name."""

import numpy as np
import pytest

import probops as po
from probops import bijectors, formula, linalg
from probops.formula import graph

pytestmark = pytest.mark.cpu_only
NORMAL = po.Normal(0, 1)


def repeated(function, start, times):
    for _ in range(times):
        start = function(start)
    return start


def family_of(function):
    class Own(po.Continuous):
        domains = {"a": formula.real}
        support = formula.real
        _log_prob = staticmethod(function)

        def __init__(self, a):
            super().__init__(a=a)

    return Own(2)


def test_an_array_has_at_most_32_axes():
    most = np.zeros((1,) * 32)
    assert po.Normal(most, 1).cdf(most).shape == NORMAL.sample(most.shape).shape == most.shape
    assert NORMAL.log_likelihood(most) == NORMAL.log_prob(0)
    endless = []
    endless.append(endless)
    for x in (most[None], po.Spec([1] * 33), repeated(lambda v: [v], 1.0, 5000), endless):
        for call in (NORMAL.cdf, linalg.Diag):
            with pytest.raises(po.ShapeError, match=r"most.* is 32"):
                call(x)
    with pytest.raises(po.ShapeError, match="33 axes, and the most is 32"):
        po.Normal(most, 1).sample(1)


def test_a_static_shape_has_any_rank():
    assert po.Shape([1] * 10**4 + [6]).reshape([1] * 10**4 + [-1, 2])[-2] == 3


@pytest.mark.parametrize("shape", [2**60, 2**64, (2**32, 2**32), (0, 2**70)])
def test_a_sample_that_no_array_could_hold_is_refused(shape):
    with pytest.raises(po.ShapeError, match=r"sample: shape .* 2\*\*60 elements"):
        NORMAL.sample(shape)


def test_a_count_is_below_two_to_the_53():
    assert po.Binomial(2**53 - 1, 1).sample() == 2**53 - 1
    with pytest.raises(ValueError, match=str(2**53 - 1)):
        po.Binomial(2**53, 1)


def test_objects_nest_32_deep():
    def update(operator):
        return linalg.LowRankUpdate(operator, [[1], [0]])

    deepest = repeated(update, linalg.Diag([1, 1]), 31)
    assert deepest.logdet() == pytest.approx(np.log(32))
    with pytest.raises(ValueError, match="more than 32 deep"):
        update(deepest)
    with pytest.raises(ValueError, match="more than 32 deep"):
        repeated(lambda part: po.Mixture([part, NORMAL], [0.5, 0.5]), NORMAL, 32)


def test_repeats_count_as_parts():
    with pytest.raises(ValueError, match="100,000 parts"):
        repeated(lambda part: bijectors.Chain([part, part]), bijectors.Exp(), 30)


def test_a_long_list_of_components_is_no_long_formula():
    mixture = po.Mixture([po.Normal(loc, 1) for loc in range(500)], logits=np.zeros(500))
    assert mixture.prob(250) == pytest.approx(1 / 500)


def test_the_dense_fallback_has_a_size():
    with pytest.raises(ValueError, match="dense"):
        linalg.KernelMatrix(formula.exp, np.ones((8193, 1))).logdet()


def branch(inner):
    return lambda x, a: formula.cond(x < 1e9, lambda: inner(x + a, a), lambda: x)


def loop(inner):
    return lambda x, a: formula.while_loop(
        lambda v: v < 1e9, lambda v: (inner(v + a, a),), (x,), maximum_iterations=1
    )[0]


@pytest.mark.parametrize("level", [branch, loop])
def test_branches_and_loops_nest_64_deep(level, target):
    value, gradients = family_of(repeated(level, lambda x, a: x, 64)).value_and_grad(1)
    assert (value, gradients["a"]) == (129, 64)
    for depth in (65, 5000):
        with pytest.raises(ValueError, match="more than 64 deep"):
            family_of(repeated(level, lambda x, a: x, depth)).log_prob(1)


def test_a_formula_that_would_compile_for_minutes_is_refused():
    with pytest.raises(ValueError, match="the most is 50,000"):
        bijectors.Chain([bijectors.Softplus()] * 2000).forward(1)
    with pytest.raises(ValueError, match="2,050 operands, and the most is 2,048"):
        bijectors.Chain([bijectors.Shift(1)] * 2049).forward(1)


def test_a_trace_that_would_not_end_is_refused(monkeypatch):
    monkeypatch.setattr(graph, "MAX_RECORDED", 2000)
    with pytest.raises(ValueError, match="more than 2,000 operations"):
        family_of(lambda x, a: repeated(lambda v: v + a, x, 10**12)).log_prob(1)
