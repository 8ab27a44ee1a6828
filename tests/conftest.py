import os
from collections import defaultdict

import pytest
from hypothesis import HealthCheck, settings

import probops as po
from tests import support
from tests.kernels.machines import each_machine  # noqa: F401

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["cpu", "gpu", "simulated"],
        default="cpu",
        help="gpu needs CuPy; simulated stands in for it with NVRTC and g++",
    )
    parser.addoption("--cases", type=int, help="run at most so many cases of each test")
    parser.addoption(
        "--thorough",
        action="store_true",
        help="run the batteries of shared code on every class, and the whole grid of batch shapes",
    )


def pytest_collection_modifyitems(config, items):
    by_test = defaultdict(list)
    for item in items:
        if not (config.getoption("--cases") and is_skipped(item)):
            by_test[item.nodeid.partition("[")[0]].append(item)

    def chosen(cases):
        sampled = not support.THOROUGH and cases[0].get_closest_marker("sampled")
        most = config.getoption("--cases") or len(cases)
        most = min(most, *sampled.args) if sampled else most
        return cases[:: -(-len(cases) // most)]

    items[:] = [item for cases in by_test.values() for item in chosen(cases)]


def pytest_configure(config):
    # For parallel workers, whose BLAS threads would spin on each other's cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    po.config(cache=False)  # Until the run has its own folder.
    choice = config.getoption("--device")
    if choice == "simulated":
        from tests.simulated_gpu import install

        install()
    support.THOROUGH = config.getoption("--thorough")
    support.DEVICE = "cpu" if choice == "cpu" else "gpu"


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory, worker_id):
    """One folder for a run, which its workers and their subprocesses share."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "compiled"
    os.environ["PROBOPS_CACHE"] = str(folder)
    po.config(cache=folder)


def is_skipped(item):
    """Why the test does not run on this device, if it does not."""
    device = item.config.getoption("--device")
    if device == "simulated" and item.get_closest_marker("not_simulated"):
        return "compiles too many kernels for the stand-in"
    if device != "cpu" and item.get_closest_marker("cpu_only"):
        return "tests the CPU alone"
    if device == "cpu" and item.get_closest_marker("gpu_only"):
        return "needs --device gpu or --device simulated"
    return None


def pytest_runtest_setup(item):
    if reason := is_skipped(item):
        pytest.skip(reason)


@pytest.fixture(params=["jit", pytest.param("numpy", marks=pytest.mark.cpu_only)])
def target(request):
    """Runs a test compiled, and on the CPU with plain NumPy too."""
    with po.config(jit=request.param == "jit"):
        yield
