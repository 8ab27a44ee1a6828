"""One example of each public class, as a function of the batch shapes of its parameters.

A factory takes ``values(low, high, *event)``, which returns a new parameter. Listing a class here
gives it every battery.
"""

from tests.catalog.bijectors import BIJECTORS
from tests.catalog.distributions import DISTRIBUTIONS
from tests.catalog.operators import OPERATORS, squared_exponential  # noqa: F401 (in stored pickles)

OBJECTS = {
    f"{kind}: {name}": factory
    for kind, group in {
        "distribution": DISTRIBUTIONS,
        "bijector": BIJECTORS,
        "operator": OPERATORS,
    }.items()
    for name, factory in group.items()
}
