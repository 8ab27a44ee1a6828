"""An array that, like CuPy's, mixes with no NumPy array and never turns into a scalar."""

from types import SimpleNamespace

import numpy as np

METHODS = "all any argmax astype copy diagonal max mean min prod reshape std sum swapaxes transpose"
METHODS += " argmin take"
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


def lifted(function, needs_an_array=False):
    def call(*args, **options):
        if needs_an_array and not isinstance(args[0], ndarray):
            raise TypeError(f"{function.__name__} needs a cupy.ndarray, not {type(args[0])}")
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
        self.host[_index(index)] = unwrap(value)

    def __format__(self, spec):
        return format(self.host, spec)


def _index(index):
    entries = index if isinstance(index, tuple) else (index,)
    entries = tuple(e.host if isinstance(e, ndarray) else e for e in entries)
    return entries if any(e is ... for e in entries) else (*entries, ...)


def _binary(name):
    call = lifted(getattr(np.ndarray, name))

    def method(self, other):
        is_foreign = not isinstance(other, ndarray) and getattr(other, "__array_ufunc__", 0) is None
        return NotImplemented if is_foreign else call(self, other)

    return method


for _name in [*METHODS.split(), "conj"]:
    setattr(ndarray, _name, lifted(getattr(np.ndarray, _name)))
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
