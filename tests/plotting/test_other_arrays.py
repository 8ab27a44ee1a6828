import dask.array as da
import numpy as np
import pandas as pd
import pytest

import probops as po
from probops.plotting import observed
from tests.support import assert_close

pytestmark = pytest.mark.cpu_only


def test_a_view_does_not_compute_lazy_parameters():
    computed = []
    loc = da.ones(6, chunks=2).map_blocks(lambda b: computed.append(b) or b, meta=np.empty(0))
    for obj in (po.Normal(loc, 1), po.CensoredData(loc, 2)):
        assert "not computed" in obj._repr_html_()
    with pytest.raises(TypeError, match="lazy"):
        po.Normal(loc, 1).plot()
    assert not computed


def test_lazy_data_of_unknown_length_is_thinned(monkeypatch):
    monkeypatch.setattr(observed, "_MOST_VALUES", 100)
    x = np.random.default_rng(0).normal(size=300)
    lazy = da.from_array(x, 100)
    seen = po.Normal.fit(lazy[lazy < 9]).plot()[1].lines[0].get_ydata()
    assert_close(seen, np.sort(x[::3]))


def test_a_fit_with_a_lazy_value_for_each_observation():
    x, scale = np.random.default_rng(0).normal(size=30), np.linspace(1, 2, 30)
    fit = po.Normal.fit(da.from_array(x, 10), fixed={"scale": da.from_array(scale, 10)})
    assert "not computed" in fit._repr_html_()
    residuals = (x - np.average(x, weights=scale**-2)) / scale
    assert_close(fit.plot()[1].lines[0].get_ydata(), np.sort(residuals), 0, 1e-7)


def test_labelled_parameters_and_data():
    table = pd.DataFrame({"n": [9, 20, 14, 30], "k": [1, 8, 9, 28], "dose": range(4)}, list("abcd"))
    model = po.Binomial(table.n, logits=0)
    assert "9, 20, 14, 30" in model._repr_html_()
    fit = po.fit(model, table.k, covariates={"logits": table[["dose"]].assign(one=1)})
    assert "logits[dose]" in fit._repr_html_()
    assert len(fit.plot()[1].lines[0].get_ydata()) == 4
