"""Nothing that holds an array waits for the garbage collector."""

import contextlib
import gc
import weakref

import numpy as np
import pytest

import probops as po
from probops import bijectors
from tests.catalog import BIJECTORS, DISTRIBUTIONS
from tests.catalog.values import N, Values

pytestmark = pytest.mark.cpu_only

MORE = {
    "Independent, of no axes": lambda v: po.Truncated(po.Independent(po.Normal(v(0, 1), 1), 0), 0),
    "Transformed mixture": lambda v: po.TransformedDistribution(
        DISTRIBUTIONS["Mixture"](v), bijectors.Exp()
    ),
}
ELEMENTWISE = "log_prob prob cdf sf log_cdf log_sf quantile isf log_likelihood value_and_grad"
STATISTICS = "mean variance stddev mode entropy covariance"


def use_distribution(dist):
    """Yields the inputs and the results of its methods."""
    yield (x := dist.sample(3, rng=0) + 0.0)
    calls = [(name, (x,), {}) for name in [*ELEMENTWISE.split(), "responsibilities", "impute"]]
    calls += [(name, (), {}) for name in STATISTICS.split()]
    calls += [("marginal", ([0],), {}), ("condition", ([0], [1.0]), {})]
    calls += [("__getitem__", (None,), {}), ("to", (), {"dtype": "float32"})]
    if not dist.event_shape:
        calls += [("value_and_grad", (po.CensoredData(x, x + 1),), {})]
        calls += [("value_and_grad", (x,), {"of": "cdf"})]
    if hasattr(dist, "impute"):
        yield (gaps := np.where(np.eye(3, N) > 0, np.nan, x))
        calls += [
            (name, (gaps,), {"missing": "marginalize"}) for name in ("log_prob", "value_and_grad")
        ]
    for name, arguments, options in calls:
        if hasattr(dist, name):
            with contextlib.suppress(NotImplementedError):
                yield getattr(dist, name)(*arguments, **options)
    with contextlib.suppress(NotImplementedError):
        yield po.kl_divergence(dist, dist)
    yield dist.support.contains(x)


def use_bijector(bijector):
    yield (x := np.full((3, N), 0.5))
    for direction in ("forward", "inverse"):
        yield getattr(bijector, direction)(x)
        yield getattr(bijector, f"{direction}_log_det_jacobian")(x)


def holds_array(value):
    """Directly, or in a container that the collector does not track."""
    return any(
        isinstance(held, np.ndarray) or (not gc.is_tracked(held) and holds_array(held))
        for held in gc.get_referents(value)
    )


def references(*values):
    for value in values:
        if isinstance(value, tuple | dict):
            yield from references(*(value.values() if isinstance(value, dict) else value))
        elif isinstance(value, np.ndarray | po.Distribution | bijectors.Bijector):
            yield weakref.ref(value)


@pytest.mark.sampled(35)
@pytest.mark.parametrize(
    ("make", "use"),
    [pytest.param(m, use_distribution, id=name) for name, m in (DISTRIBUTIONS | MORE).items()]
    + [pytest.param(m, use_bijector, id=name) for name, m in BIJECTORS.items()],
)
def test_objects_inputs_and_results_are_freed_at_once(make, use):
    gc.collect(0)
    gc.disable()
    try:
        with po.config(jit=False):
            obj = make(Values())
            watched = list(references(obj, *use(obj)))
        del obj
        assert not [alive for reference in watched if (alive := reference()) is not None]

        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect(0)
        assert not [each for each in gc.garbage if holds_array(each)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
