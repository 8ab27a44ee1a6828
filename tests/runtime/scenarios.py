"""What the tests of this folder run, each in an interpreter of its own."""

import contextlib
import ctypes
import gc
import math
import mmap
import multiprocessing
import os
import signal
import sys
import threading
import time
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np

import probops as po
from probops import formula, linalg
from probops.kernels.llvm import machine

FAMILIES = [po.Normal, po.Gumbel, po.Logistic, po.Laplace]


def own_family(power):
    """A new class, and so a new kernel."""

    class Own(po.Continuous):
        domains = {"scale": formula.positive}
        support = formula.real

        def __init__(self, scale):
            super().__init__(scale=scale)

        @staticmethod
        def _log_prob(x, scale):
            return power - x * scale

    return Own


def low_rank_normal(size=3000):
    u = np.random.default_rng(0).normal(size=(size, 12))
    return po.MultivariateNormal(0, linalg.LowRankUpdate(linalg.Diag(np.ones(size)), u))


def work(number):
    """Builds, draws, sums, differentiates and fits; the native weighted product is in it too."""
    family = FAMILIES[number % len(FAMILIES)]
    model = family(number, 2)
    x = model.sample(60_000, rng=number)
    fitted = po.Gumbel.fit(x[:500]).parameters
    value, gradients = model.value_and_grad(x)
    own = own_family(number)(3).log_prob(x[0])
    vector = low_rank_normal().log_prob(x[:3000])
    return np.array([*model.cdf(x)[-3:], value, *gradients.values(), *fitted.values(), own, vector])


def threads_compile_and_call(count):
    sys.setswitchinterval(1e-5)
    po.config(threads=3)
    start = threading.Barrier(count)

    def run(number):
        start.wait()
        return work(number), shared.log_prob(np.ones(3000)), shared.sample(2, rng=0)

    shared = low_rank_normal()
    with ThreadPoolExecutor(count) as pool:
        results = list(pool.map(run, range(count)))
    po.config(threads=1)
    for number, (own, density, draws) in enumerate(results):
        np.testing.assert_array_equal(own, work(number))
        np.testing.assert_array_equal(density, low_rank_normal().log_prob(np.ones(3000)))
        np.testing.assert_array_equal(draws, low_rank_normal().sample(2, rng=0))


def compute_and_compile(model, number):
    return model.log_likelihood(np.arange(3e5)), own_family(number)(3).log_prob(1)


def children_work(method, count):
    """They start while another thread compiles, unloads code and runs kernels."""
    po.config(threads=3)
    model, done = po.Gumbel(0, 7), threading.Event()
    total, _ = compute_and_compile(model, 0)

    def keep_busy():
        while not done.is_set():
            compute_and_compile(model, 1)
            forget_kernels()

    with ThreadPoolExecutor(1) as background:
        busy = background.submit(keep_busy)
        try:
            for number in range(count):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    result = pool.apply_async(compute_and_compile, (model, number)).get(120)
                assert result == (total, number - 3)
        finally:
            done.set()
        busy.result()


def forget_kernels():
    """Empty the bounded caches, as enough other work would."""
    for name, module in list(sys.modules.items()):
        for value in list(vars(module).values()) if name.startswith("probops") else ():
            if hasattr(value, "cache_clear") and (value.cache_info().maxsize or 0) > 1:
                value.cache_clear()


def long_calls():
    """By name, calls of any length that would take minutes at `size` 10**6."""
    slow = po.BetaBinomial(10**15, 0.5, 3)

    def spread(value, size):
        return np.broadcast_to(value, (size,))

    def count_up(distance):
        def step(i, total):
            return i + 1, formula.sqrt(total + i)

        start = (0, distance)
        return formula.while_loop(lambda *_: True, step, start, maximum_iterations=10**5)[1]

    def loop(size):
        return linalg.KernelMatrix(count_up, np.ones((size // 200 + 2, 1))).to_dense()

    def fit(size):
        times = np.random.default_rng(0).gamma(1e3, size=size * 3)
        return po.Gamma.fit(po.CensoredData.right_censored(times, times > 1e3))

    return {
        "quantile": lambda size: slow.quantile(spread(0.3, size)),
        "batch": lambda size: po.BetaBinomial(np.arange(size) + 1e15, 0.5, 3).quantile(0.3),
        "sum": lambda size: po.Normal(0, 1).log_likelihood(spread(0.3, size**2)),
        "slow sum": lambda size: slow.value_and_grad(spread(1e14, size), of="log_cdf"),
        "loop": loop,
        "fit": fit,
    }


def await_interrupts(names):
    """Prints a line as each long call starts, and another as it is interrupted."""
    calls, expected = long_calls(), po.Gumbel(0, 7).cdf(np.arange(3e5))
    for name in names:
        calls[name](20)
        for threads in (1, 3):
            po.config(threads=threads)
            try:
                print("started", flush=True)
                while True:
                    calls[name](10**6)
            except KeyboardInterrupt:
                print("interrupted", flush=True)
            np.testing.assert_array_equal(po.Gumbel(0, 7).cdf(np.arange(3e5)), expected)


def resident_bytes():
    with open("/proc/self/statm") as status:
        return int(status.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def growth(action, count):
    """The Python objects, traced bytes and resident bytes that each `action` leaves behind."""

    def measure(numbers):
        for number in numbers:
            action(number)
        forget_kernels()
        gc.collect()
        return np.array(
            [len(gc.get_objects()), tracemalloc.get_traced_memory()[0], resident_bytes()]
        )

    before = measure(range(count // 2))
    return (measure(range(count, 2 * count)) - before) / count


def leaks(calls, models, classes, is_traced=True):
    normal, x = po.Normal(0, 1), np.ones(400)
    po.config(threads=2)

    def call(number):
        normal.log_prob(x[: number % 20]) if number % 50 else normal.log_likelihood(x)

    def build(number):
        po.Mixture([po.Normal(number, 1), po.Gumbel(0, 2)], [0.5, 0.5]).log_prob(x[: number % 400])
        low_rank_normal(20).log_prob(x[:20])

    def define(number):
        own_family(number)(2).log_prob(x)
        linalg.KernelMatrix(lambda distance: distance + number, x[:4, None]).matvec(x[:4])

    actions = {"calls": (call, calls), "models": (build, models), "classes": (define, classes)}
    for action, _ in actions.values():
        action(0)
    if is_traced:
        tracemalloc.start()
    print({name: growth(*pair).tolist() for name, pair in actions.items()})


def unloaded_code_leaves_nothing():
    def load(number):
        return machine.current().load(f"define i64 @f() {{ ret i64 {number} }}", "f")

    first = load(7)
    resident = growth(load, 256)[2]
    assert resident < 3000, resident
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(first.address)() == 7


def code_may_call_the_c_runtime():
    source = """define double @f(double %x) {
    %y = call double @llvm.cos.f64(double %x)
    ret double %y }"""
    native = machine.current().load(source, "f")
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(native.address)(2) == math.cos(2)


def compile_beside_a_large_array():
    """The gaps above the array are filled but for one page, so that new pages lie on both sides."""
    po.Normal(0, 1).log_prob(0.5)
    data, pages = np.zeros(3 * 2**30 // 8), [mmap.mmap(-1, 4096)]
    while ctypes.addressof(ctypes.c_char.from_buffer(pages[-1])) > data.ctypes.data:
        pages.append(mmap.mmap(-1, 4096))
    for number, page in enumerate(pages[:20]):
        page.close()
        assert own_family(number + 0.5)(3).log_prob(1) == number - 2.5
    assert round(po.Binomial(2000, 0.5).log_cdf(5), 2) == -1353.08


def interrupt_first_calls(count):
    """A timer's handler raises as Ctrl-C's does. Some tracebacks are kept, and freed later."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    rng, kept, interrupted, longest = np.random.default_rng(0), [], 0, 0.1

    def first_call(number):
        assert own_family(number)(3).log_likelihood([1, 2]) == 2 * number - 9

    for number in range(count):
        try:
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, longest))
            first_call(number)
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt as interrupt:
            interrupted, kept = interrupted + 1, [*kept[-number % 7 :], interrupt]
        if number % 25 == 3:
            forget_kernels()
            gc.collect()
            first_call(-number)
            start = time.perf_counter()
            first_call(number + 0.5)
            longest = time.perf_counter() - start
    assert interrupted > count / 4, interrupted
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    with contextlib.suppress(KeyboardInterrupt):  # The process ends while it is compiling.
        po.Truncated(po.Beta(2, 1), 0.1).quantile(0.5)
        time.sleep(1)


def jit_is_forbidden(first):
    """`first` says which kind of kernel meets the refusal."""
    from llvmlite import binding

    with po.config(jit=False):
        expected = work(0)
    refusal = OSError(13, "cannot allocate executable memory")
    with (
        mock.patch.object(binding, "check_jit_execution", side_effect=refusal),
        mock.patch.object(machine.Machine, "load", side_effect=AssertionError("compiled")),
        warnings.catch_warnings(record=True, action="always") as caught,
        ThreadPoolExecutor(3) as pool,
    ):
        if first == "product":
            from probops.kernels.products import weighted_product

            ones = np.ones((9000, 5))
            assert (weighted_product(ones, ones[:, 0], ones) == 9000).all()
        for result in pool.map(work, [0] * 3):
            np.testing.assert_array_equal(result, expected)
    (warning,) = caught
    assert warning.category is RuntimeWarning
    assert "cannot allocate executable memory" in str(warning.message)
