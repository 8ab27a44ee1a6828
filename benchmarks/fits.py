"""One large fit and many small ones, beside SciPy's."""

import statistics
import time

import numpy as np
from scipy import stats

import probops as po


def timed(call, repeats):
    """The result, the seconds of the first call, and the median of the calls after it."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return result, seconds[0], statistics.median(seconds[1:] or seconds)


def compare(name, ours, theirs, level):
    result, first, warm = timed(ours, 5)
    estimates, _, peer = timed(theirs, 0)
    gain = np.min(result.log_likelihood - level(estimates))
    print(f"{name:30}{first:10.3f}{warm:10.3f}{peer:10.2f}{peer / warm:8.1f}{gain:14.2g}")


def report(bench):
    rng = np.random.default_rng(0)
    print(f"{'seconds':30}{'first':>10}{'warm':>10}{'scipy':>10}{'ratio':>8}{'least gain':>14}")
    x = 1 + 2 * rng.standard_t(5, 10**6)
    compare(
        "StudentT, 10^6 points",
        lambda: po.StudentT.fit(x),
        lambda: stats.t.fit(x),
        lambda estimates: stats.t.logpdf(x, *estimates).sum(),
    )
    rows = rng.gamma(rng.uniform(0.5, 30, (10_000, 1)), size=(10_000, 200))
    compare(
        "10,000 Gammas of 200 points",
        lambda: po.Gamma.fit(rows, axis=1),
        lambda: [stats.gamma.fit(row, floc=0) for row in rows],
        lambda estimates: stats.gamma.logpdf(rows, *np.transpose(estimates)[..., None]).sum(axis=1),
    )
