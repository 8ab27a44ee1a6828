"""The share of the test suite's reference table that each library gets within tolerance."""

import warnings
from collections import Counter

import numpy as np
import numpyro.distributions
import torch

import probops as po
from benchmarks.timing import on_host
from tests.catalog.families import in_scipy
from tests.reference import exact
from tests.reference.table import COUNTS, read_groups

SCIPY = {"log_prob": "logpdf", "log_cdf": "logcdf", "log_sf": "logsf", "quantile": "ppf"}


def by_probops(bench, group):
    family = getattr(po, group.family)(
        **{k: bench.xp.asarray(v) for k, v in group.parameters.items()}
    )
    return getattr(family, group.method)(*map(bench.xp.asarray, group.arguments))


def by_scipy(bench, group):
    frozen = in_scipy(getattr(po, group.family)(**group.parameters))
    method = SCIPY.get(group.method, group.method)
    method = "logpmf" if group.family in COUNTS and method == "logpdf" else method
    return getattr(frozen, method)(*group.arguments)


def by_lookalike(library, convert):
    """torch.distributions and NumPyro share our names, but for the quantile."""

    def evaluate(bench, group):
        parameters = {k: convert(v, group.dtype) for k, v in group.parameters.items()}
        method = {"quantile": "icdf"}.get(group.method, group.method)
        name = group.family
        if name == "InverseGamma":
            parameters["rate"] = parameters.pop("scale")
        if name == "Pareto":
            parameters["alpha"] = parameters.pop("concentration")
        if name == "NegativeBinomial" and library is torch:
            mu, r = parameters.values()
            parameters = {"total_count": r, "logits": (mu / r).log()}
        elif name == "NegativeBinomial":
            name, parameters["mean"] = "NegativeBinomial2", parameters.pop("mu")
        family = getattr(library.distributions, name)(**parameters)
        return getattr(family, method)(*(convert(x, group.dtype) for x in group.arguments))

    return evaluate


LIBRARIES = {
    "probops": by_probops,
    "scipy.stats": by_scipy,
    "torch": by_lookalike(torch, lambda array, dtype: torch.as_tensor(array.astype(dtype))),
    "numpyro": by_lookalike(numpyro, lambda array, dtype: array.astype(dtype)),
}


def report(bench):
    print(f"{'library':14}{'rows offered':>14}{'passed':>8}{'share':>8}")
    for name, evaluate in LIBRARIES.items():
        tally = Counter()
        for group in read_groups():
            # The families of the table in ball arithmetic are left out; few peers have them.
            if group.dtype != bench.dtype or not hasattr(exact, group.family):
                continue
            try:
                with warnings.catch_warnings(action="ignore"):
                    values = on_host(evaluate(bench, group))
            except (NotImplementedError, AttributeError, ImportError):
                continue  # The library lacks this method.
            tally.update(offered=len(values), passed=int(np.sum(group.passes(values))))
        offered, passed = tally["offered"], tally["passed"]
        print(f"{name:14}{offered:14}{passed:8}{passed / offered:8.1%}")
