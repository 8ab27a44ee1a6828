"""Plots, and the HTML that notebooks show. Matplotlib is imported only when something is drawn."""

from probops.plotting.distributions import plot_distribution
from probops.plotting.fits import plot_fit
from probops.plotting.operators import plot_operator
from probops.plotting.views import fit_html, object_html

__all__ = ["fit_html", "object_html", "plot_distribution", "plot_fit", "plot_operator"]
