"""Numba and probops share llvmlite. The argument names the one that is imported and used first."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor


def use_numba(number):
    import numba

    assert numba.njit(lambda x: math.sqrt(x) + number)(4.0) == 2 + number


def use_probops(number):
    from tests.runtime.scenarios import forget_kernels, own_family

    assert own_family(number)(3).log_prob(1) == number - 3
    forget_kernels()


if __name__ == "__main__":
    users = [use_numba, use_probops][:: 1 if sys.argv[1] == "numba" else -1]
    for use in users * 2:
        use(0)
    with ThreadPoolExecutor(4) as pool:
        for running in [pool.submit(use, number) for number in range(6) for use in users]:
            running.result()
