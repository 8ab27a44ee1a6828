"""The density, the cdf and the sampler of every scalar family, against scipy.stats."""

import numpy as np

import probops as po
from benchmarks.timing import Workload
from tests.catalog.families import FAMILIES, in_scipy
from tests.catalog.values import Values

# In SciPy these are Python loops over the elements.
SHORTER = {(name, "cdf"): 2**12 for name in ("BetaBinomial", "Hypergeometric", "Zipf")}


def workloads(bench):
    for name, factory in FAMILIES.items():
        example = factory(Values())
        if name == type(example).__name__ != "Kumaraswamy":  # SciPy lacks it.
            yield from _of_family(bench, name, example)


def _of_family(bench, name, example):
    parameters = example.parameters
    placed = dict(zip(parameters, bench.own(*parameters.values()), strict=True))
    draws = example.sample(bench.size, rng=0).astype(bench.dtype)
    rng = np.random.default_rng(0)

    def ours():
        return type(example)(**placed, validate=False)

    frozen = in_scipy(example)

    density = "logpmf" if isinstance(example, po.Discrete) else "logpdf"
    for own, other in (("log_prob", density), ("cdf", "cdf")):
        host = draws[: SHORTER.get((name, own))]
        (x,) = bench.own(host)
        yield Workload(
            f"{name}.{own}",
            lambda own=own, x=x: getattr(ours(), own)(x),
            {"scipy.stats": lambda other=other, host=host: getattr(frozen, other)(host)},
            x,
        )
    yield Workload(
        f"{name}.sample",
        lambda: ours().sample(bench.size, rng),
        {"scipy.stats": lambda: frozen.rvs(bench.size, random_state=rng)},
        *bench.own(draws),
        is_random=True,
    )
