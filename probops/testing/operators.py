"""The checks of an operator."""

import numpy as np

from probops.arrays.devices import Array, Device, on_host
from probops.linalg import LinearOperator
from probops.testing.case import Case, Factory, Method, named, require_refusal
from probops.testing.grid import cases

# Solves are checked for matrices that are at least this far from singular.
_WORST_CONDITION = 1e3


def check_operator(factory: Factory, *, device: Device = "cpu") -> None:
    """Check an operator's shapes, dtypes, Specs and batching, and its methods against its matrix.

    Each method runs on a grid of batch and input shapes, and must agree with a loop over members
    that are built one by one, and with NumPy on ``to_dense()``. Solves and determinants are checked
    if the matrices are well conditioned, and roots if they are also positive definite.

    Parameters
    ----------
    factory
        Builds the operator from a `Values`.
    device
        Where the parameters and inputs are put.

    Examples
    --------
    >>> from probops.testing import check_operator
    >>> check_operator(lambda v: linalg.LowRankUpdate(linalg.Diag(v(1, 2, 4)), v(-1, 1, 4, 2)))
    """
    for case in cases(factory, LinearOperator, device):
        rows, columns = core = tuple(case.obj.shape[-2:])
        case.check(named("to_dense", core))
        a = on_host(case.obj.to_dense()).astype(float)
        v, w = case.random(-1, 1, (columns,)), case.random(-1, 1, (2, rows))
        x = case.random(-1, 1, (columns, 2))
        methods = [
            (named("matvec", (rows,), v), (a @ v[..., None])[..., 0]),
            (Method("matmul", lambda op, x: op @ x, (rows, 2), x), a @ x),
            (Method("rmatmul", lambda op, w: w @ op, (2, columns), w), w @ a),
            (Method("T", lambda op: op.T.to_dense(), core[::-1]), a.mT),
            (named("diagonal", (min(core),)), a.diagonal(0, -2, -1)),
            (named("trace", ()), a.trace(0, -2, -1)),
        ]
        if rows == columns and a.size and (np.linalg.cond(a) < _WORST_CONDITION).all():
            methods += _solves(a, v, x)
        for method, expected in methods:
            case.check(method)
            _compare(case, method, expected)
        with case.reporting("matvec"):
            misfit = case.put(np.ones(columns + 1))
            require_refusal("a vector of another size", case.obj.matvec, misfit)


def _solves(a: Array, v: Array, x: Array) -> list[tuple[Method, Array]]:
    core, inverse = a.shape[-2:], np.linalg.inv(a)
    solution = (inverse @ v[..., None])[..., 0]
    sign, size = np.linalg.slogdet(a)
    methods = [
        (named("solvevec", core[:1], v), solution),
        (named("solve", (core[0], 2), x), inverse @ x),
        (named("inv_quad", (), v), (v * solution).sum(axis=-1)),
        (named("logdet", ()), np.where(sign > 0, size, np.nan)),
        (Method("inverse", lambda op: op.inverse().to_dense(), core), inverse),
    ]
    if np.allclose(a, a.mT, 0, 1e-7 * abs(a).max()) and np.linalg.eigvalsh(a).min() > 0:
        methods += [
            (Method("root", lambda op: (op.root() @ op.root().T).to_dense(), core), a),
            (Method("cholesky", lambda op: op.cholesky().to_dense(), core), np.linalg.cholesky(a)),
        ]
    return methods


def _compare(case: Case, method: Method, expected: Array) -> None:
    with case.reporting(method.name):
        inputs = () if method.argument is None else (case.put(method.argument),)
        case.require_close(method.call(case.obj, *inputs), expected, "it is not the matrix's")
