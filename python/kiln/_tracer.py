"""The stand-in for an array that a function receives while it is traced."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from kiln import _numpy
from kiln._trace import Traced, TracingError, current

_METHODS = """all any argmax argmin argsort clip copy cumprod cumsum diagonal dot max mean min
    nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var""".split()


def _operator(symbol: str, reflected: bool = False) -> Callable[..., Any]:
    def apply(self: Operators, *other: Any) -> Any:
        return self._operate(symbol, *((*other, self) if reflected else (self, *other)))

    return apply


def _binary(symbol: str) -> tuple[Callable[..., Any], ...]:
    def assign(self: Any, other: Any) -> Any:
        return self._keep_type(self._operate(symbol, self, other))

    return _operator(symbol), _operator(symbol, reflected=True), assign


class Operators:
    """Python's operators, by their symbols. `x += y` rebinds x, and changes no array."""

    __slots__ = ()
    __array_priority__ = 100
    __hash__ = None  # type: ignore[assignment]

    def _operate(self, symbol: str, *operands: Any) -> Any:
        raise NotImplementedError

    def _keep_type(self: Any, result: Any) -> Any:
        """An in-place operator keeps the dtype of an array, but not that of a scalar."""
        if self.ndim == 0 or result.dtype == self.dtype:
            return result
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise TypeError(f"an in-place operator cannot put {result.dtype} in {self.dtype}")
        return np.positive(result, dtype=self.dtype)

    __add__, __radd__, __iadd__ = _binary("+")
    __sub__, __rsub__, __isub__ = _binary("-")
    __mul__, __rmul__, __imul__ = _binary("*")
    __truediv__, __rtruediv__, __itruediv__ = _binary("/")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary("//")
    __mod__, __rmod__, __imod__ = _binary("%")
    __pow__, __rpow__, __ipow__ = _binary("**")
    __matmul__, __rmatmul__, __imatmul__ = _binary("@")
    __and__, __rand__, __iand__ = _binary("&")
    __or__, __ror__, __ior__ = _binary("|")
    __xor__, __rxor__, __ixor__ = _binary("^")
    __lshift__, __rlshift__, __ilshift__ = _binary("<<")
    __rshift__, __rrshift__, __irshift__ = _binary(">>")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_operator, ("==", "!="))
    __neg__, __pos__, __invert__ = map(_operator, "-+~")

    def __abs__(self: Any) -> Any:
        return np.abs(self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __len__(self: Any) -> int:
        if self.ndim == 0:
            raise TypeError("a scalar has no length")
        return int(self.shape[0])

    def __iter__(self: Any) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __setitem__(self, index: Any, values: Any) -> NoReturn:
        raise TracingError(
            "Kiln's arrays do not change: in a jitted function, write `x = x.at[index].set(v)`"
        )


def operate(symbol: str, *operands: Any) -> Any:
    trace = current()
    return trace.apply(trace.graph.operator, symbol, *operands)


class Tracer(Traced, Operators):
    __slots__ = ()

    @property
    def dtype(self) -> np.dtype:
        return self.value.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        """Integers, and a traced integer for a size that is dynamic."""
        sizes: tuple[Any, ...] = self.owner.wrap(self.value.shape)
        return sizes

    @property
    def ndim(self) -> int:
        return self.value.ndim

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return _numpy.call("transpose", self)

    @property
    def mT(self) -> Any:
        return _numpy.call("matrix_transpose", self)

    @property
    def at(self) -> Place:
        return Place(self, ...)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return _numpy.call("asarray", self, np.dtype(dtype))

    def view(self, dtype: Any) -> Any:
        return _numpy.call("view", self, np.dtype(dtype))

    def reshape(self, *shape: Any, **keywords: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **keywords)

    def transpose(self, *axes: Any) -> Any:
        return _numpy.call("transpose", self, axes[0] if len(axes) == 1 else axes or None)

    def __copy__(self, memo: Any = None) -> Tracer:
        return self

    __deepcopy__ = __copy__

    def flatten(self) -> Any:
        return _numpy.call("ravel", self)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return lambda *args, **keywords: getattr(np, name)(self, *args, **keywords)
        if name in ("item", "tolist"):
            self._refuse(_NUMBER)
        raise AttributeError(f"a traced array has no attribute {name!r}")

    def __getitem__(self, index: Any) -> Any:
        trace = current()
        return trace.apply(trace.graph.index, self, index)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        return _numpy.apply_ufunc(ufunc, method, args, keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return _numpy.apply_function(function, args, keywords)

    def _operate(self, symbol: str, *operands: Any) -> Any:
        first, last = operands[0], operands[-1]
        if symbol in ("==", "!="):
            are_traced = isinstance(first, Tracer) and isinstance(last, Tracer)
            if are_traced and first.value.is_weak and first.value.same_size(last.value):
                return symbol == "=="
            if last is None or isinstance(last, str):
                return NotImplemented
        return operate(symbol, *operands)

    def _refuse(self, advice: str) -> NoReturn:
        # NumPy swallows some of these errors, so the trace must remember.
        self.owner.needs_numbers |= self.value.is_weak
        self.owner.refusal = f"{self!r} has no value until the function runs. {advice}"
        raise TracingError(self.owner.refusal)

    def __bool__(self) -> NoReturn:
        self._refuse(
            "In place of `if`, `and`, `or` or `while`, use np.where, &, |, kiln.cond or "
            "kiln.while_loop; or name the argument in static_argnums."
        )

    def __index__(self) -> NoReturn:
        self._refuse(_NUMBER)

    __int__ = __float__ = __complex__ = __round__ = __index__

    def __hash__(self) -> NoReturn:  # type: ignore[override]
        self._refuse(_NUMBER)

    def __array__(self, *args: Any, **keywords: Any) -> NoReturn:
        self._refuse(
            "Write kiln.asarray(constant)[traced] for constant[traced], kiln.asarray for "
            "np.asarray and np.array, a = kiln.asarray(a).at[index].set(v) for a[index] = v, and "
            "x.astype(dtype) for a cast. For SciPy's logsumexp, softmax and solve_triangular use "
            "kiln.special; for anything else, kiln.callback."
        )

    def __format__(self, specification: str) -> str:
        self.owner.needs_numbers |= self.value.is_weak
        return repr(self)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return f"Traced({self.dtype}{list(self.value.shape)})".replace("an integer", "?")


_NUMBER = (
    "Keep it as an array and use NumPy's functions, with like=x for np.zeros and np.arange, "
    "x.shape[0] for len(x) and a = kiln.asarray(a).at[index].set(v) for a[index] = v; or name the "
    "argument in static_argnums."
)


class Place:
    """`x.at[index]`. Each update gives a new array; where indices repeat, the last `set` wins."""

    def __init__(self, array: Tracer, index: Any) -> None:
        self._array = array
        self._index = index

    def __getitem__(self, index: Any) -> Place:
        return Place(self._array, index)

    def _update(self, method: str, values: Any) -> Any:
        trace = current()
        return trace.apply(trace.graph.update_at, self._array, self._index, method, values)

    def set(self, values: Any) -> Any:
        return self._update("set", values)

    def add(self, values: Any) -> Any:
        return self._update("add", values)

    def multiply(self, values: Any) -> Any:
        return self._update("multiply", values)

    def min(self, values: Any) -> Any:
        return self._update("min", values)

    def max(self, values: Any) -> Any:
        return self._update("max", values)
