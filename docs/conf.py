"""Builds the manual, and the reference from the docstrings: ``sphinx-build docs build/docs``."""

import probops

project, release = "probops", probops.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
default_role = "code"
myst_heading_anchors = 3
autodoc_typehints = "none"
napoleon_use_ivar = True
# A class shows what it inherits from private bases, and refers to the public ones for the rest.
autodoc_default_options = {
    "members": True,
    "imported-members": True,
    "inherited-members": "Distribution,LinearOperator,Bijector,Parametrized,BaseException,object",
    "exclude-members": "domains,support",
}
