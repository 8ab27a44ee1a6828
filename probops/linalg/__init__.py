"""Structured linear operators: batches of matrices, exact at the cost of their structure."""

# Modules that would import each other look one another up here, at the time of a call.
from probops.linalg import collapse as collapse
from probops.linalg import conditioning as conditioning
from probops.linalg import sparse as sparse
from probops.linalg.algebra import add
from probops.linalg.base import LinearOperator
from probops.linalg.operators import conditional as conditional
from probops.linalg.operators import effects as effects
from probops.linalg.operators import root as root
from probops.linalg.operators import views as views
from probops.linalg.operators.banded import Banded
from probops.linalg.operators.block import BlockDiag, BlockRow
from probops.linalg.operators.circulant import Circulant
from probops.linalg.operators.composition import Composition
from probops.linalg.operators.dense import Dense
from probops.linalg.operators.diagonal import Diag, Identity, ScaledIdentity
from probops.linalg.operators.kernel_matrix import KernelMatrix
from probops.linalg.operators.kronecker import Kronecker
from probops.linalg.operators.low_rank import LowRank, LowRankUpdate
from probops.linalg.operators.series import ARMA, Matern, Oscillator, StateSpace
from probops.linalg.operators.sparse import Sparse
from probops.linalg.operators.sum import Sum
from probops.linalg.operators.toeplitz import Toeplitz
from probops.linalg.operators.triangular import Triangular
from probops.linalg.solvers.conjugate_gradients import CG
from probops.linalg.solvers.lanczos import Lanczos
from probops.linalg.solvers.preconditioner import pivoted_cholesky
from probops.linalg.traced import roots as _roots  # noqa: F401
from probops.runtime.publishing import publish

__all__ = [
    "ARMA",
    "CG",
    "Banded",
    "BlockDiag",
    "BlockRow",
    "Circulant",
    "Composition",
    "Dense",
    "Diag",
    "Identity",
    "KernelMatrix",
    "Kronecker",
    "Lanczos",
    "LinearOperator",
    "LowRank",
    "LowRankUpdate",
    "Matern",
    "Oscillator",
    "ScaledIdentity",
    "Sparse",
    "StateSpace",
    "Sum",
    "Toeplitz",
    "Triangular",
    "add",
    "pivoted_cholesky",
]
publish(globals())
