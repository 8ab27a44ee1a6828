"""Every class of the catalog, which a test holds complete, passes the suite that users get."""

import pytest

import probops as po
from probops.testing import check_bijector, check_distribution, check_operator, grid
from tests import support
from tests.catalog.bijectors import BIJECTORS
from tests.catalog.distributions import DISTRIBUTIONS
from tests.catalog.operators import OPERATORS
from tests.catalog.values import Values
from tests.support import few_on_the_stand_in, get


class Adapted(Values):
    """The catalog's kinds of parameters, made from the suite's."""

    def __init__(self, values):
        self.values, self.dtype = values, values.dtype

    def host(self, low, high, *event):
        return get(self.values(low, high, *event))


@pytest.fixture(autouse=True)
def _part_of_the_grid(monkeypatch):
    """Without --thorough: an empty batch, one that broadcasts, and float32."""

    def part(*arguments, whole=grid._grid):
        return [
            (layout, dtype)
            for layout, dtype in whole(*arguments)
            if dtype == "float32" or layout[:1] in [(), ((2, 1),)] or layout[-1] == (2, 0)
        ]

    if not support.THOROUGH:
        monkeypatch.setattr(grid, "_grid", part)


def run(check, factory):
    # The planner is the same for every target, and the grid would compile many kernels.
    with po.config(jit=False):
        check(lambda values: factory(Adapted(values)), device=support.DEVICE)


@pytest.mark.sampled(22)
@few_on_the_stand_in("name", DISTRIBUTIONS, keep=["Uniform", "MultivariateNormal"])
def test_distributions(name):
    run(check_distribution, DISTRIBUTIONS[name])


@few_on_the_stand_in("name", BIJECTORS, keep=["Scale", "ScaleMatvec"])
def test_bijectors(name):
    run(check_bijector, BIJECTORS[name])


@pytest.mark.sampled(22)
@pytest.mark.parametrize("name", OPERATORS)
def test_operators(name):
    run(check_operator, OPERATORS[name])
