"""The density, the cdf and the sampler of every scalar family, against scipy.stats."""

import numpy as np

import probops as po
from benchmarks.timing import Workload
from tests.catalog.families import FAMILIES, SCIPY
from tests.catalog.values import Values

# SciPy's cdf of this family is a Python loop over the elements.
SHORTER = {("BetaBinomial", "cdf"): 2**12}


def workloads(bench):
    for name, factory in FAMILIES.items():
        example = factory(Values())
        if name == type(example).__name__:
            yield from _of_family(bench, name, example)


def _of_family(bench, name, example):
    parameters = example.parameters
    placed = dict(zip(parameters, bench.own(*parameters.values()), strict=True))
    draws = example.sample(bench.size, rng=0).astype(bench.dtype)
    rng = np.random.default_rng(0)

    def ours():
        return type(example)(**placed, validate=False)

    def theirs():
        return SCIPY[name](**parameters)

    density = "logpmf" if isinstance(example, po.Discrete) else "logpdf"
    for own, other in (("log_prob", density), ("cdf", "cdf")):
        host = draws[: SHORTER.get((name, own))]
        (x,) = bench.own(host)
        yield Workload(
            f"{name}.{own}",
            lambda own=own, x=x: getattr(ours(), own)(x),
            {"scipy.stats": lambda other=other, host=host: getattr(theirs(), other)(host)},
            x,
        )
    yield Workload(
        f"{name}.sample",
        lambda: ours().sample(bench.size, rng),
        {"scipy.stats": lambda: theirs().rvs(bench.size, random_state=rng)},
        *bench.own(draws),
        is_random=True,
    )
