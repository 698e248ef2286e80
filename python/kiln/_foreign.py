"""Which of other libraries' objects Kiln may treat as plain arrays."""

import sys
from typing import Any

import numpy as np

from kiln import _interop, _native

_PROTOCOLS = ("__dlpack__", "__cuda_array_interface__", "__array__", "__array_interface__")
# A subclass of ndarray with one of these, or with its own form of a method, computes otherwise.
_HOOKS = {"__array_ufunc__", "__array_function__", "__getitem__", "__setitem__", "__mul__"}


def is_array(item: Any) -> bool:
    return any(hasattr(type(item), name) for name in _PROTOCOLS)


def opts_out(item: Any) -> bool:
    """Whether an operator must be left to this operand, by NumPy's rule."""
    return getattr(type(item), "__array_ufunc__", True) is None


class PlainSubclass(np.ndarray):
    """The base of Kiln's own subclasses, which compute as any ndarray does."""


def has_own_rules(item: Any) -> bool:
    """True of what carries labels, units or a mask, as the arrays of pandas and xarray do."""
    kind = type(item)
    if issubclass(kind, PlainSubclass):
        return False
    if issubclass(kind, np.ndarray):
        added = kind.__mro__[: kind.__mro__.index(np.ndarray)]
        names = (name for base in added if base is not np.memmap for name in vars(base))
        return any(n in _HOOKS or (n[0] != "_" and hasattr(np.ndarray, n)) for n in names)
    if issubclass(kind, _native.Array) or hasattr(kind, "__cuda_array_interface__"):
        return False
    return getattr(kind, "__array_ufunc__", None) is not None and hasattr(kind, "to_numpy")


def adopt_plain(item: Any) -> Any:
    """As `_interop.adopt`, for an array that Python code is about to compute with."""
    if type(item) is not np.ndarray and has_own_rules(item):
        advice = "its .to_numpy()" if hasattr(item, "to_numpy") else "a plain ndarray"
        raise TypeError(
            f"a {type(item).__name__} computes by rules of its own, which Kiln would lose: "
            f"pass {advice}"
        )
    array = _interop.adopt(item)
    if type(array) is np.ndarray and array is not item and array.base is None:
        # Nothing written to a copy would reach the original.
        array = array.view()
        array.flags.writeable = False
    return array


def is_sparse(item: Any) -> bool:
    """True of SciPy's sparse matrices, and of what stands for one in a trace."""
    return hasattr(type(item), "toarray") and hasattr(item.__class__, "tocsr")


def is_asked_by_sparse() -> bool:
    """Whether SciPy's sparse product called the caller.

    It knows none of NumPy's protocols, and leaves a product to the other operand only if that is
    no ndarray and converts to one object.
    """
    return sys._getframe(2).f_code.co_name == "_matmul_dispatch"
