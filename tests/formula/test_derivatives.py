import mpmath as mp
import numpy as np
import pytest

from probops.formula import cond, exp, expm1, log, log1p, sqrt, where, while_loop
from probops.formula.control import subroutine
from probops.formula.derivatives import frozen, with_gradient
from probops.formula.operations import negligible, scaled
from probops.formula.rewrite import compile_ready
from probops.kernels import Kernel
from tests import support
from tests.support import assert_close, put


def partials(function, *points, positions=None):
    formula = compile_ready(lambda *args: [function(*args)], len(points))
    formula = with_gradient(formula, positions or tuple(range(len(points))))
    return Kernel(formula, (), support.DEVICE).map(
        [put(p, float) for p in points], (), np.dtype(float)
    )[1:]


@subroutine
def both(a, b):
    return a * b, a < b, sqrt(a)


def through_calls(a, b):
    product, is_less, root = both(a, b)
    return cond(is_less, lambda: product + both(b, 2.0)[2], lambda: root)


def swapping(a, b):
    """A direction reaches the result only after several turns."""
    start = a, 1.0, 2.0, 0.0
    return while_loop(
        lambda *v: True, lambda p, q, r, s: (q * b, r, s + p * p, p), start, maximum_iterations=5
    )[0]


def binomial_series(power, x):
    """``(1 + x)**power``. At a whole power the terms end, but their derivatives do not."""

    def add(n, term, total):
        term = term * (power - n) * x / (n + 1)
        return n + 1, term, total + term

    return while_loop(
        lambda n, term, total: ~negligible(term, total), add, (0, 1, 1), maximum_iterations=200
    )[2]


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (lambda a, b: a**b / (a - b) - abs(-a), lambda a, b: a**b / (a - b) - a),
        (
            lambda a, b: log1p(a) * expm1(-b) + log(b) * exp(a),
            lambda a, b: mp.log1p(a) * mp.expm1(-b) + mp.log(b) * mp.exp(a),
        ),
        (through_calls, lambda a, b: a * b + mp.sqrt(b)),
        (swapping, lambda a, b: five_turns(a, b)),
        (lambda a, b: binomial_series(b, a), lambda a, b: (1 + a) ** b),
        (lambda a, b: scaled(b - 2, log(a)), lambda a, b: (b - 2) * mp.log(a)),
    ],
)
def test_against_differences(function, exact, target):
    with mp.workdps(40):
        expected = [float(mp.diff(exact, (0.5, 2), order)) for order in [(1, 0), (0, 1)]]
    assert_close([float(g) for g in partials(function, 0.5, 2)], expected, 1e-13, 1e-30)
    assert_close(partials(function, 0.5, 2, positions=(1,))[0], expected[1], 1e-13)


def five_turns(a, b):
    p, q, r, s = a, 1, 2, 0
    for _ in range(5):
        p, q, r, s = q * b, r, s + p * p, p
    return p


def test_what_is_not_selected_spoils_nothing(target):
    assert partials(lambda x: where(x > 0, sqrt(x), -x), -4) == [-1]
    assert partials(lambda x: x + sqrt(where(x > 0, x, 0)), -4) == [1]
    assert partials(lambda x: x * frozen(x), 3) == [3]


def test_only_what_is_asked_for_is_computed():
    formula = compile_ready(lambda a, b: [a + log(b)], 2)
    assert [step.op for step in with_gradient(formula, (0,)).steps] == ["log", "add"]
