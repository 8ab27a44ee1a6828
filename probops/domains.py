"""The sets that a model's parameters may lie in.

======================== =====================================================================
``real``                 Any finite number; the default.
``positive``             Above 0.
``nonnegative``          0 or above. A fit may end at exactly 0, as a variance often does.
``unit_interval``        From 0 to 1, both included.
``Domain(low, high)``    Any other interval.
``simplex``              Vectors of shares that add up to 1.
``ordered``              Vectors whose entries rise.
``positive_definite``    Covariance matrices.
``correlation``          Correlation matrices.
======================== =====================================================================

A vector or a matrix lies along the last axes of its parameter, and other axes hold more of them.
"""

from typing import NamedTuple

from probops.formula.domains import Domain, nonnegative, positive, real, unit_interval


class Constraint(NamedTuple):
    """A set of vectors or of square matrices."""

    name: str
    rank: int
    meaning: str

    def __reduce_ex__(self, protocol: object) -> str:
        return self.name

    def __repr__(self) -> str:
        return self.name


simplex = Constraint("simplex", 1, "a vector of nonnegative entries that add up to 1")
ordered = Constraint("ordered", 1, "a vector of rising entries")
positive_definite = Constraint("positive_definite", 2, "a symmetric, positive definite matrix")
correlation = Constraint("correlation", 2, "a positive definite matrix with ones on its diagonal")

__all__ = [
    "Domain",
    "correlation",
    "nonnegative",
    "ordered",
    "positive",
    "positive_definite",
    "real",
    "simplex",
    "unit_interval",
]
