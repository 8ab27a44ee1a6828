"""What needs a process of its own, since it forks, takes signals or could hang."""

import multiprocessing
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np

import probops as po


def import_alone():
    assert not {"jax", "torch"} & set(sys.modules)


def run_beside_jax(check):
    getattr(import_module("tests.compilation.beside_jax"), check)()


def model(size):
    """It has a gather, large sums, a scan and a factorisation."""
    rng = np.random.default_rng(size)
    y, groups = rng.normal(size=size), rng.integers(4, size=size)

    def log_density(t):
        level, _ = po.scan(lambda level, x: (np.tanh(t[0] * level + x), None), 0.0, y[:50])
        scale = np.linalg.cholesky(np.outer(t, t) + np.eye(4))[3, 3]
        wide = po.Gumbel(t[1] * t[2], scale).log_prob(y).sum()
        return wide + po.Normal(t[groups] + level, scale).log_prob(y).sum()

    return po.value_and_grad(log_density)


def outcome(function, number):
    return np.append(*function(np.sin(number + np.arange(4.0)))).tolist()


def threads_compile_and_call(count):
    sys.setswitchinterval(1e-4)
    po.config(threads=3)
    for size in 60, 200_000:
        alone, shared = model(size), model(size)
        numbers = range(count * (100 if size == 60 else 2))
        with ThreadPoolExecutor(count) as pool:
            found = list(pool.map(outcome, [shared] * len(numbers), numbers))
        assert found == [outcome(alone, number) for number in numbers]


def children_work(count):
    """They are forked while another thread traces, compiles and runs."""
    warnings.simplefilter("ignore", DeprecationWarning)
    po.config(threads=3)
    large, done = model(300_000), threading.Event()
    expected = outcome(large, 0), outcome(model(61), 0)

    def keep_busy():
        while not done.is_set():
            assert (outcome(large, 0), outcome(model(61), 0)) == expected

    def child():
        assert (outcome(large, 0), outcome(model(61), 0)) == expected

    with ThreadPoolExecutor(1) as background:
        busy = background.submit(keep_busy)
        try:
            for _ in range(count):
                process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
                process.start()
                process.join(60)
                assert process.exitcode == 0
        finally:
            done.set()
        busy.result()


def spin(x, turns):
    return po.while_loop(
        lambda i, x: i < turns,
        lambda i, x: (i + 1, np.sin(x) + 1),
        (0, x),
        maximum_iterations=2**50,
    )[1]


def nested_scans(x, outer, inner):
    def row(x, a):
        return po.scan(lambda x, b: (np.sin(x) + a * b, None), x, inner)[0], None

    return po.scan(row, x, outer)[0]


def wide_scan(x, outer, inner):
    return po.scan(lambda x, a: (np.sin(x * inner + a).mean(), None), x, outer)[0]


def interrupt_long_calls():
    """A timer's handler raises as Ctrl-C's does. Each call would take minutes."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    long, endless = np.ones(300_000), po.jit(spin)
    calls = {
        "while": (endless, 1e15),
        "nested": (po.jit(nested_scans), long, long),
        "gradient": (po.value_and_grad(nested_scans), long, long),
        "wide": (po.value_and_grad(wide_scan), long, long),
    }
    expected = endless(0.5, 3.0)
    for name, (function, *rest) in calls.items():
        for delay in 0.02, 0.8, 0.1:  # The first comes while it compiles.
            start = time.monotonic()
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                function(0.5, *rest)
                raise AssertionError(f"{name} has ended")
            except KeyboardInterrupt:
                assert (wait := time.monotonic() - start - delay) < 1, (name, wait)
            assert endless(0.5, 3.0) == expected
            assert isinstance(po.scan(lambda a, b: (a + b, None), 0.0, [1.0])[0], float)
