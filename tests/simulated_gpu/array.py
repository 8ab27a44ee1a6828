"""An array that, like CuPy's, mixes with no NumPy array and never turns into a scalar."""

import sys
from types import SimpleNamespace

import numpy as np

from tests.simulated_gpu.device import Device, getDevice, launches

# The methods that probops may use, and the keywords that CuPy 14 gives each.
METHODS = {
    **dict.fromkeys(["all", "any", "max", "min", "argmax", "argmin"], "axis out keepdims"),
    **dict.fromkeys(["mean", "prod", "sum"], "axis dtype out keepdims"),
    "cumsum": "axis dtype out",
    "round": "decimals out",
    **dict.fromkeys(["conj", "transpose"], ""),
    "astype": "dtype order copy",
    "copy": "order",
    "diagonal": "offset axis1 axis2",
    "reshape": "order",
    "squeeze": "axis",
    "std": "axis dtype out ddof keepdims",
    "swapaxes": "axis1 axis2",
    "take": "indices axis out",
}
OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor"
COMPARISONS = "lt le gt ge eq ne"
_UFUNC_NAMES = (
    "add subtract multiply divide floor_divide remainder power matmul bitwise_and bitwise_or "
    "bitwise_xor less less_equal greater greater_equal equal not_equal"
)
UFUNCS = {
    f"__{own}__": getattr(np, name)
    for own, name in zip(f"{OPERATORS} {COMPARISONS}".split(), _UFUNC_NAMES.split(), strict=True)
}
# These launch nothing, so they work from any device, and a result stays where its source is.
VIEWS = {
    *["broadcast_arrays", "broadcast_to", "diagonal", "moveaxis", "reshape", "squeeze"],
    *["swapaxes", "transpose", "__bool__", "__float__", "__int__", "__len__", "__repr__"],
}
# These move values or leave them to a CUDA library. All else flushes float32 subnormals.
EXACT = VIEWS | {
    *["ascontiguousarray", "concatenate", "copy", "stack", "take", "tril", "triu", "where"],
    *["empty", "__matmul__", "__rmatmul__", "cholesky", "qr", "svd", "solve_triangular"],
}


def unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(unwrap, value))
    return value.host if isinstance(value, ndarray) else value


def wrap(value, device=None):
    if isinstance(value, list | tuple):
        return tuple(wrap(entry, device) for entry in value)
    is_array = isinstance(value, np.ndarray | np.generic)
    return ndarray(np.asarray(value), device) if is_array else value


def flushed(value, in_place=False):
    """With float32 subnormals as 0, which is how CuPy's own kernels read and write them."""
    if getattr(value, "dtype", None) != np.float32:
        return value
    with np.errstate(all="ignore"):
        is_subnormal = (abs(value) < 2.0**-126) & (value != 0)
    if not is_subnormal.any():
        return value
    array = np.asarray(value) if in_place else np.array(value)
    array[is_subnormal] *= 0
    return array


def launch(name, *operands):
    launches[name] += 1
    check_devices(operands)


def check_devices(operands):
    for operand in operands:
        if isinstance(operand, list | tuple):
            check_devices(operand)
        elif isinstance(operand, ndarray) and operand.device.id != getDevice():
            raise ValueError("The device where the array resides is different from the current")


def first_is_an_array(args):
    return isinstance(args[0], ndarray)


def all_are_arrays(args):
    return all(isinstance(arg, ndarray) for arg in args)


def all_are_elementwise(args):
    """CuPy's ufuncs and operators take no list, and no None."""
    return all(isinstance(arg, ndarray | int | float | complex | np.generic) for arg in args)


def lifted(function, accepts=lambda args: True, keywords=""):
    name = function.__name__
    is_in_place = name.removeprefix("__i").removesuffix("__") in OPERATORS.split()

    def call(*args, **options):
        if not accepts(args) or not set(options) <= set(keywords.split()):
            kinds = [type(arg).__name__ for arg in args]
            raise TypeError(f"CuPy's {name} does not take {[*kinds, *options]}")
        if name not in VIEWS:
            launch(name, *([] if name == "copy" else args), *options.values())
        hosts, options = unwrap(args), {k: unwrap(v) for k, v in options.items()}
        is_copy = name == "astype" and hosts[0].dtype == (*hosts, options.get("dtype"))[1]
        with np.errstate(all="ignore"):
            if name in EXACT or is_copy:
                return wrap(function(*hosts, **options), args[0].device if name in VIEWS else None)
            hosts = [flushed(host, is_in_place and i == 0) for i, host in enumerate(hosts)]
            return wrap(flushed(function(*hosts, **options), in_place=True))

    return call


class ndarray:
    __hash__ = None

    def __init__(self, host, device=None):
        self.host, self.device = host, device or Device()

    def __reduce__(self):
        return ndarray, (self.host,)

    shape = property(lambda self: self.host.shape)
    strides = property(lambda self: self.host.strides)
    dtype = property(lambda self: self.host.dtype)
    ndim = property(lambda self: self.host.ndim)
    size = property(lambda self: self.host.size)
    T = property(lambda self: wrap(self.host.T, self.device))
    real = property(lambda self: wrap(self.host.real, self.device))

    @property
    def data(self):
        owner = self.host
        while getattr(owner, "base", None) is not None:
            owner = owner.base
        return SimpleNamespace(mem=owner, ptr=self.host.ctypes.data)

    def tolist(self):
        return self.host.tolist()

    def get(self):
        return self.host.copy()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        """CuPy leaves arrays that it does not know to their own class. Only operators get here."""
        if any(map(_is_foreign, inputs)):
            return NotImplemented
        if method != "__call__" or ufunc not in UFUNCS.values():
            raise TypeError(f"call CuPy's own {ufunc.__name__}, not NumPy's")
        if ufunc.__name__.startswith(("less", "greater", "equal", "not_equal")):
            # NumPy's scalars make arrays of themselves to compare.
            inputs = [x[()] if isinstance(x, np.ndarray) else x for x in inputs]
        return lifted(ufunc, all_are_elementwise)(*inputs, **options)

    def __array_function__(self, function, types, args, options):
        """NumPy's functions go to CuPy's of the same name."""
        own = getattr(sys.modules["cupy"], function.__name__, function._implementation)
        is_foreign = any(kind not in (ndarray, np.ndarray) for kind in types)
        return NotImplemented if is_foreign else own(*args, **options)

    def __getitem__(self, index):
        if any(isinstance(entry, np.ndarray | list) for entry in _index(index)):
            launch("take", self, index)
        return wrap(self.host[_index(index)], self.device)

    def __setitem__(self, index, value):
        launch("put", self, index, value)
        if isinstance(value, ndarray) and value.dtype != self.dtype:
            value = value.astype(self.dtype)
        index, target = _index(index), self.host[_index(index)]
        if any(isinstance(entry, np.ndarray | list) for entry in index):
            # Unlike NumPy, it drops no leading axis of size 1, and repeated indices race.
            spread = np.broadcast_to(unwrap(value), target.shape)
            self.host[index] = spread
            kept = np.array_equal(self.host[index], spread.astype(self.dtype), equal_nan=True)
            assert kept, "CuPy does not say which value a repeated index keeps"
        elif not all_are_elementwise([value]):
            raise TypeError(f"a slice of a CuPy array cannot be set to a {type(value).__name__}")
        else:
            self.host[index] = unwrap(value)

    def __iter__(self):
        return (self[position] for position in range(len(self)))

    def __format__(self, spec):
        return format(self.host, spec)


def _index(index):
    entries = index if isinstance(index, tuple) else (index,)
    entries = tuple(e.host if isinstance(e, ndarray) else e for e in entries)
    return entries if any(e is ... for e in entries) else (*entries, ...)


def _is_foreign(value):
    known = ndarray | np.ndarray | np.generic
    return hasattr(value, "__array_ufunc__") and not isinstance(value, known)


def _binary(name):
    call = lifted(getattr(np.ndarray, name), all_are_elementwise)

    def method(self, other):
        if not _is_foreign(other):
            return call(self, other)
        if other.__array_ufunc__ is None:
            return NotImplemented
        if name not in UFUNCS:
            raise TypeError(f"CuPy's {name} does not take a {type(other).__name__}")
        return UFUNCS[name](self, other)

    return method


for _name, _keywords in METHODS.items():
    setattr(ndarray, _name, lifted(getattr(np.ndarray, _name), keywords=_keywords))
for _name in ["neg", "pos", "abs", "invert", "bool", "int", "float", "len", "repr"]:
    setattr(ndarray, f"__{_name}__", lifted(getattr(np.ndarray, f"__{_name}__")))
for _name in [*COMPARISONS.split(), *(p + n for n in OPERATORS.split() for p in ("", "r", "i"))]:
    setattr(ndarray, f"__{_name}__", _binary(f"__{_name}__"))
