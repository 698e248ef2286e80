"""An ndarray's operators and methods, for traced arrays and kiln.Array alike."""

from __future__ import annotations

import importlib
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kiln._dtypes import real_dtype
from kiln._tracing.refusals import TracingError
from kiln._tracing.steps import Pairs, Reinterpret

Function = Callable[..., Any]

# Python's loop over more rows than this would build a graph that takes many minutes to compile.
MOST_ITERATED = 1_000_000


def _operator(symbol: str, reflected: bool = False) -> Function:
    def apply(self: Methods, *other: Any) -> Any:
        return self._operate(symbol, *((*other, self) if reflected else (self, *other)))

    return apply


def _binary(symbol: str) -> tuple[Function, Function]:
    return _operator(symbol), _operator(symbol, reflected=True)


def _method(function: Function) -> Function:
    def apply(self: Methods, *args: Any, **keywords: Any) -> Any:
        return self._apply(function, self, *args, **keywords)

    return apply


def _methods(names: str) -> list[Function]:
    return [_method(getattr(np, name)) for name in names.split()]


def _part(function: Function) -> property:
    def assign(self: Any, values: Any) -> None:
        self._apply(function, self)[...] = values

    return property(_method(function), assign)


def _in_place(ufunc: np.ufunc) -> Function:
    def apply(self: Any, other: Any) -> Any:
        return NotImplemented if self._is_scalar else ufunc(self, other, out=self)

    return apply


class Methods:
    """Those that change nothing."""

    __slots__ = ()
    __array_priority__ = 100
    __hash__ = None  # type: ignore[assignment]

    def _operate(self, symbol: str, *operands: Any) -> Any:
        raise NotImplementedError

    def _apply(self, function: Function, /, *args: Any, **keywords: Any) -> Any:
        """One of NumPy's functions."""
        raise NotImplementedError

    __add__, __radd__ = _binary("+")
    __sub__, __rsub__ = _binary("-")
    __mul__, __rmul__ = _binary("*")
    __truediv__, __rtruediv__ = _binary("/")
    __floordiv__, __rfloordiv__ = _binary("//")
    __mod__, __rmod__ = _binary("%")
    __pow__, __rpow__ = _binary("**")
    __matmul__, __rmatmul__ = _binary("@")
    __and__, __rand__ = _binary("&")
    __or__, __ror__ = _binary("|")
    __xor__, __rxor__ = _binary("^")
    __lshift__, __rlshift__ = _binary("<<")
    __rshift__, __rrshift__ = _binary(">>")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_operator, ("==", "!="))
    __neg__, __pos__, __invert__, __abs__ = map(_operator, ("-", "+", "~", "abs"))

    all, any, argmax, argmin, argsort = _methods("all any argmax argmin argsort")
    cumprod, cumsum, diagonal, dot, max = _methods("cumprod cumsum diagonal dot max")
    mean, min, nonzero, prod, ravel = _methods("mean min nonzero prod ravel")
    repeat, round, searchsorted, squeeze = _methods("repeat round searchsorted squeeze")
    std, sum, swapaxes, take, trace, var = _methods("std sum swapaxes take trace var")
    argpartition, choose = _methods("argpartition choose")
    real, imag = _part(np.real), _part(np.imag)
    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *(f"{year}.12" for year in range(2021, 2026))):
            raise ValueError(f"Kiln has no version {api_version} of the array API")
        return importlib.import_module("kiln._array_api")

    def to_device(self, device: Any, /, *, stream: None = None) -> Any:
        if stream is not None:
            raise ValueError("to_device takes no stream")
        return self.__array_namespace__().asarray(self, device=device)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __iter__(self: Any) -> Iterator[Any]:
        if self.ndim == 0:
            raise TypeError("a scalar is not iterable")
        count = operator.index(self.shape[0])
        if count > MOST_ITERATED:
            raise TracingError(
                f"Python may loop over at most {MOST_ITERATED:,} rows of a Kiln array, not "
                f"{count:,}: use np.sum and its like, or kiln.scan"
            )
        return (self[i] for i in range(count))

    def __contains__(self: Any, item: Any) -> bool:
        return bool((self == item).any())

    @property
    def size(self: Any) -> Any:
        return math.prod(self.shape)

    @property
    def itemsize(self: Any) -> Any:
        return self.dtype.itemsize

    @property
    def nbytes(self: Any) -> Any:
        return self.size * self.itemsize

    def conj(self: Any) -> Any:
        if self.dtype.kind != "c":
            return self
        return self._operate("conj", self)

    conjugate = conj

    @property
    def at(self) -> Place:
        return Place(self, ...)

    def astype(self: Any, dtype: Any, *, casting: Any = "unsafe", copy: bool = True) -> Any:
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(
                f"cannot cast {self.dtype} to {np.dtype(dtype)} by the rule {casting!r}"
            )
        if np.dtype(dtype) == self.dtype and not copy:
            return self
        return self._apply(np.astype, self, np.dtype(dtype))

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        return self._apply(np.clip, self, min, max, out=out)

    def compress(self, condition: Any, *args: Any, **keywords: Any) -> Any:
        return self._apply(np.compress, condition, self, *args, **keywords)

    def view(self: Any, dtype: Any = None) -> Any:
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        is_regrouped = dtype != self.dtype and real_dtype(dtype) == real_dtype(self.dtype)
        return self._view(Pairs(dtype) if is_regrouped else Reinterpret(dtype))

    def reshape(self, *shape: Any, **keywords: Any) -> Any:
        return self._apply(np.reshape, self, shape[0] if len(shape) == 1 else shape, **keywords)

    def transpose(self, *axes: Any) -> Any:
        return self._apply(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self: Any, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def __copy__(self, memo: Any = None) -> Any:
        return self._apply(np.astype, self, self.dtype)  # type: ignore[attr-defined]

    __deepcopy__ = __copy__


class Writing:
    """Those that an array has and a scalar lacks. Without them, `s += 1` rebinds `s`."""

    __slots__ = ()

    __iadd__, __isub__, __imul__ = map(_in_place, (np.add, np.subtract, np.multiply))
    __itruediv__, __ifloordiv__ = map(_in_place, (np.divide, np.floor_divide))
    __imod__, __imatmul__, __ipow__ = map(_in_place, (np.remainder, np.matmul, np.power))
    __iand__, __ior__, __ixor__ = map(_in_place, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))
    __ilshift__, __irshift__ = map(_in_place, (np.left_shift, np.right_shift))
    put = _method(np.put)

    def __len__(self: Any) -> int:
        if self.ndim == 0:
            raise TypeError("a scalar has no length")
        return operator.index(self.shape[0])

    def fill(self: Any, value: Any) -> None:
        if np.ndim(value):
            raise ValueError("fill takes a scalar")
        self[...] = value

    def sort(self: Any, axis: int = -1, kind: Any = None, **keywords: Any) -> None:
        self[...] = self._apply(np.sort, self, operator.index(axis), kind, **keywords)

    def partition(self: Any, kth: Any, axis: int = -1, kind: Any = "introselect") -> None:
        self[...] = self._apply(np.partition, self, kth, operator.index(axis), kind)

    @property
    def flat(self) -> Flat:
        return Flat(self)

    @flat.setter
    def flat(self, values: Any) -> None:
        Flat(self)[:] = values


class Flat:
    """`x.flat`: the elements in row-major order, which reads copy and writes change."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __len__(self) -> int:
        return operator.index(self._array.size)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __eq__(self, other: Any) -> Any:
        return self[:] == other

    def __ne__(self, other: Any) -> Any:
        return self[:] != other

    def __getitem__(self, index: Any) -> Any:
        return self._array.flatten()[index]

    def __setitem__(self, index: Any, values: Any) -> None:
        flat = self._array.flatten()
        if np.ndim(values) and np.ndim(flat[index]):  # NumPy repeats or drops values to fit.
            values = np.resize(values, np.shape(flat[index]))
        self._array[...] = flat.at[index].set(values).reshape(self._array.shape)


class Place:
    """`x.at[index]`. Each update gives a new array; where indices repeat, the last `set` wins."""

    def __init__(self, array: Any, index: Any) -> None:
        self._array = array
        self._index = index

    def __getitem__(self, index: Any) -> Place:
        return Place(self._array, index)

    def set(self, values: Any) -> Any:
        return self._array._updated(self._index, "set", values)

    def add(self, values: Any) -> Any:
        return self._array._updated(self._index, "add", values)

    def multiply(self, values: Any) -> Any:
        return self._array._updated(self._index, "multiply", values)

    def min(self, values: Any) -> Any:
        return self._array._updated(self._index, "min", values)

    def max(self, values: Any) -> Any:
        return self._array._updated(self._index, "max", values)
