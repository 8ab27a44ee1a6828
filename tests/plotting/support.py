import tracemalloc

import pytest
from matplotlib.figure import Figure

import probops as po
from probops.formula import real

on_real_devices = pytest.mark.not_simulated


class OnlyDensity(po.Continuous):
    """A normal with a mean of ``3 * third``, where no parameter gives its place away."""

    domains = {"third": real}
    support = real

    @staticmethod
    def _log_prob(x, third):
        return -((x - 3 * third) ** 2) / 2 - 0.9189385332046727


def axes():
    return Figure().subplots()


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def with_peak_bytes(call):
    """Of a second call: the first imports modules."""
    call()
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
