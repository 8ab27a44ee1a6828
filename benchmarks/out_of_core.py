"""A log-likelihood over more data than the workers can hold: ``python -m benchmarks.out_of_core``.

Each chunk is drawn by Dask's own generator when it is needed, so nothing is read from disk.
"""

import argparse
import math
import resource
import sys
import time

import dask.array as da
from distributed import Client, LocalCluster

import probops as po

WORKERS, CHUNK = 2, 2**21
LOC, SCALE = 0.5, 2.0


def peak_bytes():
    """Of this process. Linux's `getrusage` would count the parent's from before `exec`."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with open("/proc/self/status") as status:
        return 1024 * int(next(line for line in status if line.startswith("VmHWM")).split()[1])


def warm_up():
    po.Normal(LOC, SCALE).log_likelihood([0.0] * 100)


def timed(array):
    start = time.perf_counter()
    return float(array.compute()), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=float, default=0.5, help="each worker's memory, in GB")
    limit = int(parser.parse_args().limit * 1e9)
    size = 10 * WORKERS * limit // 8
    x = da.random.default_rng(0).standard_normal(size, chunks=CHUNK)
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": limit}
    with (
        LocalCluster(n_workers=WORKERS, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        client.run(warm_up)
        value, seconds = timed(po.Normal(LOC, SCALE).log_likelihood(x))
        peak = max(client.run(peak_bytes).values())
        squares, plain = timed(((x - LOC) ** 2).sum())

    constant = size * math.log(SCALE * math.sqrt(2 * math.pi))
    direct = -constant - squares / (2 * SCALE**2)
    expected = -constant - size * (1 + LOC**2) / (2 * SCALE**2)
    deviation = math.sqrt(size * (2 + 4 * LOC**2)) / (2 * SCALE**2)
    print(f"data            {x.nbytes / 1e9:.1f} GB in {x.npartitions} chunks")
    print(f"memory limit    {WORKERS} workers of {limit / 1e9:.2f} GB")
    print(f"peak memory     {peak / 1e9:.2f} GB in a worker")
    print(f"time            {seconds:.1f} s; Dask's own sum of squares takes {plain:.1f} s")
    print(f"log-likelihood  {value:.3f}, off that sum's by {abs(value / direct - 1):.1e} of itself")
    print(f"expectation     {expected:.3f}, {abs(value - expected) / deviation:.2f} sd away")
    if not math.isclose(value, direct, rel_tol=1e-12) or abs(value - expected) > 5 * deviation:
        sys.exit("the log-likelihood is wrong")


if __name__ == "__main__":
    main()
