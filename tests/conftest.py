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


def pytest_configure(config):
    choice = config.getoption("--device")
    if choice == "simulated":
        from tests.simulated_gpu import install

        install()
    support.DEVICE = "cpu" if choice == "cpu" else "gpu"


def pytest_runtest_setup(item):
    if item.config.getoption("--device") == "simulated" and item.get_closest_marker(
        "not_simulated"
    ):
        pytest.skip("compiles too many kernels for the stand-in")
    if support.DEVICE != "cpu" and item.get_closest_marker("cpu_only"):
        pytest.skip("tests the CPU alone")
    if support.DEVICE == "cpu" and item.get_closest_marker("gpu_only"):
        pytest.skip("needs --device gpu or --device simulated")


@pytest.fixture(params=["jit", pytest.param("numpy", marks=pytest.mark.cpu_only)])
def target(request):
    """Runs a test compiled, and on the CPU with plain NumPy too."""
    with po.config(jit=request.param == "jit"):
        yield
