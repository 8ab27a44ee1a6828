"""What to write for the functions that users reach for, and that cannot be traced."""

from types import FrameType

BESIDE_SCIPY = "Write it with NumPy, the ufuncs of scipy.special, or the distributions of probops."

_LOG_TOTAL = "np.logaddexp.reduce(x, axis, keepdims=True)"
_INSTEAD = {
    "logsumexp": "np.logaddexp.reduce(x, axis)",
    "softmax": f"np.exp(x - {_LOG_TOTAL})",
    "log_softmax": f"x - {_LOG_TOTAL}",
    "cholesky": "np.linalg.cholesky",
    **dict.fromkeys(["solve", "solve_triangular", "cho_solve", "cho_factor"], "np.linalg.solve"),
    "lstsq": "np.linalg.solve(a.T @ a, a.T @ b)",
    "lfilter": "the recursion with po.scan",
    "gamma": "np.exp(scipy.special.gammaln(x))",
    "beta": "np.exp(scipy.special.betaln(a, b))",
    "loggamma": "scipy.special.gammaln",
    "gammainc": "po.Gamma(a, 1).cdf(x)",
    "betainc": "po.Beta(a, b).cdf(x)",
    "average": "(weights * x).sum() / weights.sum()",
    **dict.fromkeys(["median", "quantile", "percentile"], "it with the entries of np.sort(x)"),
    **dict.fromkeys(["select", "piecewise", "nonzero", "fill_diagonal"], "np.where(test, a, b)"),
    **dict.fromkeys(["block", "insert"], "np.concatenate"),
    "linspace": "start + (stop - start) * np.linspace(0, 1, n)",
    "empty_like": "np.stack of the entries",
    "copyto": "np.broadcast_to(value, shape) for np.full(shape, value)",
    **dict.fromkeys(["bincount", "at"], "a product with a constant sparse matrix of indicators"),
}


def advice_for(name: str) -> str | None:
    instead = _INSTEAD.get(name.rpartition(".")[2])
    return instead and f"Write {instead}."


def scipy_function(frame: FrameType | None) -> str | None:
    """The public function of SciPy's that the user called, if that is what this frame is in."""
    name = None
    while frame and frame.f_globals.get("__name__", "").startswith(("scipy.", "numpy.")):
        if frame.f_globals["__name__"].startswith("scipy."):
            # A decorator's frame has the function that it wraps among its variables.
            wrapped = frame.f_locals.get("f") if frame.f_code.co_name == "wrapper" else None
            name = getattr(wrapped, "__name__", frame.f_code.co_name)
        frame = frame.f_back
    return name
