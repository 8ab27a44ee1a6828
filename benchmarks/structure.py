"""Long series and sparse fields, beside the specialists. All are in float64 on the host."""

import statistics
import tracemalloc

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

import probops as po
from benchmarks.timing import Workload
from probops import linalg

NOISE = 0.1


def normal(**matrix):
    return po.MultivariateNormal(0, **matrix, validate=False)


def noisy(process):
    return normal(cov=process + linalg.ScaledIdentity(process.shape[-1], NOISE, validate=False))


def irregular(n):
    return np.cumsum(np.random.default_rng(0).exponential(size=n))


def matern(n):
    times = irregular(n)
    return lambda: noisy(linalg.Matern(times, 1.5, 10, 2, validate=False))


def oscillator(n):
    times = irregular(n)
    return lambda: noisy(linalg.Oscillator(times, 0.3, 4, 2, validate=False))


def arma(n):
    return lambda: normal(cov=linalg.ARMA(n, [0.6, 0.2], [0.3], 1.5, validate=False))


def grid(n):
    side = round(n**0.5)
    line = sparse.diags_array([-1, 2.01, -1], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.csc_array(sparse.kronsum(line, line))


def field(n):
    precision = grid(n)
    return lambda: normal(precision=linalg.Sparse(precision, validate=False))


def with_gaps(x):
    return np.where(np.random.default_rng(1).random(len(x)) < 0.05, np.nan, x)


def workloads(bench):
    from celerite2 import GaussianProcess, terms
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    n, times = 100_000, irregular(100_000)
    for name, model, term in (
        ("Matern 3/2", matern(n), lambda: terms.Matern32Term(sigma=2**0.5, rho=10, eps=1e-5)),
        ("Oscillator", oscillator(n), lambda: terms.SHOTerm(sigma=2**0.5, w0=0.3, Q=4)),
    ):
        x = model().sample(rng=0)

        def celerite(term=term, x=x):
            process = GaussianProcess(term())
            process.compute(times, diag=np.full(n, NOISE), check_sorted=False)
            return process.log_likelihood(x)

        yield Workload(
            f"{name}, 100,000", lambda m=model, x=x: m().log_prob(x), {"celerite2": celerite}, x
        )

    series = arma(20_000)
    y = with_gaps(series().sample(rng=0))
    peer = SARIMAX(y, order=(2, 0, 1))
    yield Workload(
        "ARMA(2, 1), 20,000 with gaps",
        lambda: series().log_prob(y, missing="marginalize"),
        {"statsmodels": lambda: peer.loglike([0.6, 0.2, 0.3, 1.5])},
        y,
    )

    precision, lattice = grid(40_000), field(40_000)
    z = lattice().sample(rng=0)

    def superlu():
        options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0}
        pivots = splu(precision, **options, options={"SymmetricMode": True}).U.diagonal()
        return (np.log(pivots / (2 * np.pi)).sum() - z @ (precision @ z)) / 2

    yield Workload(
        "sparse precision, 200 by 200", lambda: lattice().log_prob(z), {"splu": superlu}, z
    )


def report(bench):
    """The other methods in units of `log_prob`, and how that grows with the length."""

    def median(call):
        call()
        return statistics.median(bench.seconds(call) for _ in range(5))

    print(f"{'':12}{'n':>12}{'log_prob, ms':>14}{'gradient':>10}{'variances':>11}{'peak, MB':>10}")
    sizes = 10**5, 10**6, 10**7
    for make, lengths in (
        (matern, sizes),
        (oscillator, sizes[:1]),
        (arma, [20_000]),
        (field, [40_000]),
    ):
        for n in lengths:
            model = make(n)
            x = model().sample(rng=0)
            gaps = with_gaps(x)
            own = gaps if make is arma else x
            calls = (
                lambda m=model, x=own: m().log_prob(x, missing="marginalize"),
                lambda m=model, x=own: m().value_and_grad(x, missing="marginalize"),
                lambda m=model, x=gaps, f=make: m().variance() if f is field else m().impute(x),
            )
            density, *others = map(median, calls)
            tracemalloc.start()
            for call in calls:
                call()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            ratios = f"{others[0] / density:10.1f}{others[1] / density:11.1f}"
            print(
                f"{make.__name__:12}{n:12,}{1e3 * density:14.4g}{ratios}{peak / 1e6:10.0f}",
                flush=True,
            )
