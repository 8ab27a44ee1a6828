"""Arrays for each library, and the timing loop."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
import numpyro
import torch

jax.config.update("jax_enable_x64", True)
numpyro.enable_validation(False)
torch.distributions.Distribution.set_default_validate_args(False)

ROUNDS = 9
# A peer this much slower than the best one after its warm call is not timed again.
HOPELESS = 4
# Short calls are repeated until they fill this many seconds.
SHORTEST = 5e-3
# Thread pools spin for a while after a call, which would slow whoever comes next.
PAUSE = 0.05


@dataclass
class Workload:
    name: str
    ours: Callable
    peers: dict[str, Callable]
    """The first one that runs is the reference for our result."""
    data: object
    """An array as large as the bytes that must move."""
    is_random: bool = False
    compared: Callable = lambda result: result
    """The array to compare, from anyone's result."""
    tolerance: float = 1e-8
    """Of that comparison in float64."""


@dataclass
class Bench:
    device: str
    dtype: str
    size: int
    validate: bool = False

    @property
    def xp(self):
        return __import__("cupy") if self.device == "gpu" else np

    def own(self, *arrays):
        return [self.xp.asarray(a, self.dtype) for a in arrays]

    def torch(self, *arrays):
        device = "cuda" if self.device == "gpu" else "cpu"
        return [torch.as_tensor(np.asarray(a, self.dtype), device=device) for a in arrays]

    def jax(self, *arrays):
        return [
            jax.device_put(np.asarray(a, self.dtype), jax.devices(self.device)[0]) for a in arrays
        ]

    def torch_peers(self, function, arrays):
        tensors = self.torch(*arrays)
        peers = {"torch": lambda: function(*tensors)}
        if self.device == "gpu":
            compiled = torch.compile(function)
            peers["torch.compile"] = lambda: compiled(*tensors)
        return peers

    def numpyro_peer(self, function, arrays):
        compiled, placed = jax.jit(function), self.jax(*arrays)
        return {"numpyro": lambda: compiled(*placed).block_until_ready()}

    def seconds(self, call, repeats=1):
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        if self.device == "gpu":
            self.xp.cuda.Device().synchronize()
        return (time.perf_counter() - start) / repeats


def on_host(array):
    array = (
        array.cpu() if hasattr(array, "cpu") else array.get() if hasattr(array, "get") else array
    )
    return np.asarray(array, float)


def check_agreement(bench, workload, reference):
    ours, theirs = (on_host(workload.compared(r)) for r in (workload.ours(), reference))
    if workload.is_random:
        # Means of many quantiles, since one of a count may fall on either side of a step.
        size, levels = ours.size, np.linspace(0.1, 0.9, 3000).reshape(3, -1)
        ours, theirs = (np.quantile(draws, levels).mean(axis=1) for draws in (ours, theirs))
        tolerance = 50 / np.sqrt(size)
    else:
        tolerance = workload.tolerance if bench.dtype == "float64" else 1e-2
    is_close = np.isclose(ours, theirs, rtol=tolerance, atol=tolerance)
    # A peer's own rounding moves a few discrete quantiles by a step.
    if is_close.mean() < 0.999:
        raise SystemExit(f"{workload.name}: {np.sum(~is_close)} results differ from the peer's")


def measure(bench, workload):
    """The median seconds of each contender."""
    warm = {}
    for name, call in workload.peers.items():
        try:
            result = call()
        except (NotImplementedError, ImportError, AttributeError):
            continue  # The peer lacks this method.
        if not warm:
            check_agreement(bench, workload, result)
        once = bench.seconds(call)
        warm[name] = once if once > 0.1 else min(bench.seconds(call) for _ in range(5))
    best = min(warm.values())
    calls = {name: workload.peers[name] for name in warm if warm[name] < HOPELESS * best}
    calls |= {"probops": workload.ours, "copy": workload.data.copy}

    repeats = {name: 1 + int(SHORTEST / bench.seconds(call, 2)) for name, call in calls.items()}
    times = {name: [] for name in calls}
    for _ in range(ROUNDS if best < 0.2 else 3):
        for name, call in calls.items():
            time.sleep(PAUSE)
            if repeats[name] > 1 or best < 0.2:
                call()  # Wakes the contender's own threads.
            times[name].append(bench.seconds(call, repeats[name]))
    return {name: statistics.median(seconds) for name, seconds in times.items()}
