"""Normals whose covariance is a diagonal plus a low-rank matrix."""

import jax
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


def arrays_of(name):
    batch, rows, n, k = SIZES[name]
    given = parameters(batch, n, k)
    return model(*given).sample(rows, rng=1), *given


def moved(bench, *arrays):
    return bench.xp.ones(sum(array.size for array in arrays) // 2, bench.dtype)


def log_prob(library):
    return lambda x, *p: library.distributions.LowRankMultivariateNormal(*p).log_prob(x)


def workloads(bench):
    def workload(name):
        x, *own = bench.own(*(arrays := arrays_of(name)))
        peers = bench.torch_peers(log_prob(torch), arrays)
        peers |= bench.numpyro_peer(log_prob(numpyro), arrays)
        return Workload(name, lambda: model(*own).log_prob(x), peers, moved(bench, *arrays))

    return map(workload, SIZES)


def gradient(bench, name, has_gaps=False):
    arrays = arrays_of(name)
    if has_gaps:
        is_gap = np.random.default_rng(2).random(arrays[0].shape) < 0.1
        arrays = np.where(is_gap, np.nan, arrays[0]), *arrays[1:]
    x, *own = bench.own(*arrays)

    def total(library, xp):
        def with_gaps(x, loc, u, diag):
            """The peers take no gaps, so each becomes an independent entry whose density is 1."""
            seen = ~xp.isnan(x)
            u, diag = u * seen[..., None], xp.where(seen, diag, 1 / (2 * np.pi))
            return log_prob(library)(xp.where(seen, x, loc), loc, u, diag)

        return lambda *given: (with_gaps if has_gaps else log_prob(library))(*given).sum()

    def by_torch(x, *tensors):
        tensors = [t.detach().requires_grad_() for t in tensors]
        return torch.autograd.grad(total(torch, torch)(x, *tensors), tensors)[1]

    by_jax = jax.jit(jax.value_and_grad(total(numpyro, jax.numpy), (1, 2, 3)))
    placed, missing = bench.jax(*arrays), "marginalize" if has_gaps else "propagate"
    peers = {"numpyro": lambda: jax.block_until_ready(by_jax(*placed))[1][1]}
    return Workload(
        f"gradient{' with gaps' * has_gaps}, {name}",
        lambda: model(*own).value_and_grad(x, missing=missing)[1]["cov.u"],
        peers | bench.torch_peers(by_torch, arrays),
        moved(bench, *arrays, *arrays[1:]),
    )


def draws(bench, name):
    x, *given = arrays_of(name)
    own, rows, key = bench.own(*given), SIZES[name][1], jax.random.key(0)
    peers = bench.torch_peers(
        lambda *p: torch.distributions.LowRankMultivariateNormal(*p).sample(rows), given
    )
    peers |= bench.numpyro_peer(
        lambda *p: numpyro.distributions.LowRankMultivariateNormal(*p).sample(key, rows), given
    )
    data = moved(bench, x, *given)
    # The spread within a single draw is itself random.
    compared = (lambda r: r / r.std()) if x.ndim == 1 else (lambda r: r)
    return Workload(
        f"draws, {name}", lambda: model(*own).sample(rows, 0), peers, data, True, compared
    )


def methods(bench):
    yield from (gradient(bench, name, has_gaps) for has_gaps in (False, True) for name in SIZES)
    yield from (draws(bench, name) for name in SIZES)
