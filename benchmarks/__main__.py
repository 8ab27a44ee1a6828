"""Time probops beside its peers, and print the ratios.

A ratio is the fastest peer's median time over ours. Calls are warm and interleaved, validation is
off on every side, and construction is included except in the group "call".
"""

import argparse
import statistics
import tempfile

import probops as po
from benchmarks import (
    accuracy,
    elementwise,
    families,
    fits,
    gradient,
    low_rank,
    models,
    scaling,
    startup,
    structure,
)
from benchmarks.timing import Bench, measure
from probops.kernels.llvm import machine

GROUPS = {
    "density": elementwise.density,
    "layouts": elementwise.layouts,
    "tails": elementwise.tails,
    "sample": elementwise.sample,
    "gradient": gradient.workloads,
    "families": families.workloads,
    "lowrank": low_rank.workloads,
    "factors": low_rank.methods,
    "structure": structure.workloads,
    "call": elementwise.call,
}
REPORTS = {
    "models": models.report,
    "methods": structure.report,
    "fits": fits.report,
    "posteriors": fits.posteriors,
    "coverage": fits.coverage,
    "scaling": scaling.report,
    "startup": startup.report,
    "accuracy": accuracy.report,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS | REPORTS)}; default all")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--dtype", choices=["float64", "float32"], default="float64")
    parser.add_argument("--log2-size", type=int, help="default 22 on the CPU, 26 on a GPU")
    parser.add_argument(
        "--validate", action="store_true", help="ours alone, in density, layouts and tails"
    )
    parser.add_argument("--avx2", action="store_true", help="compile ours alone without AVX-512")
    args = parser.parse_args()
    if unknown := set(args.groups) - set(GROUPS | REPORTS):
        parser.error(f"no group {', '.join(unknown)}")
    size = 2 ** (args.log2_size or (26 if args.device == "gpu" else 22))
    bench = Bench(args.device, args.dtype, size, args.validate)
    folder = tempfile.TemporaryDirectory()  # So that a first call compiles.
    po.config(cache=folder.name)
    if args.avx2:
        older = machine.Machine(machine.current().triple, "haswell", "+sse4.1,+avx,+avx2,+fma")
        machine.current = lambda: older

    for group in args.groups or GROUPS | REPORTS:
        print(f"\n{group}, {args.dtype}, {args.device}")
        if group in REPORTS:
            REPORTS[group](bench)
            continue
        print(f"{'workload':34}{'ours, ms':>10}{'copy':>10}{'best peer':>12}{'':16}{'ratio':>6}")
        ratios = []
        for workload in GROUPS[group](bench):
            times = measure(bench, workload)
            ours, copy = times.pop("probops"), times.pop("copy")
            best = min(times, key=times.get)
            ratios.append(times[best] / ours)
            cells = f"{1e3 * ours:10.4g}{1e3 * copy:10.4g}{1e3 * times[best]:12.4g}  {best:14}"
            print(f"{workload.name:34}{cells}{ratios[-1]:6.2f}", flush=True)
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


main()
