"""Structured linear operators: batches of matrices, exact at the cost of their structure."""

from probops.backend.publishing import publish
from probops.linalg import collapse as collapse  # `base` looks these two up here.
from probops.linalg import views as views
from probops.linalg.algebra import add
from probops.linalg.base import LinearOperator
from probops.linalg.block import BlockDiag, BlockRow
from probops.linalg.circulant import Circulant
from probops.linalg.composition import Composition
from probops.linalg.conjugate_gradients import CG
from probops.linalg.dense import Dense
from probops.linalg.diagonal import Diag, Identity, ScaledIdentity
from probops.linalg.kernel_matrix import KernelMatrix
from probops.linalg.kronecker import Kronecker
from probops.linalg.lanczos import Lanczos
from probops.linalg.low_rank import LowRank, LowRankUpdate
from probops.linalg.preconditioner import pivoted_cholesky
from probops.linalg.sparse import Sparse
from probops.linalg.sum import Sum
from probops.linalg.toeplitz import Toeplitz
from probops.linalg.triangular import Triangular

__all__ = [
    "CG",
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
    "ScaledIdentity",
    "Sparse",
    "Sum",
    "Toeplitz",
    "Triangular",
    "add",
    "pivoted_cholesky",
]
publish(globals())
