"""kiln.Array: an array on a device, whose operations are compiled one by one.

A view holds a dense copy of its elements, and the steps that lead to them from its base. A write to
it goes on to the base, whose other views drop their copies and read them again when next used.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kiln import _foreign, _interop, _native
from kiln._array import Buffer
from kiln._jit.eager import eager
from kiln._tracing import functions, ufuncs
from kiln._tracing.methods import Methods, Writing
from kiln._tracing.steps import (
    Index,
    Pairs,
    Part,
    Reshape,
    Step,
    WritableStep,
    dense_strides,
    reshape_shares,
)
from kiln._tracing.trace import Traced, active, call, current, switched_to
from kiln._tracing.tracer import as_items, gives_view, operate

Function = Callable[..., Any]

# NumPy's own code does these with ufuncs, so they run on the device. The others read the array.
_ON_DEVICE = {np.sum, np.prod, np.min, np.max, np.amin, np.amax, np.all, np.any}
_OF_TYPES = {np.can_cast, np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj}


def _apply_ufunc(ufunc: np.ufunc, method: str, keywords: Any, names: Any, *operands: Any) -> Any:
    """The last operands are those of the keywords in `names`."""
    args, named = operands[: len(operands) - len(names)], dict(keywords)
    for name, operand in zip(names, operands[len(args) :], strict=True):
        named[name] = (*named.get(name, ()), operand) if name == "out" else operand
    if method == "at":
        args = (args[0], args[1 : len(args) - ufunc.nin + 1], *args[len(args) - ufunc.nin + 1 :])
    result = ufuncs.apply_ufunc(ufunc, method, args, named)
    return None if "out" in named and not any(x is None for x in named["out"]) else result


def _apply_function(function: Function, layout: tuple[Any, ...], *operands: Any) -> Any:
    remaining = iter(operands)
    given = {slot: held[0] if held else next(remaining) for slot, held in layout}
    args = [given.pop(slot) for slot in list(given) if isinstance(slot, int)]
    return functions.apply_function(function, args, given)


def _subscript(array: Any, *items: Any) -> Any:
    return current().array(array)[items]


def _assign(array: Any, values: Any, *items: Any) -> None:
    ufuncs.writable(array)[items] = values


def _update(method: str, array: Any, values: Any, *items: Any) -> Any:
    return current().array(array)._updated(items, method, values)


def _take_step(step: Step, array: Any) -> Any:
    return current().array(array)._as_array()._view(step)


def _store_through(step: Step, array: Any, part: Any) -> None:
    _take_step(step, array)[...] = part


def _items(index: Any) -> tuple[Any, ...]:
    """Outside a trace, a slice's bounds are read now, and so is an integer that selects a view."""

    def plain(item: Any) -> Any:
        if type(item) is slice:
            return slice(*map(plain, (item.start, item.stop, item.step)))
        is_position = type(item) is Array and not item.shape and item.dtype.kind in "iu"
        return operator.index(item) if is_position or isinstance(item, np.integer) else item

    items = as_items(index)
    if active() or not all(type(x) is not Array or not x.shape for x in items):
        return items
    return tuple(map(plain, items))


def _cast(dtype: np.dtype, array: Any) -> Any:
    return call("asarray", array, dtype)


def _kept(result: Any) -> Array:
    """A result on the host comes as a NumPy array or scalar."""
    array: Array = result if type(result) is Array else _native.copy_to(result, "cpu")
    return array


def _read(array: Array, step: Step) -> Array:
    if type(step) is Index:  # Its integers are operands, so that one graph serves all rows.
        return _kept(eager(_subscript, (), array, *step.items))
    return _kept(eager(_take_step, (step,), array))


def _write(array: Array, step: Step, part: Array) -> None:
    if type(step) is Index:
        eager(_assign, (), array, part, *step.items)
    else:
        eager(_store_through, (step,), array, part)


if TYPE_CHECKING:

    class _Base(Methods, Writing, Buffer): ...

else:
    # A native class can be one's only base.
    _Base = type("_Base", (Buffer,), {**vars(Methods), **vars(Writing)})


class Array(_Base):
    """An array on a device, made by kiln.asarray or by a function that ran on a GPU.

    Its operators, methods, ufuncs and indexing run on that device, and np.asarray reads it.
    """

    __module__ = "kiln"
    _base: Array | None = None
    _steps: tuple[Step, ...] = ()
    _layout: tuple[int, tuple[int, ...]] | None = None  # A view's offset and strides in its base.
    _views: weakref.WeakValueDictionary[int, Array] | None = None  # Those that hold their copies.
    _version = 0  # How often it has been written.
    _on_write: Callable[[Array], None] | None = None

    @property
    def _is_scalar(self) -> bool:
        return not self.shape

    def copy(self, order: str = "C") -> Any:
        if trace := active():
            return trace.array(self).copy(order)
        return _interop.copy_of(self)

    def __copy__(self, memo: Any = None) -> Any:
        return self.copy()

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        return asarray, (self._to_numpy(), None, self.device)

    def __getitem__(self, index: Any) -> Any:
        items = _items(index)
        if active() or not gives_view(items, self.ndim):
            return eager(_subscript, (), self, *items)
        return self._view(Index(items))

    def __setitem__(self, index: Any, values: Any) -> None:
        items = _items(index)
        # The last step of `x[i] += y` stores a view in its own place.
        if type(values) is Array and values._base is self._base_array():
            if gives_view(items, self.ndim) and values._steps == (*self._steps, Index(items)):
                return
        eager(_assign, (), self, values, *items)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        for x in args:
            if type(x) not in _USUAL and _foreign.has_own_rules(x):
                return NotImplemented
        if active():
            return ufuncs.apply_ufunc(ufunc, method, args, keywords)
        if not keywords and method != "at":
            return eager(_apply_ufunc, (ufunc, method, (), ()), *args)
        targets = keywords.pop("out", ())
        named = [("out", target) for target in targets]
        named += [("where", keywords.pop("where"))] if "where" in keywords else []
        if method == "at":
            args = (args[0], *as_items(args[1]), *args[2:])
        settings = (ufunc, method, tuple(keywords.items()), tuple(name for name, _ in named))
        results = eager(_apply_ufunc, settings, *args, *(operand for _, operand in named))
        if len(targets) < 2:
            return targets[0] if targets else results
        return tuple(results[i] if target is None else target for i, target in enumerate(targets))

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if function in _OF_TYPES:
            return function._implementation(*map(_type_only, args), **keywords)
        is_ours = bool(args) and type(args[0]) is Array
        is_written = functions.writes(function) or type(keywords.get("out")) is Array
        is_written |= function is np.nan_to_num and not keywords.get("copy", [*args, True][1])
        is_kept = is_ours and (functions.gives_views(function) or function in _ON_DEVICE)
        if (active() or is_written or is_kept) and functions.is_traceable(function):
            return self._apply(function, *args, **keywords)
        args, keywords = _native.map_leaves(_on_host, (args, keywords))
        return function(*args, **keywords)

    def _apply(self, function: Function, /, *args: Any, **keywords: Any) -> Any:
        if active() or functions.gives_views(function):
            return functions.apply_function(function, args, keywords)
        slots = (*enumerate(args), *keywords.items())
        layout = tuple((slot, _setting(item)) for slot, item in slots)
        operands = (item for (_, item), (_, held) in zip(slots, layout, strict=True) if not held)
        result = eager(_apply_function, (function, layout), *operands)
        return result if keywords.get("out") is None else keywords["out"]

    def _operate(self, symbol: str, *operands: Any) -> Any:
        for x in operands:
            if type(x) not in _USUAL:
                is_unlike = symbol in ("==", "!=") and (x is None or isinstance(x, str))
                if is_unlike or _foreign.opts_out(x) or _foreign.has_own_rules(x):
                    return NotImplemented
        return eager(operate, (symbol,), *operands)

    def _updated(self, index: Any, method: str, values: Any) -> Any:
        result = eager(_update, (method,), self, values, *_items(index))
        return result if active() else _kept(result)

    def _elements(self) -> np.ndarray:
        trace = active()
        return trace.read_now(self) if trace else self._to_numpy()

    def _base_array(self) -> Array:
        return self if self._base is None else self._base

    def _place(self) -> tuple[int, tuple[int, ...]]:
        return self._layout or (0, dense_strides(self.shape) or ())

    def _view(self, step: Step) -> Any:
        if trace := active():
            return trace.array(self)._view(step)
        view, (offset, strides) = _read(self, step), self._place()
        if not self.shape:  # A scalar never changes, so it has no views.
            return view
        if type(step) is Index:
            offset += step.offset(self.shape, strides)
        view._base, view._steps = self._base_array(), (*self._steps, step)
        view._layout = offset, step.strides(self.shape, strides, view.shape) or ()
        view._is_read_only = self._is_read_only or not isinstance(step, WritableStep)
        view._enlist()
        return view

    def _reshaped(self, shape: tuple[int, ...], ravels: bool) -> Any:
        if trace := active():
            return trace.array(self)._reshaped(shape, ravels)
        known = np.broadcast_to(0, self.shape).reshape(shape).shape if -1 in shape else shape
        is_view = np.prod(known) != self.size or reshape_shares(
            self.shape, self._place()[1], known, ravels
        )
        return self._view(Reshape(shape)) if is_view else _read(self, Reshape(shape))

    def _overlaps(self, other: Array, most_work: int) -> bool:
        """For two views of one base. NumPy looks at the addresses alone, and never reads them."""
        if any(type(step) in (Part, Pairs) for step in (*self._steps, *other._steps)):
            return True
        byte = np.empty(1, np.uint8)
        line = as_strided(byte, (self._base_array().size + 1,), (1,))
        first, second = (
            as_strided(line[x._place()[0] :], x.shape, x._place()[1]) for x in (self, other)
        )
        try:
            return np.shares_memory(first, second, max_work=most_work)
        finally:
            del line, first, second

    def _enlist(self) -> None:
        base = self._base_array()
        if base._views is None:
            base._views = weakref.WeakValueDictionary()
        base._views[id(self)] = self

    def _restore(self) -> None:
        """The native code calls this when it finds no elements here."""
        if self._base is None:
            raise ValueError(
                "this array was donated to a call, and can no longer be used; or a call in another "
                "thread is writing it"
            )
        with switched_to(None):
            array = self._base
            for step in self._steps:
                array = _read(array, step)
        self._hold(array)
        self._enlist()

    def _was_written(self) -> None:
        """Its own elements are new, and the arrays that share its memory must follow."""
        if self._base is None:
            self._version += 1
            views, self._views = self._views, None
            for view in list((views or {}).values()):
                view._drop()
            if self._on_write is not None:
                self._on_write(self)
            return
        wholes = [self._base]
        for step in self._steps[:-1]:
            wholes.append(_read(wholes[-1], step))
        written = part = self._twin()
        for whole, step in zip(reversed(wholes), reversed(self._steps), strict=True):
            _write(whole, step, part)
            part = whole
        self._hold(written)
        self._enlist()


_native.set_array_class(Array)
_USUAL = {Array, np.ndarray, bool, int, float, complex}


def _type_only(item: Any) -> Any:
    return np.broadcast_to(np.zeros((), item.dtype), item.shape) if type(item) is Array else item


def _on_host(item: Any) -> Any:
    """The copy is read-only, so that a function which writes its argument fails."""
    if type(item) is not Array:
        return item
    array = item._elements()
    array.flags.writeable = False
    return array


def _setting(item: Any) -> tuple[Any, ...]:
    """A function's argument in a tuple if it is to be compiled in, or else no item."""
    if isinstance(item, list) and all(type(part) is int for part in item):
        return (tuple(item),)
    is_operand = isinstance(item, float | complex | list) or (
        _foreign.is_array(item) and not isinstance(item, np.integer)
    )
    return () if is_operand else (item,)


def asarray(x: Any, dtype: Any = None, device: Any = None) -> Any:
    """`x` as a kiln.Array, or in a jitted function as a traced array.

    A device array of any library stays where it is, and shares its memory, unless `device` says
    otherwise. Anything else is copied, by default to KILN_DEVICE.
    """
    device = device and _native.device_name(device)
    dtype = None if dtype is None else np.dtype(dtype)
    if active():
        return _traced_array(x, dtype, device)
    if isinstance(x, Traced):
        current()  # Refuses it.
    x = _interop.adopt(x)
    if isinstance(x, _native.StateCell):
        raise TypeError("a State is not an array: write `state.value`")
    if not isinstance(x, Array):
        return _native.copy_to(np.asarray(x, dtype), device or _native.device_name(None))
    if dtype is not None and dtype != x.dtype:
        return asarray(eager(_cast, (dtype,), x), device=device or x.device)
    return x if device in (None, x.device) else _native.copy_to(x, device)


def _traced_array(x: Any, dtype: np.dtype | None, device: str | None) -> Any:
    trace = current()
    given: Any = x if isinstance(x, Traced | list | tuple) else trace.array(_interop.adopt(x))
    view = given.storage if isinstance(given, Traced) else None
    is_ours = view is not None and view.allocation.kind is Array
    if is_ours and dtype in (None, given.dtype) and device in (None, trace.device):
        return given
    array = call("asarray", given, dtype)
    array = ufuncs.row_major(call("transfer", array, device) if device else array)
    if array.storage is not None:
        array.storage.allocation.kind = Array
    return array
