"""Compiled random programs against the same functions on arrays, and against their differences."""

import numpy as np
import pytest

import probops as po
from tests.graph.random_programs import Program
from tests.support import assert_same, few_on_the_stand_in


@few_on_the_stand_in("seed", range(40), keep=range(3))
def test_small_programs(seed, target):
    Program(seed).check()


@pytest.mark.not_simulated
@pytest.mark.parametrize("seed", range(6))
def test_programs_that_fill_vectors(seed, each_machine):
    Program(seed, "long" if seed % 2 else "medium").check()


@pytest.mark.cpu_only
@pytest.mark.parametrize("seed", range(3))
def test_programs_that_threads_share(seed):
    program = Program(seed, "large")
    program.check()
    compiled, found = po.value_and_grad(program.total, len(program.inputs) - 1), []
    for threads in 1, 3:
        with po.config(threads=threads):
            found.append(np.append(*compiled(*program.inputs)))
    assert_same(*found)
