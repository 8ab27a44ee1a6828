"""`scan` and `while_loop`, compiled and not, against loops in Python and gradients by hand."""

from collections import namedtuple

import numpy as np
import pytest
import scipy.signal

import probops as po
from tests.support import assert_close, assert_same, get, put

XS = np.array([1.0, -2.0, 0.5, 3.0])
State = namedtuple("State", "level count")


@pytest.fixture(params=["plain", "jit", pytest.param("numpy", marks=pytest.mark.cpu_only)])
def run(request):
    """Calls a function as it is, compiled, or traced and run on NumPy."""
    with po.config(jit=request.param != "numpy"):
        yield lambda f, *args: (f if request.param == "plain" else po.jit(f))(*map(put, args))


def smooth(rate, xs):
    return po.scan(lambda level, x: (rate * level + x,) * 2, 0, xs)


def test_a_linear_filter(run):
    last, levels = run(smooth, 0.9, XS)
    assert_close(levels, scipy.signal.lfilter([1], [1, -0.9], XS))
    assert_same(last, levels[-1])


def test_trees(run):
    def step(carry, x):
        state = State(carry["state"].level + x[0] * x[1]["w"], carry["state"].count + 1)
        return {"none": None, "state": state}, (None, {"is_high": state.level > 0}, [x[0], 1])

    def f(xs):
        return po.scan(step, {"state": State(0.0, 0), "none": None}, (xs, {"w": 2 * xs}))

    carry, (nothing, flags, pairs) = run(f, XS)
    assert (nothing, carry["none"], carry["state"].count) == (None, None, 4)
    assert_same(carry["state"].level, 2 * XS @ XS)
    assert flags["is_high"].dtype == bool
    assert_same(pairs, np.stack([XS, np.ones(4)], 1))


def test_a_named_carry_keeps_its_type_inside_and_out(run):
    def f(xs):
        return po.scan(lambda s, x: (State(s.level + x, s.count + 1), s), State(0.0, 0), xs)

    last, history = run(f, XS)
    assert_same(last.level, XS.sum())
    assert_same(history.count, range(4))


def test_no_turns(run):
    last, ys = run(lambda xs: po.scan(lambda a, x: (a + x.sum(), x * a), 1.5, xs), np.ones((0, 2)))
    assert (last, ys.shape) == (1.5, (0, 2))


def test_carries_may_trade_places(run):
    def f(a, b):
        return po.scan(lambda c, _: ((c[1].T, c[0][::-1] + c[1], c[0]), None), (a, b, a), range(5))[
            0
        ]

    a, b = np.arange(81.0).reshape(9, 9), np.eye(9)
    found = run(f, a, b)
    for _ in range(5):
        a, b, c = b.T, a[::-1] + b, a
    for got, expected in zip(found, (a, b, c), strict=True):
        assert_same(got, expected)


@pytest.mark.parametrize(
    ("start", "dtype", "expected"),
    [
        (0, "float32", "float32"),
        (0.0, "float32", "float32"),
        (0, "int64", "int64"),
        (0.5, "int64", "float64"),
        (np.float64(0), "float32", "float64"),
        (False, "float64", "float64"),
    ],
)
def test_the_carry_widens_as_it_would_in_python(start, dtype, expected, run):
    last, ys = run(lambda xs: po.scan(lambda a, x: (a + x,) * 2, start, xs), XS.astype(dtype))
    assert (last.dtype, ys.dtype) == (expected, expected)
    assert_same(ys, start + XS.astype(dtype).cumsum())


def test_the_step_may_not_change_the_arguments(run):
    def step(a, x):
        a += x
        x *= 2
        return a, a

    start, xs = np.zeros(2), np.ones((3, 2))
    assert_same(run(lambda a, xs: po.scan(step, a, xs), start, xs)[1], [[1, 1], [2, 2], [3, 3]])
    assert (start.sum(), xs.sum()) == (0, 6)


@pytest.mark.parametrize(
    ("step", "xs", "error", "message"),
    [
        (lambda a, x: a + x, XS, TypeError, "must return a pair"),
        (lambda a, x: (a, x, x), XS, TypeError, "must return a pair"),
        (lambda a, x: (a + XS, x), XS, po.ShapeError, r"starts with shapes \[\], but .* \[4\]"),
        (lambda a, x: ((a, a), x), XS, po.ShapeError, "the carry starts"),
        (lambda a, x: (None, x), XS, po.ShapeError, "the carry starts"),
        (lambda a, x: (a, "x"), XS, TypeError, "scan: y"),
        (lambda a, x: (a, x), (XS, XS[1:]), po.ShapeError, "one length"),
        (lambda a, x: (a, x), 4, po.ShapeError, r"range\(n\)"),
        (lambda a, x: (a, x), None, po.ShapeError, r"range\(n\)"),
    ],
)
def test_bad_scans(step, xs, error, message, run):
    with pytest.raises(error, match=message):
        run(lambda: po.scan(step, 0.0, xs))


def test_gradients_by_the_start_the_series_and_what_is_closed_over(target):
    def f(start, xs, rate):
        return po.scan(lambda level, x: (rate * level + x, None), start, xs)[0]

    _, found = po.value_and_grad(f, (0, 1, 2))(2.0, put(XS), 0.9)
    assert_close(found[0], 0.9**4)
    assert_close(found[1], 0.9 ** np.arange(3, -1, -1))
    assert_close(found[2], np.polyval(np.polyder([2, *XS]), 0.9))


def test_a_step_may_index_by_its_input(target):
    def f(table, places):
        return po.scan(lambda total, i: (total + table[i] ** 2, None), 0, places)[0]

    compiled = po.value_and_grad(f)
    assert_same(compiled(put(XS), put([1, -1, 1]))[1], [0, -8, 0, 6])
    with pytest.raises(IndexError, match="index 4"):
        compiled(put(XS), put([1, 4, 1]))


def test_a_step_may_take_a_gradient(run):
    slope = po.value_and_grad(lambda x, centre: (x - centre) ** 2)

    def descend(centre):
        return po.scan(lambda x, _: (x - 0.25 * slope(x, centre)[1], None), 0.0, range(3))[0]

    assert_close(run(descend, 8.0), 7)
    assert_close(po.value_and_grad(descend)(put(8.0))[1], 7 / 8)


def test_draws_in_nested_scans_advance_as_they_do_uncompiled(target):
    def walk(x, rng):
        def small(x, _):
            return po.Normal(x, 0.1).sample(rng=rng), None

        def large(x, scale):
            x, _ = po.scan(small, po.Normal(x, scale).sample(rng=rng), range(2))
            return x, po.Uniform(0, scale).sample(2, rng) + po.Normal(0, 1).sample(rng=3)

        last, ys = po.scan(large, po.Normal(x, 1).sample(rng=rng), [1, 2, 3])
        return ys + po.Normal(last, 1).sample(rng=rng)

    ours, theirs, compiled = np.random.default_rng(1), np.random.default_rng(1), po.jit(walk)
    for _ in range(2):
        assert_close(compiled(put(0.5), ours), walk(0.5, theirs))
    assert ours.random() == theirs.random()


def test_a_walk_has_pathwise_gradients(target):
    def end(scale, rng):
        return po.scan(lambda x, _: (po.Normal(x, scale).sample(rng=rng), None), 0, range(5))[0]

    value, slope = po.value_and_grad(end)(put(2.0), np.random.default_rng(0))
    assert_close(value, end(2.0, np.random.default_rng(0)))
    assert_close(slope, value / 2)


@pytest.mark.cpu_only
def test_a_million_turns_are_one_step_of_the_trace():
    value, slope = po.value_and_grad(lambda rate: smooth(rate, np.ones(10**6))[0])(0.5)
    assert_close([value, slope], [2, 4])


def root(a, most=50):
    def better(x, count):
        return (x + a / x) / 2, count + 1

    start = (a, 0 * a)
    return po.while_loop(
        lambda x, _: abs(x * x - a) > 1e-13 * a, better, start, maximum_iterations=most
    )


@pytest.mark.parametrize("most", [0, 2, 50])
def test_each_member_of_a_while_loop_stops_by_itself(most, run):
    a = np.array([1.0, 2.0, 900.0])
    for got, expected in zip(run(lambda a: root(a, most), a), root(a, most), strict=True):
        assert_close(got, expected)


def test_the_gradient_of_a_while_loop_follows_its_turns(target):
    compiled = po.value_and_grad(lambda a: root(a)[0].sum())
    for a in np.array([2.0, 900.0]), np.array([1e6, 3.0]):
        assert_close(compiled(put(a))[1], 0.5 / np.sqrt(a), 1e-10)
    assert_same(compiled(put([1.0, 1.0]))[1], [1, 1])


def test_only_the_body_may_see_a_traced_array(target):
    def f(rate):
        return po.while_loop(lambda x: x < 20, lambda x: x * rate, [1.0], maximum_iterations=9)[0]

    assert_same(list(map(get, po.value_and_grad(f)(put(3.0)))), [27, 27])


def test_a_loop_that_never_starts_reads_no_index(target):
    def f(x, i):
        return po.while_loop(
            lambda i, total: i < len(x),
            lambda i, total: (i + 1, total + x[i]),
            (i, 0.0),
            maximum_iterations=9,
        )[1]

    for first, expected in (1, [0, 1, 1, 1]), (4, [0, 0, 0, 0]):
        assert_same(po.value_and_grad(f)(put(XS), first)[1], expected)


def test_a_while_loop_cannot_draw_from_a_generator(target):
    def f(x, rng):
        def body(i, total):
            return i + 1, total + po.Normal(0, 1).sample(rng=rng)

        return x + po.while_loop(lambda i, _: i < 3, body, (0, 0.0), maximum_iterations=5)[1]

    with pytest.raises(TypeError, match="cannot draw from a Generator"):
        po.jit(f)(put(1.0), np.random.default_rng(0))


@pytest.mark.parametrize(
    ("cond", "body", "options", "error", "message"),
    [
        (lambda x: x < 9, np.exp, {"maximum_iterations": None}, TypeError, "maximum_iterations="),
        (lambda x: x, np.exp, {}, TypeError, "cond must return booleans"),
        (lambda x: x < 9, lambda x: (x, x), {}, TypeError, "a value for each"),
        (lambda x: x[0] < 9, lambda x: x[1:], {}, po.ShapeError, "changes its shape"),
    ],
)
def test_bad_while_loops(cond, body, options, error, message):
    with pytest.raises(error, match=message):
        po.jit(lambda x: po.while_loop(cond, body, [x], **{"maximum_iterations": 3} | options))(XS)


def test_a_loop_that_never_runs_checks_no_index(run):
    def f(x, i):
        return po.while_loop(
            lambda s: (i < 3) & (s < 5), lambda s: s + x[i], (0.0,), maximum_iterations=9
        )

    assert run(f, XS, np.array(7))[0] == 0


def test_a_long_chain_of_sums_in_a_step():
    def step(total, x):
        return sum([x] * 1100, total), None

    with po.config(jit=False):
        assert_close(po.jit(lambda xs: po.scan(step, 0.0, xs)[0])(XS), 1100 * XS.sum())
