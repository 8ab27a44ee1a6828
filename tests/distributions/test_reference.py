"""High-precision values, and hard cases of the kinds that users report against other libraries."""

import json
from pathlib import Path

import numpy as np
import pytest

import probops as po
from probops.runtime.settings import settings
from tests.catalog.families import CORE
from tests.reference.table import read_groups
from tests.support import assert_close, few_on_the_stand_in, get, put

GROUPS = {str(group): group for group in read_groups()}
CASES = json.loads((Path(__file__).parent.parent / "reference" / "cases.json").read_text())


@few_on_the_stand_in("name", GROUPS, keep=[k for k, g in GROUPS.items() if g.family in CORE])
def test_the_reference_table(name, target):
    group = GROUPS[name]
    if (
        group.family == "BetaBinomial"
        and group.method in ("isf", "log_cdf", "sf")
        and not settings.jit
    ):
        pytest.skip("NumPy takes seconds over these sums, and the other three methods run them")
    family = getattr(po, group.family)(**{k: put(v) for k, v in group.parameters.items()})
    values = get(getattr(family, group.method)(*map(put, group.arguments)))
    assert values.dtype == group.dtype
    assert group.passes(values).all(), (values - group.expected) / group.tolerance


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_hard_cases(case, target):
    names = {
        "po": po,
        "linalg": po.linalg,
        "bijectors": po.bijectors,
        "np": np,
        "put": put,
        "get": get,
    }
    got = eval(case["expr"], names)
    got = [get(part) for part in got] if isinstance(got, list) else get(got)
    assert_close(
        np.asarray(got, float), np.asarray(case["expect"], float), case["rtol"], case["atol"]
    )
