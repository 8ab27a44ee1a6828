"""Check this installation of probops, and print a report to paste into a bug report."""

import argparse
import sys

from probops.arrays.devices import cupy_module
from probops.testing.installation import report


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m probops.testing", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    device = parser.parse_args().device
    if device == "gpu":
        try:
            cupy_module().zeros(1)
        except (ImportError, RuntimeError) as error:
            parser.exit(2, f"There is no usable GPU: {error}\n")
    return 0 if report(device) else 1


if __name__ == "__main__":
    sys.exit(main())
