"""Draws from a model's posterior, by nutpie's no-U-turn sampler."""

from __future__ import annotations

import math
import operator
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from probops.arrays.devices import Array, move, quiet
from probops.compilation.functions import value_and_grad
from probops.distributions.keys import Seed
from probops.fitting.checks import ConvergenceWarning
from probops.fitting.model import Model
from probops.fitting.models.problem import Problem
from probops.fitting.progress import is_watched
from probops.runtime.optional import require
from probops.runtime.settings import settings

Density = Callable[[Array], tuple[float, Array]]

# In seconds. Threads would spend longer than this handing Python's lock to each other.
_QUICK = 2e-5
_MOST_RHAT = 1.1


def mcmc(
    model: Model,
    x: Any = None,
    *,
    draws: int = 1000,
    tune: int = 1000,
    chains: int = 4,
    rng: Seed = None,
    **options: Any,
) -> Any:
    """Sample a model's parameters with nutpie's NUTS, which the extra ``mcmc`` installs.

    The density is the function as it is written, so a parameter with no prior term has a flat one
    on its domain. Divergent transitions give a `ConvergenceWarning`, as do chains that disagree.

    Parameters
    ----------
    model
        Each chain starts at a random point near its starts.
    x
        The data, or `CensoredData`, if the function returns a distribution.
    draws, tune
        For each chain: the draws that are kept, and those before them, which tune the sampler.
    chains
        They run in parallel, on up to ``po.config().threads`` threads, unless the density is so
        quick that threads would slow it. That never changes the draws.
    rng
        Whatever `numpy.random.default_rng` takes.
    options
        For ``nutpie.sample``, such as ``target_accept=0.95`` or ``progress_bar=False``.

    Returns
    -------
    ArviZ's data of the draws, whose ``posterior`` has each parameter in its own shape and domain.

    Examples
    --------
    >>> chance = po.Parameter(0.5, po.domains.unit_interval)
    >>> model = po.Model(lambda p: po.Binomial(8, p), {"p": chance})
    >>> round(float(po.mcmc(model, 6, rng=0).posterior["p"].mean()), 1)
    0.7
    """
    if not isinstance(model, Model):
        raise TypeError(f"mcmc: model must be a po.Model, not {model!r}")
    sizes = {"draws": draws, "tune": tune, "chains": chains}
    for name, size in sizes.items():
        if not hasattr(size, "__index__") or operator.index(size) < 1:
            raise ValueError(f"mcmc: {name} must be a whole number from 1, not {size!r}")
    if taken := {"chain", "draw"} & model.parameters.keys():
        raise ValueError(f"mcmc: ArviZ keeps the name {taken.pop()!r} for an axis; rename it")
    if "seed" in options:
        raise TypeError("mcmc: pass the seed as rng=")
    if unknown := options.keys() & {"fixed", "covariates", "offsets", "weights", "missing", "reml"}:
        raise TypeError(f"mcmc takes no {unknown.pop()}; write that into the model's function")
    seed = int(np.random.default_rng(rng).integers(2**63))
    density, start = _density(model, x), model.unconstrain()

    nutpie, pyfunc = (require(m, "mcmc", "mcmc") for m in ("nutpie", "nutpie.compiled_pyfunc"))
    blocks = model._vector.blocks
    compiled = pyfunc.from_pyfunc(
        model.size,
        lambda: density,
        lambda *_: partial(_expanded, model),
        [np.dtype(float)] * len(blocks),
        [block.shape for block in blocks.values()],
        list(blocks),
        make_initial_point_fn=partial(_jittered, density, start),
    )
    is_quick = min(timeit.repeat(partial(density, start), number=1, repeat=5)) < _QUICK
    usual = {
        "cores": 1 if is_quick else min(chains, settings.threads),
        "progress_bar": is_watched(),
    }
    result = nutpie.sample(
        compiled, **sizes, seed=seed, **({"save_warmup": False} | usual | options)
    )
    if count := int(result.sample_stats["diverging"].sum()):
        warnings.warn(
            f"mcmc: {count} of the draws diverged, so the sample may miss part of the posterior. "
            "Pass target_accept=0.95, or write hierarchical effects as scale * standard_normal.",
            ConvergenceWarning,
            stacklevel=2,
        )
    rhat, worst = max((_rhat(result.posterior[key].values), key) for key in blocks)
    if rhat > _MOST_RHAT:
        warnings.warn(
            f"mcmc: the chains disagree about {worst} (R-hat {rhat:.2f}). Take more draws, "
            "or see whether the posterior is improper or has several modes.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return result


@quiet
def _rhat(draws: Array) -> float:
    """The largest of Gelman and Rubin's ratios for the halves of chains, or 0 if they are short."""
    if (length := draws.shape[1] // 2) < 50:
        return 0
    halves = draws[:, : 2 * length].reshape(2 * len(draws), length, -1)
    ratios = halves.mean(axis=1).var(axis=0, ddof=1) / halves.var(axis=1, ddof=1).mean(axis=0)
    return float(np.sqrt(1 + np.nan_to_num(ratios).max(initial=0)))


@quiet
def _density(model: Model, x: Any) -> Density:
    """With the data as a constant, once it and the start have passed a fit's checks."""
    problem = Problem("mcmc", model, x)
    if problem.is_lazy:
        raise TypeError("mcmc needs its data in memory; call .compute() on the Dask array")
    compiled = value_and_grad(partial(model._log_density, x=x))
    level, gradient = compiled(model.unconstrain())
    if not (math.isfinite(level) and np.isfinite(move(gradient, "cpu")).all()):
        raise ValueError(
            f"mcmc: the gradient is not finite at the start, {model._describe_start()}"
        )

    def density(u: Array) -> tuple[float, Array]:
        try:
            level, gradient = compiled(u)
        except ValueError:  # A matrix that is not definite.
            return -math.inf, np.zeros(len(u))
        return float(level), gradient if type(gradient) is np.ndarray else gradient.get()

    return density


@quiet
def _expanded(model: Model, u: Array) -> dict[str, Array]:
    return {name: np.array(value, order="C") for name, value in model._vector.values(u).items()}


def _jittered(density: Density, start: Array, seed: int) -> Array:
    """Within 1 of each coordinate, or nearer if the density falls too far there."""
    step, lowest = np.random.default_rng(seed).uniform(-1, 1, len(start)), density(start)[0]
    lowest -= 100 + 10 * len(start) + abs(lowest)
    points = (start + step * 0.5**k for k in range(200))
    return next((u for u in points if density(u)[0] > lowest), start)
