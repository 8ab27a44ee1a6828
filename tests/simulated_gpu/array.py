"""An array that, like CuPy's, mixes with no NumPy array and never turns into a scalar."""

from types import SimpleNamespace

import numpy as np

# The methods that probops may use, and the keywords that CuPy 14 gives each.
METHODS = {
    **dict.fromkeys(["all", "any", "max", "min", "argmax", "argmin"], "axis out keepdims"),
    **dict.fromkeys(["mean", "prod", "sum"], "axis dtype out keepdims"),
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


def unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(unwrap, value))
    return value.host if isinstance(value, ndarray) else value


def wrap(value):
    if isinstance(value, list | tuple):
        return tuple(map(wrap, value))
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def first_is_an_array(args):
    return isinstance(args[0], ndarray)


def all_are_arrays(args):
    return all(isinstance(arg, ndarray) for arg in args)


def all_are_elementwise(args):
    """CuPy's ufuncs and operators take no list, and no None."""
    return all(isinstance(arg, ndarray | int | float | complex | np.generic) for arg in args)


def lifted(function, accepts=lambda args: True, keywords=""):
    def call(*args, **options):
        if not accepts(args) or not set(options) <= set(keywords.split()):
            kinds = [type(arg).__name__ for arg in args]
            raise TypeError(f"CuPy's {function.__name__} does not take {[*kinds, *options]}")
        with np.errstate(all="ignore"):
            return wrap(function(*unwrap(args), **{k: unwrap(v) for k, v in options.items()}))

    return call


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, host):
        self.host = host

    shape = property(lambda self: self.host.shape)
    strides = property(lambda self: self.host.strides)
    dtype = property(lambda self: self.host.dtype)
    ndim = property(lambda self: self.host.ndim)
    size = property(lambda self: self.host.size)
    T = property(lambda self: wrap(self.host.T))
    real = property(lambda self: wrap(self.host.real))

    @property
    def data(self):
        owner = self.host
        while getattr(owner, "base", None) is not None:
            owner = owner.base
        return SimpleNamespace(mem=owner, ptr=self.host.ctypes.data)

    def get(self):
        return self.host.copy()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __getitem__(self, index):
        return wrap(self.host[_index(index)])

    def __setitem__(self, index, value):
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


def _binary(name):
    call = lifted(getattr(np.ndarray, name), all_are_elementwise)

    def method(self, other):
        is_foreign = not isinstance(other, ndarray) and getattr(other, "__array_ufunc__", 0) is None
        return NotImplemented if is_foreign else call(self, other)

    return method


for _name, _keywords in METHODS.items():
    setattr(ndarray, _name, lifted(getattr(np.ndarray, _name), keywords=_keywords))
for _name in ["neg", "abs", "invert", "bool", "int", "float", "len", "repr"]:
    setattr(ndarray, f"__{_name}__", lifted(getattr(np.ndarray, f"__{_name}__")))
for _name in [
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
    *(p + n for n in OPERATORS.split() for p in ("", "r", "i")),
]:
    setattr(ndarray, f"__{_name}__", _binary(f"__{_name}__"))
