"""Every class of the catalog, which a test holds complete, passes the suite that users get."""

import pytest

import probops as po
from probops.testing import check_bijector, check_distribution, check_operator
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


def run(check, factory):
    # The planner is the same for every target, and the grid would compile many kernels.
    with po.config(jit=False):
        check(lambda values: factory(Adapted(values)), device=support.DEVICE)


@few_on_the_stand_in("name", DISTRIBUTIONS, keep=["Uniform", "MultivariateNormal"])
def test_distributions(name):
    run(check_distribution, DISTRIBUTIONS[name])


@few_on_the_stand_in("name", BIJECTORS, keep=["Scale", "ScaleMatvec"])
def test_bijectors(name):
    run(check_bijector, BIJECTORS[name])


@pytest.mark.parametrize("name", OPERATORS)
def test_operators(name):
    run(check_operator, OPERATORS[name])
