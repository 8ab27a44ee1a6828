"""The draws of a factor model."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from probops.arrays.devices import Array
from probops.arrays.matrices import matvec, transposed
from probops.arrays.passes import extremes
from probops.distributions.multivariate.factor_model.parts import diagonal_and_loadings
from probops.formula import Expr, sqrt
from probops.kernels.launch import evaluate
from probops.kernels.layout import Sizes
from probops.kernels.products import thin_product

if TYPE_CHECKING:
    from probops.distributions.multivariate.elliptical import Elliptical

# Below this, temporaries stay in the cache, and a kernel is not worth compiling.
_MANY_ENTRIES = 1 << 17


def factor_draws(dist: Elliptical, shape: Sizes, noise: Callable[[int], Array]) -> Array | None:
    """Those of the root ``[sqrt(d), u]``, with no temporary. `noise` takes its width."""
    if not (parts := diagonal_and_loadings(dist, dist._operator)):
        return None
    (d, u), n = parts, dist._size
    if max(math.prod(shape) * n, u.size) < _MANY_ENTRIES or 0 in shape or not extremes(d)[0] >= 0:
        return None
    normals = noise(n + u.shape[-1])
    (draws,) = evaluate(_shifted, dist.loc, d, normals[..., :n], dtype=dist.dtype)
    if u.ndim == 2 and draws.size > n:
        thin_product(
            normals.reshape(-1, normals.shape[-1])[:, n:], transposed(u), draws.reshape(-1, n)
        )
    else:
        draws += matvec(u, normals[..., n:])
    return draws


def _shifted(loc: Expr, d: Expr, noise: Expr) -> tuple[Expr]:
    return (loc + sqrt(d) * noise,)
