"""The methods whose work is done in layers above their classes. `probops/__init__.py` sets them."""

from collections.abc import Callable
from typing import Any

fit_class: Callable[..., Any]
"""`Distribution.fit`."""
plot_distribution: Callable[..., Any]
plot_operator: Callable[..., Any]
plot_fit: Callable[..., Any]
object_html: Callable[[Any], str]
fit_html: Callable[[Any], str]
normal: Callable[..., Any]
"""`MultivariateNormal`, whose methods make the blocks of a covariance again from a pickle."""
affine_image: Callable[..., Any]
"""``a * X + b`` and the like."""
to_scipy: Callable[[Any], Any]
