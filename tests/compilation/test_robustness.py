"""Compiled functions among threads, children and signals, and at the limits of size and memory."""

import gc
import multiprocessing
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import probops as po
from probops.compilation.functions import MAX_TRACES
from tests.child import in_child
from tests.compilation import scenarios
from tests.support import assert_close, assert_same, put

cpu_only = pytest.mark.cpu_only


@cpu_only
def test_threads_may_compile_and_call_one_function_at_once():
    in_child(scenarios.threads_compile_and_call, 3)


@cpu_only
def test_results_do_not_depend_on_the_number_of_threads():
    model, found = scenarios.model(500_003), []
    for threads in 1, 2, 7:
        with po.config(threads=threads):
            found.append(scenarios.outcome(model, 0))
    assert found == [found[0]] * 3


@cpu_only
def test_a_call_releases_the_gil():
    """With so long an interval, no thread is ever made to give it up."""
    spin, ticks, done = po.jit(scenarios.spin), [], threading.Event()
    spin(0.5, 1.0)

    def tick():
        while not done.wait(0.001):
            ticks.append(None)

    interval = sys.getswitchinterval()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(tick)
        try:
            sys.setswitchinterval(100)
            before = len(ticks)
            spin(0.5, 5e6)
            assert len(ticks) > before + 10
        finally:
            sys.setswitchinterval(interval)
            done.set()


def test_one_thread_computes_while_another_traces():
    double = po.jit(lambda x: 2 * x)

    def f(x):
        with ThreadPoolExecutor(1) as pool:
            return x * float(pool.submit(double, 3.0).result())

    assert_same(po.jit(f)(put([1.0])), [6])


@cpu_only
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_forked_children_call_and_compile():
    in_child(scenarios.children_work, 2)


@cpu_only
@pytest.mark.skipif(sys.platform == "win32", reason="no interval timer")
def test_an_interrupt_ends_a_long_loop_within_a_second():
    in_child(scenarios.interrupt_long_calls)


@cpu_only
@pytest.mark.parametrize(
    "turn",
    [
        lambda total, x, i: 0.9 * total + x[0],
        lambda total, x, i: total + i * x[i],
        lambda total, x, i: total + po.Normal(x[0], 1 + i).log_prob(0.5),
    ],
)
def test_a_long_python_loop_is_refused_at_once(turn):
    def f(x):
        total = 0
        for i in range(100_000):
            total = turn(total, x, i)
        return total

    with pytest.raises(ValueError, match=r"too large.*10,000 operations.*po\.scan"):
        po.value_and_grad(f)(np.ones(100_000))


@cpu_only
def test_a_short_python_loop_compiles():
    def f(x):
        for i in range(300):
            x = 0.999 * x + i
        return x

    assert_close(po.value_and_grad(f)(1.0), [f(1.0), 0.999**300])


@cpu_only
def test_only_the_newest_traces_are_kept():
    traces = []
    f = po.jit(lambda x: traces.append(len(x)) or x.sum())
    with po.config(jit=False):
        for size in [*range(MAX_TRACES + 5), 0, MAX_TRACES]:
            assert f(np.ones(size)) == size
    assert traces == [*range(MAX_TRACES + 5), 0]


def test_nothing_keeps_a_function_or_its_arguments(target):
    def f(x):
        return po.scan(lambda a, b: (a * b, None), x[0], x)[0]

    compiled, x = po.value_and_grad(f), put([1.0, 2.0])
    compiled(x)
    array, function = weakref.ref(x), weakref.ref(f)
    del x
    gc.collect()
    assert array() is None
    del compiled, f
    gc.collect()
    assert function() is None


@pytest.mark.parametrize(
    "use",
    [
        lambda leaked: leaked + 1,
        lambda leaked: po.Normal(0, 1).log_prob(leaked),
        lambda leaked: po.jit(np.exp)(leaked),
        lambda leaked: po.jit(lambda x: x + leaked)(1.0),
        lambda leaked: po.jit(lambda x: leaked)(1.0),
        lambda leaked: po.value_and_grad(lambda x: x * leaked.sum())(1.0),
        lambda leaked: po.scan(lambda a, b: (a + b, None), 0.0, leaked),
    ],
)
def test_a_leaked_array_is_refused(use):
    kept = []
    po.jit(lambda x: kept.append(2 * x))(np.ones(2))
    with pytest.raises(TypeError, match="outside the compiled function"):
        use(kept[0])


def test_an_array_that_leaks_from_a_loop_is_refused():
    def f(x):
        kept = []
        po.scan(lambda a, b: (a + b, kept.append(a * b)), 0.0, x)
        return kept[0]

    with pytest.raises(TypeError, match="the loop that made it"):
        po.jit(f)(np.ones(2))


def test_a_function_works_after_an_error(target):
    f, x = po.value_and_grad(lambda x, i: x[i].sum()), put([1.0, 2.0])
    for bad in 2, -3, 2**40:
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds .* size 2"):
            f(x, put([0, bad]))
        assert_same(f(x, put([1, 1]))[1], [0, 2])


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_integers_that_float64_cannot_hold_are_refused(dtype, target):
    f = po.jit(lambda x: x - 1)
    assert_same(f(put([2**52], dtype)), np.array([2**52 - 1], dtype))
    with pytest.raises(ValueError, match=r"2\*\*53"):
        f(put([2**53 + 1], dtype))
