"""Dropping an operator frees it and all that it cached, without the collector."""

import contextlib
import gc

import numpy as np
import pytest

import probops as po
from probops import linalg
from tests.catalog.operators import DEFINITE_OPERATORS, OPERATORS, OTHER_OPERATORS
from tests.catalog.values import Values
from tests.support import put


def use(name, dtype):
    op = OPERATORS[name](Values(dtype=dtype))
    x = put(np.ones(op.shape[-1]), dtype)
    _ = op.T.T @ x, op.T.to_dense(), op.diagonal(), op.is_symmetric, op.is_positive_definite
    _ = (op @ op.T).is_positive_definite, (2 * op + op).trace()
    if name in OTHER_OPERATORS:
        return
    for each in (op, op.T, op.inverse(), op.inverse().T):
        _ = each.solve(x), each.logdet(), each.inv_quad(x), each.diagonal()
    forms = ["scale"]
    if name in DEFINITE_OPERATORS:
        for root in (op.root(), op.cholesky(), op.inverse().root()):
            _ = root.T @ x, (root @ root.T).logdet()
        _ = op.cholesky().T.solve(x), op.solve(x, solver=linalg.CG())
        forms += ["cov", "precision"]
    for form in forms:
        normal, gaps = po.MultivariateNormal(0, **{form: op}), x.copy()
        gaps[0] = np.nan
        _ = normal.sample(), normal.condition([0], x[:1]).variance(), normal.impute(gaps)
        _ = normal.value_and_grad(x), normal.value_and_grad(gaps, missing="marginalize")


@contextlib.contextmanager
def garbage():
    found = []
    gc.freeze()  # What earlier tests left in the caches would take seconds to scan.
    gc.disable()
    try:
        yield found
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        found += gc.garbage
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.unfreeze()
        gc.enable()


@pytest.mark.sampled(27)
@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", OPERATORS)
def test_nothing_waits_for_the_collector(name, dtype):
    with po.config(jit=False):
        use(name, dtype)  # A first call traces formulas.
        with garbage() as found:
            use(name, dtype)
    assert not {type(x) for x in found if type(x).__module__.startswith("probops.linalg")}
    assert not [x for x in gc.get_referents(*found) if isinstance(x, np.ndarray)]
