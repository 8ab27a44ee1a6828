"""The HTML of distributions, bijectors and operators."""

from html import escape

from probops.backend.objects import Parametrized
from probops.fitting import Fit


def fit_html(fit: Fit) -> str:
    return f"<pre>{escape(fit.summary())}</pre>"


def object_html(obj: Parametrized) -> str:
    return f"<code>{escape(repr(obj))}</code>"
