from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import probops as po
from probops import linalg
from tests.support import assert_close, assert_same, put

CLEAN = np.array([1.0, 2.0, 3.0])


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1)


FORMS = {
    "list": [1, 2.0, np.int8(3)],
    "range": range(1, 4),
    "exact numbers": [Fraction(1), Decimal(2), 3],
    "objects": CLEAN.astype(object),
    "reversed": CLEAN[::-1].copy()[::-1],
    "strided": np.repeat(CLEAN, 3)[::3],
    "swapped": CLEAN.astype(">f8"),
    "swapped integers": CLEAN.astype(">i4"),
    "unaligned": unaligned(CLEAN),
    "long double": CLEAN.astype(np.longdouble),
    "masked": np.ma.array(CLEAN),
    "series": pd.Series(CLEAN, index=[7, 8, 9]),
    "nullable": pd.Series([1, 2, 3], dtype="Int64"),
    "categories": pd.Series([1, 2, 3], dtype="category"),
    "index": pd.Index([1, 2, 3]),
    **{name: CLEAN.astype(name) for name in ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]},
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_what_a_clean_array_gives(form, target):
    for call in (
        lambda x: po.Gamma(2, 1).log_prob(x),
        lambda x: po.Gamma(x, 1).log_prob(2),
        lambda x: po.Binomial(x, 0.25).log_likelihood(1, weights=x),
        lambda x: linalg.Diag(x).solve(x),
        lambda x: po.MultivariateNormal(x, linalg.Identity(3)).log_prob(x),
    ):
        assert call(form).dtype == np.float64
        assert_same(call(form), call(CLEAN))


@pytest.mark.cpu_only
def test_a_memory_map_is_read_in_place(tmp_path):
    np.save(tmp_path / "x.npy", CLEAN)
    result = po.Normal(0, 1).cdf(np.load(tmp_path / "x.npy", mmap_mode="r"))
    assert type(result) is np.ndarray
    assert_same(result, po.Normal(0, 1).cdf(CLEAN))


@pytest.mark.parametrize(
    "gappy",
    [
        np.ma.array([1, 9], mask=[False, True]),
        [np.ma.array([1.0, 9.0], mask=[False, True])],
        [1, np.ma.masked],
        [1, pd.NA],
        [1, None],
        pd.array([1, None], dtype="Int64"),
        pd.Series([1, None], dtype="Float64"),
        pd.Series([True, None], dtype="boolean"),
        pd.DataFrame({"a": [1.0], "b": pd.array([None], dtype="Int8")}),
    ],
)
def test_missing_values_are_nan(gappy):
    assert_same(np.ravel(po.Uniform(0, 2).cdf(gappy)), [0.5, np.nan])
    with pytest.raises(ValueError, match=r"loc.* is nan"):
        po.Normal(gappy, 1)


@pytest.mark.parametrize(
    "bad",
    [
        "1",
        ["1"],
        1j,
        np.array([1j]),
        pd.Series(["1"]),
        np.array([1, "1"], object),
        None,
        {1: 2},
        np.datetime64("2000"),
    ],
)
def test_what_is_not_a_real_number_is_refused_by_name(bad):
    with pytest.raises(TypeError, match="scale"):
        po.Normal(0, bad)
    with pytest.raises(TypeError, match="log_prob: x"):
        po.Normal(0, 1).log_prob(bad)


def test_a_ragged_list_is_refused_by_name():
    with pytest.raises(po.ShapeError, match="loc is not rectangular"):
        po.Normal([[1, 2], [3]], 1)


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        (float, list, "float64"),
        ("int64", "bool", "float64"),
        ("float32", float, "float32"),
        ("float32", list, "float32"),
        ("float32", "int64", "float32"),
        ("float16", "float16", "float32"),
        ("float32", "float64", "float64"),
    ],
)
def test_dtypes(first, second, result):
    a, b = ({float: 1.0, list: [1.0]}.get(kind) or put([1], kind) for kind in (first, second))
    for x, y in ((a, b), (b, a)):
        assert po.Normal(x, y).dtype == po.Normal(x, y).loc.dtype == result
        assert po.Normal(x, y).sample().dtype == result
        assert po.Normal(x, 1).log_prob(y).dtype == result
        assert po.Normal(x, 1).log_likelihood(1, weights=y).dtype == result
        assert (2 * linalg.ScaledIdentity(1, x).T + linalg.ScaledIdentity(1, y)).dtype == result


def test_nullable_columns_keep_their_precision():
    assert po.Normal(0, 1).cdf(pd.Series([1, None], dtype="Float32")).dtype == np.float32
    assert po.Normal(np.float32(0), 1).cdf(pd.Series([1, None], dtype="Int64")).dtype == np.float32


def test_counts_are_not_rounded_to_float32():
    n = 2**24 + 1
    coin = po.Binomial(put([n]), put([1.0], "float32"))
    for same in (coin, coin.to(dtype="float64").to(dtype="float32"), coin[:]):
        assert same.dtype == np.float32
        assert_same(same.log_prob([n, n - 1]), [0, -np.inf])
        assert_same(same.sample(), [n])
    assert_same(po.Binomial(put([n], float), 1).to(dtype="float32").log_prob(n), [0])


def test_a_bound_written_as_a_python_number_holds_its_float32():
    assert_close(po.Uniform(0, 0.1).prob(put([0.1], "float32")), [10], rtol=1e-6)
    assert_close(po.Uniform(0, put([0.7], "float32")).prob(0.7), [1 / 0.7], rtol=1e-6)


@pytest.mark.gpu_only
def test_devices_do_not_mix():
    on_gpu = put(CLEAN)
    for call in (
        lambda: po.Normal(CLEAN, on_gpu),
        lambda: po.Normal(on_gpu, 1).log_prob(CLEAN),
        lambda: linalg.Diag(CLEAN) + linalg.Diag(on_gpu),
    ):
        with pytest.raises(TypeError, match=r"NumPy.*CuPy.*\.to"):
            call()
    for result in (
        po.Normal(0, [1]).cdf(on_gpu),
        (2 * linalg.Identity(3)) @ on_gpu,
        po.Normal(0, 1).to("gpu").sample(),
    ):
        assert type(result) is type(on_gpu)
    assert type(po.Normal(on_gpu, 1).to("cpu").mean()) is np.ndarray
