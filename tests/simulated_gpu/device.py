"""Two GPUs of different ages, and a count of the work that is launched on them."""

import threading
from collections import Counter

launches = Counter()
"""By name, the kernels and library calls that CuPy would have made."""


class _Current(threading.local):
    ids = (0,)


_current = _Current()


def getDevice():
    return _current.ids[-1]


def getDeviceCount():
    return 2


class Device:
    def __init__(self, device=None):
        self.id = getDevice() if device is None else device

    compute_capability = property(lambda self: ("90", "60")[self.id])

    def __enter__(self):
        _current.ids += (self.id,)
        return self

    def __exit__(self, *error):
        _current.ids = _current.ids[:-1]
