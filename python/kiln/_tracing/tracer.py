"""The stand-ins for arrays and numbers that a function receives while it is traced."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from kiln import _foreign, _native
from kiln._dtypes import kind_of
from kiln._library import sparse
from kiln._native import Value
from kiln._tracing import functions, refusals, ufuncs
from kiln._tracing.methods import Methods, Writing
from kiln._tracing.refusals import TracingError
from kiln._tracing.steps import Index, Reshape, Step, reshape_shares
from kiln._tracing.trace import Trace, Traced, active, current
from kiln._tracing.views import View

_OF_TWO = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv},
    **{"//": operator.floordiv, "%": operator.mod, "**": operator.pow, "@": operator.matmul},
    **{"&": operator.and_, "|": operator.or_, "^": operator.xor},
    **{"<<": operator.lshift, ">>": operator.rshift, "==": operator.eq, "!=": operator.ne},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
}
_OF_ONE: dict[str, Any] = {"-": operator.neg, "+": operator.pos, "~": operator.invert, "abs": abs}
_OF_ONE["conj"] = operator.methodcaller("conjugate")


def operate(symbol: str, *operands: Any) -> Any:
    if not any(type(x) is Tracer and x.known for x in operands):
        return _operate(symbol, *operands)
    plain: Any = (_OF_ONE if len(operands) == 1 else _OF_TWO)[symbol]
    return current().numbers.follow(plain, operands, lambda: _operate(symbol, *operands))


def _operate(symbol: str, *operands: Any) -> Any:
    trace = current()
    scalars = [x for x in operands if type(x) is Tracer]
    if symbol == "*" and scalars and list in map(type, operands) and is_integer(scalars[0]):
        return operator.mul(*(x if type(x) is list else operator.index(x) for x in operands))
    if not (scalars and any(x.value.is_size for x in scalars)):
        operands = tuple(map(trace.operand, operands))
    if symbol == "//" and all(type(x) in (Tracer, int) for x in operands):
        operands = operands[0], _checked_divisor(operands[1])
    if symbol == "conj":
        operands = tuple(map(trace.array, operands))
        result = trace.call("conj", *operands)
        return trace.wrap(result.value.weakened()) if operands[0].value.is_weak else result
    if symbol == "**" and _is_python_square(*operands):
        return np.square(operands[0])
    result = trace.apply(trace.graph.operator, symbol, *operands)
    return ufuncs.row_major(result) if symbol == "@" and result.ndim == 2 else result


def _checked_divisor(divisor: Any) -> Any:
    """The builder divides by a size with no check, as the quotient is a size too."""
    if type(divisor) is int or not divisor.value.is_size or divisor.value.constant is not None:
        return divisor
    checked = current().call("check", divisor, divisor != 0, "division by zero")
    return current().wrap(checked.value.weakened())


def _is_python_square(base: Any, exponent: Any) -> bool:
    """NumPy's `mask ** 2` is np.square, which gives another dtype than np.power."""
    is_mask = isinstance(base, ArrayTracer) and base.dtype == bool
    return is_mask and type(exponent) is int and exponent == 2


def as_items(index: Any) -> tuple[Any, ...]:
    return tuple(index) if isinstance(index, tuple) else (index,)


def is_integer(item: Any) -> bool:
    """An index that selects one position and drops the axis."""
    if isinstance(item, Traced):
        return item.storage is None and item.value.dtype.kind in "iu"
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


def is_basic(items: tuple[Any, ...]) -> bool:
    return all(x is None or x is ... or type(x) is slice or is_integer(x) for x in items)


def gives_view(items: tuple[Any, ...], rank: int) -> bool:
    return is_basic(items) and not (len(items) == rank and all(map(is_integer, items)))


class Tracer(Traced, Methods):
    """A NumPy scalar or a Python number."""

    __slots__ = ("_held",)
    _is_scalar = True

    def __init__(self, owner: Trace, held: Any) -> None:
        self.owner = owner
        self.known = None
        self._held = held

    @staticmethod
    def of(owner: Trace, held: Value | View) -> Tracer:
        return (ArrayTracer if type(held) is View else Tracer)(owner, held)

    @property
    def value(self) -> Value:
        value: Value = self._held
        return value

    _typed = value  # A value of its dtype and shape.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The class in the plain function, so that isinstance takes the same branch."""
        scalar: type = self.dtype.type
        return type(scalar().item()) if self.value.is_weak else scalar

    @property
    def dtype(self) -> np.dtype:
        return self._typed.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        """Integers, and a traced integer for a size that is dynamic."""
        sizes: tuple[Any, ...] = self.owner.wrap(self._typed.shape)
        return sizes

    @property
    def ndim(self) -> int:
        return self._typed.ndim

    @property
    def device(self) -> str:
        return self.owner.device if isinstance(self, _native.Array) else "cpu"

    def copy(self, order: str = "C") -> Any:
        return current().array(self)

    def __getattr__(self, name: str) -> Any:
        if name in ("item", "tolist"):
            if self.ndim > 0 and not (name == "item" and self.size == 1):
                self._refuse(refusals.NUMBER)
            return self._as_number
        if not name.startswith("_") and hasattr(self.__class__, name):
            raise refusals.unsupported(f"the attribute {name} of an array or number")
        if self.storage and self.storage.allocation.is_list and hasattr(list, name):
            advice = "a list of arrays, or return the new items"
            raise TracingError(refusals.LIST.format(f"it has no {name}", advice))
        raise AttributeError(f"a traced array has no attribute {name!r}")

    def __getitem__(self, index: Any) -> Any:
        trace, items = current(), as_items(index)
        items = tuple(map(_index_operand, items))
        if gives_view(items, self.ndim):
            return self._as_array()._view(Index(items))
        result = trace.apply(trace.graph.index, self, items)
        # NumPy lays out the axes of index arrays first, wherever they stand in the result.
        if result.ndim > 1 and is_basic(items[:1]):
            result.storage.allocation.is_dense = result.storage.is_ordered = False
        return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        return ufuncs.apply_ufunc(ufunc, method, args, keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if function in (np.zeros, np.empty):
            self.owner.awaits_like = False
        return functions.apply_function(function, args, keywords)

    def _apply(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        return functions.apply_function(function, args, keywords)

    def _operate(self, symbol: str, *operands: Any) -> Any:
        first, last = operands[0], operands[-1]
        if any(map(_foreign.opts_out, operands)):
            return NotImplemented
        if _foreign.is_sparse(first) or _foreign.is_sparse(last):
            return sparse.operate(symbol, first, last)
        if symbol in ("==", "!="):
            are_scalars = type(first) is Tracer and type(last) is Tracer
            if are_scalars and first.value.is_weak and first.value.same_size(last.value):
                return symbol == "=="
            if last is None or isinstance(last, str):
                is_different = symbol == "!="
                return np.full_like(self, is_different, bool) if self.ndim else is_different
        return operate(symbol, *operands)

    def _updated(self, index: Any, method: str, values: Any) -> Any:
        trace, items = current(), as_items(index)
        items = tuple(map(_index_operand, items))
        return trace.apply(trace.graph.update_at, self, items, method, trace.operand(values))

    def _as_number(self) -> Any:
        dtype = {"b": bool, "f": float, "c": complex}.get(kind_of(self.dtype), int)
        scalar = self.reshape(())[()].astype(self.dtype if self.dtype == np.uint64 else dtype)
        return self.owner.wrap(scalar.value.weakened())

    def _as_array(self) -> Any:
        return current().allocate(current().call("asarray", self).value)

    def _view(self, step: Step) -> Any:
        result = self._as_array()._view(step)
        return result if result.ndim else self.owner.wrap(result.value)

    def _reshaped(self, shape: tuple[Any, ...], ravels: bool) -> Any:
        return self._view(Reshape(shape))

    def _refuse(self, advice: str) -> NoReturn:
        # NumPy swallows some of these errors, so the trace must remember.
        is_number = self._typed.is_weak
        self.owner.needs_numbers |= is_number
        advice = refusals.advice_for(advice)
        advice += refusals.STATIC if self.ndim == 0 and advice != refusals.STORE else ""
        refusal = TracingError(f"{self!r} has no value until the function runs. {advice}")
        self.owner.refusals.append(refusal)
        raise refusal

    def _needed(self, advice: str) -> Any:
        """Its value in this call, if it follows from the integers among the arguments."""
        numbers = self.owner.numbers
        if self.known is None:
            self._refuse(advice)
        free = self.known.sources - numbers.pinned
        is_real = any(type(numbers.given[i]) in (float, complex) for i in free)
        if is_real and advice is not refusals.INTEGER:
            self._refuse(advice)
        return numbers.pin(self.known)

    def __bool__(self) -> bool:
        return bool(self._needed(refusals.TRUTH))

    def __index__(self) -> int:
        if not refusals.is_called_with_like():
            return operator.index(self._needed(refusals.INTEGER))
        # NumPy 2.5 parses the shape of np.zeros before it looks at like=. It then passes on the
        # arguments as they were, so any number will do, provided that the call does come to Kiln.
        self.owner.awaits_like = True
        return 0

    def __float__(self) -> float:
        return float(self._needed(refusals.NUMBER))

    def __int__(self) -> int:
        return int(self._needed(refusals.NUMBER))

    def __round__(self, *digits: Any) -> NoReturn:
        self._refuse(refusals.NUMBER)

    __complex__ = __trunc__ = __round__

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self._needed(refusals.KEY))

    def __array__(self, *args: Any, **keywords: Any) -> np.ndarray:
        if _foreign.is_asked_by_sparse():
            return np.empty((), object)
        self._refuse(refusals.CONVERSION)

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        self._refuse(refusals.CONVERSION)

    def __format__(self, specification: str) -> str:
        if self.known and self.known.sources <= self.owner.numbers.pinned:
            return format(self.known.value, specification)
        self.owner.needs_numbers |= self._typed.is_weak and len(self.owner.memory.regions) == 1
        if self.owner is not active():
            return repr(self)
        return self.owner.placeholder(self, f"{{:{specification}}}".format)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return f"Traced({self.dtype}{list(self._typed.shape)})".replace("an integer", "?")


def _index_operand(item: Any) -> Any:
    """A position that changes from trace to trace may become an input. A step or a flag may not."""
    operand = current().operand
    if type(item) is slice:
        return slice(operand(item.start), operand(item.stop), item.step)
    if type(item) not in (Tracer, ArrayTracer) and isinstance(item, _native.Array):
        return current().array(item)
    return item if type(item) is bool else operand(item)


class ArrayTracer(Tracer, Writing):
    """An array, which can be written, and may share its memory with others."""

    __slots__ = ()
    _held: View
    _is_scalar = False

    @property
    def value(self) -> Value:
        return self._held.read()

    @property
    def storage(self) -> View:
        return self._held

    @property
    def _typed(self) -> Value:
        return self._held.latest

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return ArrayTracer if _foreign.is_asked_by_sparse() else self._held.allocation.kind

    def _reshape_in_place(self, shape: Any) -> None:
        trace, reshaped = current(), self.reshape(shape)
        is_lent = any(self is x for x in (*trace.arguments, *trace.outside.values()))
        if is_lent or len(trace.memory.regions) > 1 or reshaped.storage.parent is not self._held:
            raise refusals.unsupported("this assignment to a shape: write x = x.reshape(...)")
        self._held = reshaped.storage

    shape = Tracer.shape.setter(_reshape_in_place)  # type: ignore[attr-defined]

    def copy(self, order: str = "C") -> Any:
        return current().allocate(current().lower(self), is_dense=order == "C")

    def __setitem__(self, index: Any, values: Any) -> None:
        trace, items = current(), as_items(index)
        source = values.storage if isinstance(values, Traced) else None
        # The last step of `x[i] += y` stores a view in its own place.
        if source and source.parent is self._held and is_basic(items) and not source.refusal:
            if isinstance(source.step, Index) and source.step.items == trace.lower(items):
                return
        if self._held.allocation.is_list and self.dtype.kind != "c":
            if not np.can_cast(trace.array(values).dtype, self.dtype, "same_kind"):
                fault = f"one of {self.dtype} cannot hold this"
                raise TracingError(refusals.LIST.format(fault, "floats, as in [1.0, 2.0]"))
        if type(values) in (list, tuple):
            values = trace.call("asarray", values, self.dtype)
        self._held.write(self._updated(items, "set", values).value)

    def _as_array(self) -> Any:
        return self

    def _view(self, step: Step) -> Any:
        trace = current()
        trace.array(self)
        trace.locate()
        return ArrayTracer(trace, self._held.then(type(step)(*map(trace.lower, step))))

    def _reshaped(self, shape: tuple[Any, ...], ravels: bool) -> Any:
        view = self._view(Reshape(tuple(map(self.owner.numbers.prefer, shape))))
        is_whole = self._held.parent is None and self._held.allocation.is_dense
        before, after = self._typed.shape, view.value.shape
        shares = is_whole or reshape_shares(before, self._held.strides, after, ravels)
        if shares:
            return view
        copy = current().allocate(view.value)
        if shares is None:
            copy.storage.allocation.may_share_with(self._held.allocation)
            copy.storage.allocation.is_dense = ravels
        return copy
