"""An example of every public distribution, bijector and operator, as a factory for the checks."""

import inspect
from functools import partial
from typing import Any

import numpy as np

import probops as po
from probops import bijectors, linalg
from probops.arrays.devices import move
from probops.arrays.sparse import compressed_rows
from probops.distributions.family import Family
from probops.formula import Expr, exp
from probops.testing.case import Factory
from probops.testing.values import Values

N = 4


def _family(cls: Any, v: Values) -> Any:
    """With the first of any alternatives, and each parameter well inside its domain."""
    parameters: dict[str, Any] = {}
    for name, parameter in inspect.signature(cls).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and parameter.default is not parameter.empty:
            continue
        domain = cls.domains[name]
        if domain.integer:
            parameters[name] = v.counts(10, 60)
        elif domain.high == 1:
            parameters[name] = v(0.2, 0.8)
        elif isinstance(domain.low, str):
            parameters[name] = v(2, 3)
        else:
            parameters[name] = v(5.5, 9) if domain.low >= 0 else v(-0.2, 0.2)
    return cls(**parameters)


def _diag(v: Values, n: int = N) -> linalg.Diag:
    return linalg.Diag(v(1, 2, n))


def _low_rank(v: Values, n: int = N, rank: int = 2) -> linalg.LowRankUpdate:
    return linalg.LowRankUpdate(_diag(v, n), v(-1, 1, n, rank))


def _column(v: Values) -> Any:
    """That of a symmetric and definite circulant matrix."""
    return v(0, 0.5, 1) + move(np.array([3, 1, 0, 1], v.dtype), v.device)


def _sparse(v: Values) -> linalg.Sparse:
    values = move(np.array([3, 1, 1, 3, 2], v.dtype), v.device)
    columns, starts = np.array([0, 1, 0, 1, 2], np.int32), np.array([0, 2, 4, 5], np.int32)
    return linalg.Sparse(compressed_rows(values, columns, starts, (3, 3)))


def _decay(squared_distance: Expr, length: Expr) -> Expr:
    return exp(-squared_distance / length)


_FAMILIES = [getattr(po, name) for name in po.__all__]

DISTRIBUTIONS: dict[str, Factory] = {
    **{
        cls.__name__: partial(_family, cls)
        for cls in _FAMILIES
        if isinstance(cls, type) and issubclass(cls, Family) and cls.domains
    },
    "Categorical": lambda v: po.Categorical(v.simplex(N)),
    "Dirichlet": lambda v: po.Dirichlet(v(1.5, 5, N)),
    "DirichletMultinomial": lambda v: po.DirichletMultinomial(v.counts(4, 30), v(1.5, 5, N)),
    "DiscreteUniform": lambda v: po.DiscreteUniform(v(0, 5).round(), v.counts(6, 20)),
    "Hurdle": lambda v: po.Hurdle(po.Exponential(v(1, 2)), v(0.2, 0.8)),
    "Hypergeometric": lambda v: po.Hypergeometric(
        v(40, 60).round(), v.counts(5, 30), v.counts(5, 30)
    ),
    "InverseWishart": lambda v: po.InverseWishart(v(7, 9), v.definite(3)),
    "LKJ": lambda v: po.LKJ(3, v(1.5, 4)),
    "LogUniform": lambda v: po.LogUniform(v(0.5, 1), v(2, 3)),
    "MatrixNormal": lambda v: po.MatrixNormal(v(-1, 1, 3, N), v.definite(3), _diag(v)),
    "OrderedLogistic": lambda v: po.OrderedLogistic(v(-1, 1), v(0.5, 1, 3).cumsum(axis=-1)),
    "Triangular": lambda v: po.Triangular(v(-2, -1), v(-1, 1), v(1, 2)),
    "VonMisesFisher": lambda v: po.VonMisesFisher(v.simplex(3) ** 0.5, v(1, 9)),
    "ZeroInflated": lambda v: po.ZeroInflated(po.Poisson(v(1, 5)), v(0.2, 0.8)),
    "Independent": lambda v: po.Independent(po.Normal(v(-1, 1, N), v(1, 2, N)), 1),
    "Mixture": lambda v: po.Mixture(po.Normal(v(-2, 2, 3), v(1, 2, 3)), v.simplex(3)),
    "Multinomial": lambda v: po.Multinomial(v.counts(4, 30), v.simplex(N)),
    "MultivariateNormal": lambda v: po.MultivariateNormal(v(-1, 1, N), _low_rank(v)),
    # Long enough for the kernels that are written for low-rank updates alone.
    "MultivariateNormal, long": lambda v: po.MultivariateNormal(
        0, linalg.LowRankUpdate(_diag(v, 5000)[0], v(-1, 1, 5000, 8)[0])
    ),
    "MultivariateStudentT": lambda v: po.MultivariateStudentT(v(5, 9), v(-1, 1, N), v.definite(N)),
    "TransformedDistribution": lambda v: po.TransformedDistribution(
        po.Normal(v(-1, 1), v(1, 2)), bijectors.Sigmoid()
    ),
    "Truncated": lambda v: po.Truncated(po.Logistic(v(-1, 1), v(1, 2)), v(-2, -1), v(1, 2)),
    "Wishart": lambda v: po.Wishart(v(5, 9), v.definite(3)),
}

BIJECTORS: dict[str, Factory] = {
    "Chain": lambda v: bijectors.Chain([bijectors.Shift(v(-1, 1)), bijectors.Exp()]),
    "Exp": lambda v: bijectors.Exp(),
    "Invert": lambda v: bijectors.Invert(bijectors.Scale(v(1, 2))),
    "Log": lambda v: bijectors.Log(),
    "Power": lambda v: bijectors.Power(v(0.5, 2)),
    "Scale": lambda v: bijectors.Scale(v(-2, -1)),
    "ScaleMatvec": lambda v: bijectors.ScaleMatvec(_low_rank(v)),
    "Shift": lambda v: bijectors.Shift(v(-1, 1)),
    "Sigmoid": lambda v: bijectors.Sigmoid(),
    "Softplus": lambda v: bijectors.Softplus(),
    "Tanh": lambda v: bijectors.Tanh(),
}

OPERATORS: dict[str, Factory] = {
    "ARMA": lambda v: linalg.ARMA(N, v(-0.4, 0.4, 2), v(-0.5, 0.5, 1), v(1, 2)),
    "Banded": lambda v: linalg.Banded(v(-0.5, 0.5, 2, N)) + 3 * _diag(v),
    "BlockDiag": lambda v: linalg.BlockDiag([_low_rank(v), v.definite(2)]),
    "BlockRow": lambda v: linalg.BlockRow([_diag(v), v(-1, 1, N, 2)]),
    "Circulant": lambda v: linalg.Circulant(_column(v)),
    "Composition": lambda v: linalg.Composition([_diag(v), v.definite(N)]),
    "Dense": lambda v: linalg.Dense(v.definite(N)),
    "Diag": _diag,
    "Identity": lambda v: linalg.Identity(N).to(v.device, v.dtype),
    "KernelMatrix": lambda v: linalg.KernelMatrix(_decay, v(0, 3, N, 3), length=v(0.5, 1)),
    "Kronecker": lambda v: linalg.Kronecker([v.definite(2), _diag(v, 3)]),
    "LowRank": lambda v: linalg.LowRank(v(-1, 1, N, 12)),
    "LowRankUpdate": _low_rank,
    "Matern": lambda v: linalg.Matern(v(0, 9, N), 1.5, v(0.5, 1), v(1, 2)) + _diag(v),
    "Oscillator": lambda v: linalg.Oscillator(v(0, 9, N), v(1, 2), v(0.3, 2)) + _diag(v),
    "StateSpace": lambda v: linalg.StateSpace(
        N, v(-0.5, 0.5, 2, 2), v.definite(2), v(1, 2, 2), v.definite(2)
    ),
    "ScaledIdentity": lambda v: linalg.ScaledIdentity(N, v(1, 2)),
    "Sparse": _sparse,
    "Sum": lambda v: linalg.Sum([linalg.Toeplitz(_column(v)), _diag(v)]),
    "Toeplitz": lambda v: linalg.Toeplitz(_column(v)),
    "Triangular": lambda v: linalg.Triangular(v.definite(N)),
}

MODELS: dict[str, Factory] = {"Compiled functions": DISTRIBUTIONS["StudentT"]}
"""The distribution that the check's compiled models take."""
