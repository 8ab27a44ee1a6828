"""How time and memory grow with n, for a diagonal plus a matrix of rank 8."""

import tracemalloc

import numpy as np

from benchmarks.low_rank import model, parameters

RANK = 8


def operations(bench, n):
    loc, u, diag = bench.own(*parameters((), n, RANK))
    x, half = model(loc, u, diag).sample(rng=0), np.arange(0, n, 2)
    with_zero = diag.copy()
    with_zero[0] = 0  # Rules out Woodbury's identity.
    return u.nbytes, {
        "log_prob": lambda: model(loc, u, diag).log_prob(x),
        "log_prob, singular base": lambda: model(loc, u, with_zero).log_prob(x),
        "sample": lambda: model(loc, u, diag).sample(rng=0),
        "condition on half": lambda: model(loc, u, diag).condition(half, x[::2]),
    }


def host_peak(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def report(bench):
    (_, small), (factor_bytes, large) = operations(bench, 10**5), operations(bench, 10**6)
    print(
        f"{'operation':26}{'10^5, ms':>10}{'10^6, ms':>10}{'growth':>8}{'host peak / factor':>20}"
    )
    for name in small:
        short, long = (
            min(bench.seconds(calls[name]) for _ in range(7)) for calls in (small, large)
        )
        share = host_peak(large[name]) / factor_bytes
        print(f"{name:26}{1e3 * short:10.1f}{1e3 * long:10.1f}{long / short:8.1f}{share:20.1f}")
