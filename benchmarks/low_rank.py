"""The log density of normals whose covariance is a diagonal plus a low-rank matrix."""

import numpy as np
import numpyro.distributions
import torch

import probops as po
from benchmarks.timing import Workload
from probops import linalg

# The batch, the number of rows, n and k.
SIZES = {
    "many rows": ((), (1000,), 5000, 20),
    "one long row": ((), (), 100_000, 32),
    "many small": ((4096,), (), 32, 4),
}


def model(loc, u, diag):
    cov = linalg.LowRankUpdate(linalg.Diag(diag, validate=False), u, validate=False)
    return po.MultivariateNormal(loc, cov, validate=False)


def parameters(batch, n, k):
    rng = np.random.default_rng(0)
    return (
        rng.normal(size=(*batch, n)),
        rng.normal(size=(*batch, n, k)),
        rng.uniform(0.5, 2, (*batch, n)),
    )


def workloads(bench):
    def workload(name):
        batch, rows, n, k = SIZES[name]
        given = parameters(batch, n, k)
        arrays = model(*given).sample(rows, rng=1), *given
        x, *own = bench.own(*arrays)

        def by(library):
            return lambda x, *p: library.distributions.LowRankMultivariateNormal(*p).log_prob(x)

        peers = bench.torch_peers(by(torch), arrays) | bench.numpyro_peer(by(numpyro), arrays)
        data = bench.xp.ones(sum(array.size for array in arrays) // 2, bench.dtype)
        return Workload(name, lambda: model(*own).log_prob(x), peers, data)

    return map(workload, SIZES)
