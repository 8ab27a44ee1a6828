"""The library among threads, child processes, signals and other users of LLVM."""

import ast
import multiprocessing
import signal
import subprocess
import sys
import time
from types import ModuleType

import numpy as np
import pytest

import probops as po
from tests.child import ROOT, command, in_child
from tests.runtime import scenarios

pytestmark = pytest.mark.cpu_only


def test_threads_may_compile_build_and_fit_at_once():
    in_child(scenarios.threads_compile_and_call, 8)


def test_a_module_that_another_thread_is_importing_is_ignored(monkeypatch):
    for name in ("cupy", "cupyx.scipy.sparse", "numpy.ma", "pandas", "scipy.sparse"):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    assert po.Normal(0, 1).cdf(np.zeros(1)) == 0.5
    assert po.linalg.add(po.linalg.Diag([1]), np.ones((1, 1))) == 2


@pytest.mark.parametrize(("method", "count"), [("fork", 8), ("spawn", 1)])
def test_children_work_whatever_their_parent_was_doing(method, count):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"no {method}")
    in_child(scenarios.children_work, method, count)


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGINT for a single child")
def test_an_interrupt_ends_a_long_call_within_a_second():
    names = list(scenarios.long_calls())
    waits = {}
    with subprocess.Popen(
        command(scenarios.await_interrupts, names), cwd=ROOT, stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            for case in [(name, threads) for name in names for threads in (1, 3)]:
                assert child.stdout.readline() == "started\n"
                time.sleep(0.2)
                sent = time.monotonic()
                child.send_signal(signal.SIGINT)
                assert child.stdout.readline() == "interrupted\n"
                waits[case] = time.monotonic() - sent
            assert child.wait(60) == 0
        finally:
            child.kill()
    assert max(waits.values()) < 1, waits


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_calls_models_and_classes_leak_nothing():
    left = ast.literal_eval(in_child(scenarios.leaks, 10_000, 100, 30).stdout)
    # A kept result is over 100 bytes, a kept model or formula dozens of objects.
    for name, most in {"calls": (0.1, 20), "models": (1, 500), "classes": (10, 2000)}.items():
        objects, traced, _ = left[name]
        assert objects < most[0], left
        assert traced < most[1], left


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_unloaded_code_leaves_nothing_and_the_rest_still_runs():
    in_child(scenarios.unloaded_code_leaves_nothing)


def test_compiled_code_may_call_the_c_runtime():
    in_child(scenarios.code_may_call_the_c_runtime)


@pytest.mark.skipif(sys.platform != "linux", reason="relies on how Linux places mappings")
def test_compiling_beside_an_array_of_three_gigabytes():
    in_child(scenarios.compile_beside_a_large_array)


@pytest.mark.skipif(sys.platform == "win32", reason="no timer signal")
def test_interrupts_at_random_moments_of_first_calls():
    in_child(scenarios.interrupt_first_calls, 400)


@pytest.mark.parametrize("first", ["product", "formula"])
def test_numpy_takes_over_where_compiled_code_may_not_run(first):
    in_child(scenarios.jit_is_forbidden, first)


@pytest.mark.parametrize("first", ["numba", "probops"])
def test_numba_works_in_the_same_process(first):
    subprocess.run(
        [sys.executable, "-m", "tests.runtime.beside_numba", first],
        cwd=ROOT,
        check=True,
        timeout=300,
    )
