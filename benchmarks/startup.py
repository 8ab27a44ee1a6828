"""Import and first-call times, each in a new process."""

import os
import statistics
import subprocess
import sys
import tempfile

OURS = "import numpy as np, probops as po; x = np.full(100, 0.5)"
JAX = (
    "import jax, numpyro.distributions as nd; jax.config.update('jax_enable_x64', True); "
    "x = jax.device_put(__import__('numpy').full(100, 0.5))"
)
# An installed package has its bytecode on disk.
ENVIRONMENT = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
CASES = {
    "import probops": ("", "import probops"),
    "import scipy.stats": ("", "import scipy.stats"),
    "first Gamma.log_prob": (OURS, "po.Gamma(2.5, 1.5).log_prob(x)"),
    "the same after a Normal's": (
        f"{OURS}; po.Normal(0, 1).log_prob(x)",
        "po.Gamma(2.5, 1.5).log_prob(x)",
    ),
    "first Gamma.quantile": (OURS, "po.Gamma(2.5, 1.5).quantile(x)"),
    "first TruncatedNormal.fit": (OURS, "po.TruncatedNormal.fit(np.arange(50.0) ** 0.7)"),
    "first truncated t's mean": (OURS, "po.Truncated(po.StudentT(4), high=-3.7).mean()"),
    "first compiled model": (
        OURS,
        "po.value_and_grad(lambda t: po.StudentT(*np.exp(t)).log_likelihood(x))(np.zeros(3))",
    ),
    "first jax.jit Gamma.log_prob": (
        JAX,
        "jax.jit(lambda a, b, x: nd.Gamma(a, b).log_prob(x))(2.5, 1.5, x).block_until_ready()",
    ),
}


def seconds(setup, statement, cache):
    clock = "time.perf_counter()"
    program = f"import time\n{setup}\nstart = {clock}\n{statement}\nprint({clock} - start)"
    environment = {**ENVIRONMENT, "PROBOPS_CACHE": cache}
    return float(subprocess.check_output([sys.executable, "-c", program], env=environment))


def report(bench):
    print(f"{'ms':32}{'cold':>8}{'warm':>8}")
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            seconds(*case, folder)
            cold, warm = ([seconds(*case, cache) for _ in range(3)] for cache in ("", folder))
        print(f"{name:32}{1e3 * statistics.median(cold):8.0f}{1e3 * statistics.median(warm):8.0f}")
