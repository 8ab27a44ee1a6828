import base64
import dataclasses
import io
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import image, pyplot

import probops as po
from probops import linalg
from probops.formula import exp
from probops.plotting import views
from tests.catalog import OBJECTS
from tests.catalog.values import Values
from tests.plotting.support import OnlyDensity, with_peak_bytes
from tests.support import few_on_the_stand_in, put, put_sparse

HOSTILE = "<script>&\"'$"


def parsed(obj):
    """Strictly, so that any text that was not escaped is an error."""
    return ElementTree.fromstring(obj._repr_html_())


def text_of(obj):
    return " ".join(parsed(obj).itertext())


def rows_of(obj):
    return [["".join(cell.itertext()) for cell in row] for row in parsed(obj).iter("tr")][1:]


def has_picture(obj):
    return parsed(obj).find(".//img") is not None


@few_on_the_stand_in("name", OBJECTS, keep=[name for name in OBJECTS if "LowRank" in name])
def test_every_class_shows_its_parameters(name, monkeypatch):
    monkeypatch.setattr(views, "thumbnail", lambda dist: "")  # It draws what `plot` does.
    obj = OBJECTS[name](Values((3,)))
    assert text_of(obj).startswith(type(obj).__name__)
    cells = [(label.strip("│├└ "), shape) for label, shape, _ in rows_of(obj)]
    for key, array in obj.parameters.items():
        assert (key.rpartition(".")[2], str(array.shape)) in cells


def test_the_picture_is_transparent_and_leaves_no_figure():
    view = parsed(po.Normal(put([0, 1, 2, 3, 4.5]), 1))
    pixels = image.imread(
        io.BytesIO(base64.b64decode(view.find(".//img").get("src").split(",")[1]))
    )
    assert 0.01 < (pixels[..., 3] > 0).mean() < 0.3
    assert {"density of the first 4 of 5", "loc=3", "0, 1, 2, 3, …"} <= set(view.itertext())
    assert not pyplot.get_fignums()


@pytest.mark.not_simulated
@pytest.mark.parametrize(
    "make",
    [
        lambda: OnlyDensity(third=2),
        lambda: po.Pareto(0.1, 1),
        lambda: po.Categorical(put([0.2, 0.8])),
        lambda: po.MultivariateNormal(0, put(np.eye(2))),
    ],
)
def test_pictures(make):
    assert has_picture(make())


@pytest.mark.parametrize(
    "make",
    [
        lambda: po.Normal(po.Spec(None), po.Spec([None, "n"])),
        lambda: po.MultivariateNormal(0, linalg.Diag(po.Spec(["n"]))),
        lambda: po.Normal(put(np.ones((0, 3))), 1),
        lambda: po.Normal(np.nan, np.inf, validate=False),
        lambda: po.Categorical(logits=put(np.zeros(10**4))),
        lambda: linalg.Diag(po.Spec(None)),
    ],
)
def test_a_table_without_a_picture(make):
    assert rows_of(make())
    assert not has_picture(make())


def test_an_operator_is_a_tree_with_its_memory():
    op = linalg.LowRankUpdate(linalg.Diag(put(np.ones(1000))), put(np.full((1000, 2), 0.5)))
    assert rows_of(op) == [
        ["├ base", "(1000, 1000)", "Diag"],
        ["│ └ diag", "(1000,)", "1, 1, 1, 1, …"],
        ["└ u", "(1000, 2)", "0.5, 0.5, 0.5, 0.5, …"],
    ]
    assert "holds 24 kB, against 8 MB" in text_of(op)
    assert "holds 24 kB" in text_of(linalg.Sum([op, op]))
    assert "would hold 4 kB, against 4 MB" in text_of(linalg.Diag(po.Spec([1000], "float32")))


def test_sparse_memory_counts_the_indices():
    op = linalg.Sparse(put_sparse(np.eye(10)))
    assert f"holds {80 + 21 * op._pattern.columns.itemsize} bytes" in text_of(op)


def test_wide_and_deep_trees_are_cut():
    op = linalg.Diag(put([1.0, 2.0]))
    assert rows_of(linalg.Sum([op] * 100))[-1][0] == "└ and 92 more"
    for _ in range(10):
        op = linalg.Sum([op, op])
    assert len(rows_of(op)) == 41


@pytest.mark.cpu_only
def test_huge_objects_are_neither_copied_nor_factorised():
    ones = np.ones(2 * 10**6)
    op = linalg.LowRankUpdate(linalg.Diag(ones), ones[:, None])
    normal = po.MultivariateNormal(0, linalg.Dense(np.eye(1500), validate=False), validate=False)
    for obj in (op, normal, po.Normal(ones, 1)):
        assert with_peak_bytes(obj._repr_html_)[1] < ones.nbytes / 4


def test_a_fit():
    fit = po.Normal.fit(put([1.0, 3.0]))
    assert rows_of(fit) == [["loc", "2", "0.7071"], ["scale", "1", "0.5"]]
    assert f"AIC {float(fit.aic):.10g}" in text_of(fit)


@pytest.mark.cpu_only
def test_all_text_from_users_is_escaped():
    def kernel(squared_distance, **parameters):
        return exp(-squared_distance)

    named = dataclasses.replace(po.Normal.fit([[1], [3]]), labels={"loc": [HOSTILE]})
    family = type(HOSTILE, (OnlyDensity,), {})
    with_parameter = linalg.KernelMatrix(kernel, [[0]], **{HOSTILE: 1})
    kernel.__name__ = HOSTILE
    for obj in (po.Normal(po.Spec([HOSTILE]), 1), named, family(third=1), with_parameter):
        assert "<script>&" in text_of(obj)
        assert "<script" not in obj._repr_html_()
