import numpy as np
import pytest
from distributed import Client, LocalCluster

import probops as po
from probops import linalg
from tests.interop.dask.support import assert_same, assert_same_fit, chunked

pytestmark = pytest.mark.cpu_only


def test_two_worker_processes_match_memory():
    rng = np.random.default_rng(0)
    x, rows = rng.gamma(3, size=400), rng.normal(size=(400, 2))
    vectors = po.MultivariateNormal(0, linalg.LowRankUpdate(linalg.Diag([1, 2]), [[1], [2]]))
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        lazy = chunked(x, 100)
        dist, lazy_dist = po.Normal(x / 2, 2), po.Normal(lazy / 2, 2)
        assert_same(lazy_dist.value_and_grad(lazy), dist.value_and_grad(x))
        assert_same(lazy_dist.sample(2, rng=1, chunks=(1, 150)), dist.sample(2, rng=1))
        assert_same(vectors.log_prob(chunked(rows, (100, 1))), vectors.log_prob(rows))
        assert_same_fit(po.Normal.fit(lazy), po.Normal.fit(x))
        assert_same_fit(
            po.fit(po.Exponential(1), lazy, covariates={"rate": chunked(rows[:, 0], 200)}),
            po.fit(po.Exponential(1), x, covariates={"rate": rows[:, 0]}),
        )
        size = po.Parameter(1, po.domains.positive)
        model = po.Model(lambda mean, k: po.Gamma(k, k / mean), {"mean": size, "k": size})
        times = po.CensoredData.right_censored
        assert_same_fit(po.fit(model, times(lazy, lazy > 7)), po.fit(model, times(x, x > 7)))
        counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(counts) == 2
    assert min(counts.values()) > 0
