"""Checking an installation: every class on its tuned path, against the plain NumPy path."""

from __future__ import annotations

import platform
import re
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import distributions
from typing import Any

import numpy as np

import probops as po
from probops import linalg
from probops.arrays.devices import Array, Device, cupy_module, move, on_host
from probops.kernels.llvm import machine
from probops.testing import examples
from probops.testing.case import Factory, failing_as, require_close
from probops.testing.values import Values

Probe = Callable[[Any, Callable[[Array], Array]], Any]
"""Takes an object, and a function that puts an array where that object's are."""

# Members and rows that fill a few vector registers and leave some lanes over.
_BATCH, _ROWS = (3,), 13
# Kernels differ by dtype only in how they load and store, so a few examples will do for float32.
_ALSO_IN_FLOAT32 = "Normal", "Binomial", "MultivariateNormal, long", "LowRankUpdate"
_TIMED_SIZES = {"cpu": 2**20, "gpu": 2**24}
_PACKAGES = r"(numpy|scipy|llvmlite|numba|cupy)\b"


def report(device: Device) -> bool:
    """Print the environment, the comparisons and some timings. Returns whether all agreed."""
    start, failures, count = time.perf_counter(), 0, 0
    print(*_environment(device), sep="\n", end="\n\n", flush=True)
    groups = [
        (examples.DISTRIBUTIONS, _distribution_calls),
        (examples.BIJECTORS, _bijector_calls),
        (examples.OPERATORS, _operator_calls),
        (examples.MODELS, _model_calls),
    ]
    for factories, calls in groups:
        for name, factory in factories.items():
            for dtype in ("float64", "float32")[: 1 + (name in _ALSO_IN_FLOAT32)]:
                # The name goes first, so that a crash leaves it as the last line.
                print(f"{name + ', float32' * (dtype == 'float32'):38}", end="", flush=True)
                outcomes = list(_compare(factory, calls, dtype, device))
                faults = list(filter(None, outcomes))
                print("FAILED" if faults else "ok", *faults, sep="\n    ", flush=True)
                failures, count = failures + len(faults), count + len(outcomes)
    if not failures:
        print("", *_timings(device), sep="\n")
    seconds = time.perf_counter() - start
    print(f"\n{count - failures} of {count} comparisons agree, in {seconds:.0f} s")
    return not failures


def _environment(device: Device) -> Iterator[str]:
    found = {f"{d.name} {d.version}" for d in distributions() if re.match(_PACKAGES, d.name)}
    yield f"probops {po.__version__}, {', '.join(sorted(found))}"
    yield f"{platform.python_implementation()} {sys.version.split()[0]}, {platform.platform()}"
    if device == "gpu":
        runtime = cupy_module().cuda.runtime
        gpu = runtime.getDeviceProperties(runtime.getDevice())
        yield (
            f"GPU: {gpu['name'].decode()}, compute capability {gpu['major']}.{gpu['minor']}, "
            f"CUDA runtime {runtime.runtimeGetVersion()}, driver {runtime.driverGetVersion()}"
        )
    elif machine.is_enabled():
        own = machine.current()
        yield f"CPU: {own.cpu}, {own.triple}, {own.width} lanes, {po.config().threads} threads"
    else:
        yield "CPU: compiled code is off, so the plain path is only compared with itself"


def _compare(
    factory: Factory, calls: Callable[[Any], dict[str, Probe]], dtype: str, device: Device
) -> Iterator[str | None]:
    """For each method that the class has, what is wrong with it, if anything."""

    def put(where: Device, array: Array) -> Array:
        return move(np.array(array, dtype), where)

    try:
        with failing_as("the constructor"):
            with po.config(jit=False):
                plain = factory(Values._of([_BATCH] * 4, dtype, "cpu"))
                methods = calls(plain)
            tuned = factory(Values._of([_BATCH] * 4, dtype, device))
    except AssertionError as error:
        yield str(error)
        return
    for name, call in methods.items():
        try:
            with failing_as(name):
                try:
                    with po.config(jit=False):
                        expected = call(plain, partial(put, "cpu"))
                except NotImplementedError:
                    continue
                got = call(tuned, partial(put, device))
                require_close(_flat(got), _flat(expected), dtype, "it is not the plain path's")
            yield None
        except AssertionError as error:
            yield " ".join(str(error).split())[:400]


def _flat(result: Any) -> Array:
    if isinstance(result, tuple | dict):
        parts = result.values() if type(result) is dict else result
        return np.concatenate([[], *map(_flat, parts)])
    return on_host(result).astype(float).ravel()


def _method(name: str, *arrays: Array) -> Probe:
    return lambda obj, put: getattr(obj, name)(*map(put, arrays))


def _distribution_calls(dist: Any) -> dict[str, Probe]:
    x, p = dist.sample(_ROWS, rng=0), np.linspace(0.01, 0.99, _ROWS)[:, None]
    return {
        **{name: _method(name, x) for name in ("log_prob", "log_cdf", "value_and_grad")},
        "quantile": _method("quantile", p),
        "sample": lambda own, put: own.sample(_ROWS, rng=1),
        **{name: _method(name) for name in ("variance", "entropy")},
    }


def _bijector_calls(bijector: Any) -> dict[str, Probe]:
    x = np.random.default_rng(0).uniform(0.1, 0.9, (_ROWS, *_BATCH, *bijector._event))
    y = bijector.forward(x)
    return {
        "forward": _method("forward", x),
        "inverse": _method("inverse", y),
        "inverse_log_det_jacobian": _method("inverse_log_det_jacobian", y),
    }


def _operator_calls(op: Any) -> dict[str, Probe]:
    v = np.random.default_rng(0).normal(size=(_ROWS, *_BATCH, op.shape[-1]))
    calls = {"to_dense": _method("to_dense"), "matvec": _method("matvec", v)}
    if op.shape[-2] == op.shape[-1]:
        calls["solvevec"], calls["logdet"] = _method("solvevec", v), _method("logdet")
        calls["gradient"] = lambda own, put: po.MultivariateNormal(0, scale=own).value_and_grad(
            put(v)
        )
    return calls


def _model_calls(dist: Any) -> dict[str, Probe]:
    rng = np.random.default_rng(0)
    x, rows = rng.normal(size=(40, 3)), rng.integers(40, size=301)

    def indexed(own: Any, x: Array) -> Array:
        return own.log_prob(x[rows] @ x[:3]).sum()

    def recursive(own: Any, x: Array) -> Array:
        def step(belief: Array, logs: Array) -> tuple[Array, None]:
            return np.logaddexp.reduce(belief[:, None] + x[:3]) + logs, None

        return po.scan(step, x[0], own.log_prob(x))[0].max()

    def dense(own: Any, x: Array) -> Array:
        cov = x @ x.T + np.eye(40)
        return po.MultivariateNormal(0, cov).log_prob(x[:, 0]) + np.linalg.solve(cov, x).sum()

    def probe(model: Callable[..., Array]) -> Probe:
        return lambda own, put: po.value_and_grad(model, (0, 1))(own, put(x))

    return {model.__name__: probe(model) for model in (indexed, recursive, dense)}


def _timings(device: Device) -> Iterator[str]:
    """The best of a few warm calls, each until its result is complete."""
    rng, size = np.random.default_rng(0), _TIMED_SIZES[device]
    x, u = (move(a, device) for a in (rng.gamma(3, size=size), rng.normal(size=(size // 16, 16))))
    gamma, few = po.Gamma(3, 1).to(device), x[:8].copy()
    rows: dict[str, Callable[[], Array]] = {
        f"A copy of {size:,} values": x.copy,
        "Gamma.log_prob of them": lambda: gamma.log_prob(x),
        "Gamma.cdf of them": lambda: gamma.cdf(x),
        "Gamma.sample of as many": lambda: gamma.sample(size, rng=0),
        "A low-rank normal of as many": lambda: po.MultivariateNormal(
            0, linalg.LowRankUpdate(linalg.Diag(x[: len(u)]), u)
        ).log_prob(x[: len(u)]),
        "Gamma.log_prob of 8 values": lambda: gamma.log_prob(few),
    }

    def finished(row: Callable[[], Array]) -> float:
        return float(row().reshape(-1)[-1])

    for name, row in rows.items():
        best = min(timeit.repeat(partial(finished, row), number=1, repeat=5))
        yield f"{name:38}{1e3 * best:.3g} ms"
