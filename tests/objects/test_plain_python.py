"""Objects behave as editors, `inspect` and subclasses expect."""

import inspect
import pickle
import pickletools
import pydoc

import numpy as np
import pandas as pd
import pytest

import probops as po
from probops import bijectors, linalg
from tests.support import assert_close

pytestmark = pytest.mark.cpu_only

CLASSES = [
    obj
    for module in (po, linalg, bijectors, po.formula)
    for obj in map(vars(module).get, module.__all__)
    if inspect.isclass(obj) and not issubclass(obj, Exception)
]


@pytest.mark.parametrize("cls", CLASSES)
def test_the_source_and_the_help_are_found(cls):
    assert f"class {cls.__name__}" in inspect.getsource(cls)
    assert inspect.getdoc(cls).splitlines()[0] in pydoc.render_doc(cls)


@pytest.mark.parametrize(
    "make",
    [
        lambda: po.Gamma(2, 3).to(dtype="float32"),
        lambda: bijectors.Exp()[None],
        lambda: po.Spec(["n", 2]),
        lambda: po.Shape([None]),
        lambda: po.Uniform(0, 1).support,
        lambda: po.Normal.fit([1, 2, 4]),
        lambda: linalg.CG(rtol=0.1),
        lambda: po.ShapeError("a clash"),
    ],
)
def test_pickles_name_no_inner_module(make):
    stored = pickle.dumps(make())
    words = [word for _, word, _ in pickletools.genops(stored) if isinstance(word, str)]
    modules = {word.partition(":")[0] for word in words if word.startswith("probops")}
    assert modules
    assert modules <= {"probops", "probops.linalg", "probops.bijectors", "probops.formula"}
    assert repr(pickle.loads(stored)) == repr(make())


@pytest.mark.parametrize("name", ["Chain", "Sum", "Elliptical", "LinearOperator"])
def test_the_name_of_a_class_means_nothing(name):
    def construct(self, weights):
        linalg.LinearOperator.__init__(self, weights=weights)
        self._set_shape(2, 2)

    members = {"_ranks": {"weights": 1}, "__init__": construct}
    cls = type(name, (linalg.LinearOperator,), {**members, "_matvec": lambda s, v: s.weights * v})
    assert_close(cls(pd.Series([2.0, 3.0]))[None] @ np.ones(2), [[2.0, 3.0]])


def test_a_class_may_be_filled_in_after_it_is_made_as_cloudpickle_does():
    class Scaling(po.linalg.LinearOperator):
        def __init__(self, weights):
            super().__init__(weights=weights)
            self._set_shape(2, 2)

        def _matvec(self, v):
            return self.weights * v

    class Decay(po.Continuous):
        _log_prob = staticmethod(lambda x, rate: po.formula.log(rate) - rate * x)

    Scaling._ranks = {"weights": 1}
    Decay.domains, Decay._support = {"rate": po.formula.positive}, po.formula.nonnegative
    Decay.support = property(po.Continuous._own_support)
    assert Scaling([[1, 2], [3, 4]]).diagonal().tolist() == [[1, 2], [3, 4]]
    assert Decay(1).log_prob([2, -1]).tolist() == [-2, -float("inf")]
    assert Decay(1).support.low == 0
