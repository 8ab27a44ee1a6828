"""The batch-shape test suite, for the library's own classes and for yours.

Each check takes a factory, which builds one object from the `Values` that it is called with, and
raises `AssertionError` naming the first case that fails.
"""

from probops.runtime.publishing import publish
from probops.testing.bijectors import check_bijector
from probops.testing.distributions import check_distribution
from probops.testing.operators import check_operator
from probops.testing.values import Values

__all__ = ["Values", "check_bijector", "check_distribution", "check_operator"]
publish(globals())
