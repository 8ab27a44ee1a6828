"""The log-likelihood with its gradients by every continuous parameter."""

import jax
import torch

from benchmarks.elementwise import WITH_TAILS, draws, moved
from benchmarks.timing import Workload


def workload(bench, family, kind, shape):
    parameters = family.parameters(shape)
    # At the true parameters the gradient is a sum that cancels, and the peers' float32 loses it.
    arrays = draws(family, parameters, bench.size), *parameters[:-1], 1.01 * parameters[-1]
    # The data comes first, and a binomial's count has no gradient.
    free = tuple(range(1 + (family.name == "Binomial"), len(arrays)))
    x, *own = bench.own(*arrays)

    def ours():
        return family.ours(*own).value_and_grad(x)

    def by_torch(*tensors):
        tensors = [t.detach().requires_grad_(i in free) for i, t in enumerate(tensors)]
        total = family.torch(*tensors[1:]).log_prob(tensors[0]).sum()
        return total, torch.autograd.grad(total, [tensors[i] for i in free])

    by_jax = jax.jit(jax.value_and_grad(lambda x, *p: family.numpyro(*p).log_prob(x).sum(), free))
    placed = bench.jax(*arrays)
    peers = {"numpyro": lambda: jax.block_until_ready(by_jax(*placed))}
    peers |= bench.torch_peers(by_torch, arrays)

    def last_gradient(result):
        gradients = result[1]
        return list(gradients.values() if isinstance(gradients, dict) else gradients)[-1]

    data = moved(bench, *arrays, *(arrays[i] for i in free[1:])) if shape else x[: bench.size // 2]
    return Workload(f"{family.name}, {kind}", ours, peers, data, compared=last_gradient)


def workloads(bench):
    for family in WITH_TAILS:
        for kind, shape in (("scalar", ()), ("per element", bench.size)):
            yield workload(bench, family, kind, shape)
