"""The table of reference gradients; ``python -m tests.reference.gradients`` writes it.

Each is a central difference at 80 digits. With ``g`` the derivative of ``f`` by an input of size
``u``, the tolerance is ``1e-10 |g| + 1e-13 (|f| + s) / u + 16 eps sum(|input * dg/dinput|)``, where
``s`` is the largest ``|input * df/dinput|``, and at least 1 for a log density.
"""

import gzip
import itertools
import json
import math
from functools import partial
from pathlib import Path

import mpmath as mp
import numpy as np

from tests.reference import exact
from tests.reference.generate import FAMILIES, REGIMES, Draw, evaluate, is_usable
from tests.reference.table import COUNTS

PATH = Path(__file__).with_name("gradients.json.gz")
METHODS = "log_prob", "log_cdf", "log_sf", "sf", "quantile"
ROWS, ROUND_ROWS = 4, 24  # For each regime, and at round values.
# Round values are where a series ends early, two terms tie, or a formula changes its branch.
ROUND = {
    "loc": [0, 1],
    "scale": [1],
    "rate": [1, 12],
    "log_rate": [0, 2],
    "low": [-1, 0],
    "high": [2],
    "probs": [0.25, 0.5],
    "logits": [0, 1, -1],
    "total_count": [1, 4, 39],
    "mu": [1, 20],
    "df": [1, 2, 40],
    "x": [0, 0.5, 1, 2, 11, 12, 19, 20, 40],
}
SHAPES = [0.25, 1, 2, 12, 20]


def with_key(make, old, new, change):
    def draw(random):
        parameters, x = make(random)
        return {
            new if k == old else k: change(v) if k == old else v for k, v in parameters.items()
        }, x

    return draw


def forms():
    yield from FAMILIES
    for family, make in FAMILIES:
        if family in (exact.Bernoulli, exact.Geometric):
            yield family, with_key(make, "logits", "probs", lambda x: 1 / (1 + math.exp(-x)))
        if family is exact.Poisson:
            yield family, with_key(make, "rate", "log_rate", math.log)


def unit(inputs, name):
    return abs(inputs[name]) or inputs.get("scale", 1)


def slope(function, inputs, name, digits=70):
    step = unit(inputs, name) * mp.mpf(2) ** -digits
    ahead, behind = (function({**inputs, name: inputs[name] + side * step}) for side in (1, -1))
    return (ahead - behind) / (2 * step)


def make_row(family, method, parameters, x):
    inputs = {name: mp.mpf(value) for name, value in {**parameters, "x": x}.items()}
    names = [k for k in inputs if not (family.__name__ in COUNTS and k in ("x", "total_count"))]

    def at(method):
        return lambda inputs: evaluate(family, method, **inputs)

    value, derivative = (
        at("cdf" if method == "quantile" else method)(inputs),
        partial(slope, at(method)),
    )
    if not 1e-290 < abs(value) < 1e290 and method != "log_prob":
        return None
    if method == "quantile":
        if value > 1 - 1e-6:
            return None
        x = float(value)
        for _ in range(4):
            inputs["x"] += (x - at("cdf")(inputs)) / mp.exp(at("log_prob")(inputs))
        value = inputs["x"]

        def derivative(inputs, name):
            rise = 1 if name == "x" else -slope(at("cdf"), inputs, name)
            return rise / mp.exp(at("log_prob")(inputs))

    gradient = {name: derivative(inputs, name) for name in names}
    sizes = {
        name: x if name == "x" and method == "quantile" else unit(inputs, name) for name in names
    }
    size = abs(value) + max(method == "log_prob", *(abs(g) * sizes[k] for k, g in gradient.items()))
    expected = {}
    for name, g in gradient.items():
        own = partial(derivative, name=name)
        spread = sum(abs(inputs[other] * slope(own, inputs, other, 60)) for other in names)
        tolerance = 1e-10 * abs(g) + 1e-13 * size / sizes[name] + 16 * 2.0**-52 * spread
        if abs(g) > 1e290 or not mp.isfinite(spread) or mp.im(g):  # A step left the support.
            return None
        expected[name] = [float(g), float(f"{float(tolerance) + 1e-305:.2e}")]
    return {**parameters, "x": x}, expected


def points(family, make, seed):
    limits = np.finfo(float)
    for regime in REGIMES:
        draw = Draw(f"{seed} {regime}")
        draw.regime = regime
        drawn = ((parameters, float(x)) for parameters, x in iter(partial(make, draw), 0))
        usable = (
            p
            for p in drawn
            if is_usable(family, *p, limits)
            and p[0].get("total_count", 0) < (400 if family is exact.BetaBinomial else 1e15)
        )
        yield from (
            itertools.islice(usable, ROWS)
            if family is not exact.BetaBinomial or regime == "ordinary"
            else ()
        )
    names = list(make(draw)[0])
    grid = list(itertools.product(*(ROUND.get(name, SHAPES) for name in [*names, "x"])))
    is_count = family.__name__ in COUNTS
    found = []
    for *values, x in grid:
        parameters = dict(zip(names, values, strict=True))
        is_central = x == parameters.get("loc") and family is not exact.LogNormal
        is_inside = parameters.get("low", -1) < x < parameters.get("high", 99)
        if ((is_central and is_inside) or is_usable(family, parameters, x, limits)) and not (
            is_count and (x % 1 or (family is exact.Bernoulli and x))
        ):
            found.append((parameters, x))
    # Those where the point ties with a parameter come first.
    draw.shuffle(found)
    found.sort(key=lambda p: not {p[1], p[1] + 1} & set(p[0].values()))
    yield from found[: ROUND_ROWS * 2 // 3]
    yield from found[ROUND_ROWS * 2 // 3 :][-ROUND_ROWS // 3 :]


def groups():
    for position, (family, make) in enumerate(forms()):
        for method in METHODS[: -1 if family.__name__ in COUNTS else None]:
            rows = (
                make_row(family, method, parameters, x)
                for parameters, x in points(family, make, f"{position} {method}")
                if not (family is exact.Laplace and x == parameters["loc"] and method == "log_prob")
            )
            yield family.__name__, method, list(filter(None, rows))


if __name__ == "__main__":
    with mp.workdps(exact.DIGITS):
        PATH.write_bytes(gzip.compress(json.dumps(list(groups())).encode(), mtime=0))
