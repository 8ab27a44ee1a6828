"""The workloads of the scalar families."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module

import jax
import numpy as np
import numpyro.distributions
import scipy.stats
import torch

import probops as po
from benchmarks.timing import Workload

RNG = np.random.default_rng(0)


@dataclass
class Family:
    """ours, torch and numpyro share a family's name and the order of its parameters."""

    name: str
    parameters: Callable
    scipy: Callable
    draw: Callable
    """From a NumPy or CuPy generator."""
    cdf: Callable | None = None
    quantile: Callable | None = None
    """From ``scipy.special`` or ``cupyx.scipy.special``, where there is a direct way."""

    def ours(self, *parameters, validate=False):
        return getattr(po, self.name)(*parameters, validate=validate)

    def torch(self, *parameters):
        return getattr(torch.distributions, self.name)(*parameters)

    def numpyro(self, *parameters):
        # Unless it validates, its Uniform ignores the support and never reads the data.
        checks = self.name == "Uniform"
        return getattr(numpyro.distributions, self.name)(*parameters, validate_args=checks)


def between(*ranges):
    return lambda shape: [RNG.uniform(low, high, shape) for low, high in ranges]


SHAPES, PLACES, SCALES = (0.5, 30), (-2, 2), (0.5, 2)
FAMILIES = [
    Family(
        "Normal",
        between(PLACES, SCALES),
        scipy.stats.norm,
        lambda rng, loc, scale: loc + scale * rng.standard_normal(loc.shape, loc.dtype),
        lambda sp, x, loc, scale: sp.ndtr((x - loc) / scale),
        lambda sp, p, loc, scale: loc + scale * sp.ndtri(p),
    ),
    Family(
        "Gamma",
        between(SHAPES, SCALES),
        lambda a, rate: scipy.stats.gamma(a, scale=1 / rate),
        lambda rng, a, rate: rng.standard_gamma(a, dtype=a.dtype) / rate,
        lambda sp, x, a, rate: sp.gammainc(a, x * rate),
        lambda sp, p, a, rate: sp.gammaincinv(a, p) / rate,
    ),
    Family(
        "StudentT",
        between(SHAPES, PLACES, SCALES),
        scipy.stats.t,
        lambda rng, df, loc, scale: loc + scale * rng.standard_t(df),
        lambda sp, x, df, loc, scale: sp.stdtr(df, (x - loc) / scale),
        lambda sp, p, df, loc, scale: loc + scale * sp.stdtrit(df, p),
    ),
    Family(
        "Uniform",
        between((-2, -1), (1, 2)),
        lambda low, high: scipy.stats.uniform(low, high - low),
        None,
    ),
    Family(
        "Binomial",
        lambda shape: [np.floor(RNG.uniform(1, 1001, shape)), RNG.uniform(0.05, 0.95, shape)],
        scipy.stats.binom,
        lambda rng, n, p: rng.binomial(n.astype("int64"), p),
        lambda sp, k, n, p: sp.betainc(n - k, k + 1, 1 - p),
    ),
]
WITH_TAILS = [family for family in FAMILIES if family.cdf]


def draws(family, parameters, size):
    return family.ours(*parameters).sample(() if np.ndim(parameters[0]) else size, RNG)


def method_workload(bench, name, family, method, parameters, x):
    """`method` is ours, SciPy's and the other two's name for it."""
    ours, theirs, shared = method
    own_x, *own = bench.own(x, *parameters)
    peers = {}
    if bench.device == "cpu":
        peers["scipy.stats"] = lambda: getattr(family.scipy(*own), theirs)(own_x)
    if direct := getattr(family, ours, None):
        special = import_module("cupyx.scipy.special" if bench.device == "gpu" else "scipy.special")
        peers["special"] = lambda: direct(special, own_x, *own)
    arrays = x, *parameters
    peers |= bench.torch_peers(lambda x, *p: getattr(family.torch(*p), shared)(x), arrays)
    peers |= bench.numpyro_peer(lambda x, *p: getattr(family.numpyro(*p), shared)(x), arrays)
    build = partial(family.ours, *own, validate=bench.validate)
    return Workload(name, lambda: getattr(build(), ours)(own_x), peers, moved(bench, *arrays))


def moved(bench, *arrays):
    """An array whose copy moves as many bytes as reading these and writing one result."""
    return bench.xp.ones((sum(np.size(a) for a in arrays) + bench.size) // 2, bench.dtype)


def log_prob_of(family):
    return "log_prob", "logpmf" if family.name == "Binomial" else "logpdf", "log_prob"


def density(bench):
    for family in FAMILIES:
        for kind, shape in (("scalar", ()), ("per element", bench.size)):
            parameters = family.parameters(shape)
            x = draws(family, parameters, bench.size)
            name = f"{family.name}, {kind}"
            yield method_workload(bench, name, family, log_prob_of(family), parameters, x)


def layouts(bench):
    """Densities of a table, whose parameters vary along one axis."""
    for family in FAMILIES[:2]:
        for columns in (3, 2048):
            shape = bench.size // columns, columns
            for kind, own in (("column", (columns,)), ("row", (shape[0], 1))):
                parameters = family.parameters(own)
                x = family.ours(*(np.broadcast_to(p, shape) for p in parameters)).sample(rng=RNG)
                name = f"{family.name}, {columns} wide, by {kind}"
                yield method_workload(bench, name, family, log_prob_of(family), parameters, x)


def tails(bench):
    for family in WITH_TAILS:
        parameters = family.parameters(bench.size)
        points = draws(family, parameters, bench.size), RNG.uniform(1e-6, 1 - 1e-6, bench.size)
        for method, x in zip(
            (("cdf", "cdf", "cdf"), ("quantile", "ppf", "icdf")), points, strict=True
        ):
            yield method_workload(
                bench, f"{family.name}.{method[0]}", family, method, parameters, x
            )


def sample(bench):
    def workload(family):
        parameters = family.parameters(bench.size)
        own, key = bench.own(*parameters), jax.random.key(0)

        def by_numpyro(*p):
            p = (p[0].astype(int), p[1]) if family.name == "Binomial" else p
            return family.numpyro(*p).sample(key)

        peers = {"generator": partial(family.draw, bench.xp.random.default_rng(0), *own)}
        peers |= bench.torch_peers(lambda *p: family.torch(*p).sample(), parameters)
        peers |= bench.numpyro_peer(by_numpyro, parameters)
        data = moved(bench, *parameters)
        return Workload(family.name, lambda: family.ours(*own).sample(rng=RNG), peers, data, True)

    return map(workload, WITH_TAILS)


def call(bench):
    def workload(family):
        parameters = family.parameters(())
        x = draws(family, parameters, 8)
        own_x, *own = bench.own(x, *parameters)
        tensor, *tensors = bench.torch(x, *parameters)
        peers = {"torch": partial(family.torch(*tensors).log_prob, tensor)}
        peers |= bench.numpyro_peer(family.numpyro(*bench.jax(*parameters)).log_prob, [x])
        if bench.device == "cpu":
            peers["scipy.stats"] = partial(
                getattr(family.scipy(*own), log_prob_of(family)[1]), own_x
            )
        return Workload(family.name, partial(family.ours(*own).log_prob, own_x), peers, own_x)

    return map(workload, FAMILIES)
