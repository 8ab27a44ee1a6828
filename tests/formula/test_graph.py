import math

import numpy as np
import pytest

from probops.formula import cond, exp, log, sqrt, where, while_loop
from probops.formula.control import subroutine
from probops.formula.hoisting import hoist
from probops.formula.operations import next_above
from probops.formula.rewrite import compile_ready
from probops.kernels import evaluate
from tests.support import assert_close, assert_same, put


def ops(formula):
    return [step.op for step in formula.walk()]


def test_steps_are_shared_folded_and_pruned():
    def function(x):
        _, used = cond(x > 0, lambda: (exp(x), log(x)), lambda: (sqrt(x), log(2.0)))
        return [(x + 1) * (x + 1) * 1 + used]

    assert ops(compile_ready(function, 1)) == ["lt", "log", "cond", "item", "add", "mul", "add"]


def test_invariants_leave_a_loop_and_dead_variables_go():
    def function(x):
        return while_loop(
            lambda a, b: a < 9, lambda a, b: (a + exp(x), log(b)), (0, x), maximum_iterations=5
        )[:1]

    formula = compile_ready(function, 1)
    assert [step.op for step in formula.steps] == ["exp", "loop", "item"]
    assert "log" not in ops(formula)


def test_terms_of_small_operands_are_hoisted_out_of_branches():
    formula = compile_ready(
        lambda x, a, b: [cond(x > 0, lambda: x * log(a) + (b + 1), lambda: exp(x))], 3
    )
    terms, rest, reads = hoist(formula, 1, (1, 2))
    assert ops(terms) == ["log"]
    assert "log" not in ops(rest)
    assert reads == (2,), "b + 1 is cheaper to compute again"


def collatz(n):
    def step(n, count):
        is_even = n - 2 * (n / 2 + 2.0**52 - 2.0**52) == 0
        return cond(is_even, lambda: n / 2, lambda: 3 * n + 1), count + 1

    return while_loop(lambda n, count: n != 1, step, (n, 0), maximum_iterations=20)


def test_each_element_stops_alone_or_at_the_bound(target):
    reached, counts = evaluate(collatz, put([1, 2, 3, 6, 27, np.nan]))
    assert_same(counts, [0, 1, 7, 8, 20, 20])
    assert_same(reached, [1, 1, 1, 1, 274, np.nan])


@subroutine
def fibonacci(n, is_wanted):
    _, a, _ = while_loop(
        lambda k, a, b: (k < n) & is_wanted,
        lambda k, a, b: (k + 1, b, a + b),
        (0, 0, 1),
        maximum_iterations=99,
    )
    return a, a > 5


def two_calls(n):
    (first, is_large), (second, _) = fibonacci(n, n > 0), fibonacci(n + 1, n > 2)
    return (where(is_large, first, -first) + second,)


def test_calls_and_loops_that_swap_their_variables(target):
    assert_same(evaluate(two_calls, put([0, 2, 5, 10]))[0], [0, -1, 3, 144])


def powers(x):
    return x**2, x**5, x**-2, x**0.5, 2**x


def test_powers(target):
    x = np.array([-1.5, 0.3, 4])
    with np.errstate(invalid="ignore"):
        for got, expected in zip(evaluate(powers, put(x)), powers(x), strict=True):
            assert_close(got, expected, rtol=1e-15)


@pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("float64")])
def test_next_above_is_numpys_nextafter(dtype, target):
    tiny = np.finfo(dtype).smallest_subnormal
    x = np.array([0, tiny, 3 * tiny, np.finfo(dtype).tiny, 1, 1.9999999, 0.1, 1e30], dtype)
    x = np.concatenate([x, -x, np.array([-np.inf], dtype)])
    assert_same(
        evaluate(lambda x: (next_above(x, dtype),), put(x))[0], np.nextafter(x, dtype.type(np.inf))
    )


def leaking(x):
    escaped = []
    cond(x > 0, lambda: escaped.append(x + 1) or x, lambda: x)
    return escaped


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: [1 if x > 0 else 2], "where"),
        (lambda x: [math.log(x)], "probops.formula"),
        (lambda x: [x % 2], "formula.floor"),
        (lambda x: [7 // x], "formula.floor"),
        (lambda x: [x + (x > 0)], "truth values"),
        (lambda x: [x + "1"], "not str"),
        (lambda x: cond(x > 0, lambda: (x,), lambda: (x, x)), "branches"),
        (
            lambda x: while_loop(lambda a: a < 1, lambda a: (a, a), [x], maximum_iterations=1),
            "body",
        ),
        (
            lambda x: while_loop(lambda a: a < 1, lambda a: (a,), [x], maximum_iterations=None),
            "maximum_iterations",
        ),
        (leaking, "outside"),
    ],
)
def test_mistakes_say_what_to_write(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        compile_ready(function, 1)
