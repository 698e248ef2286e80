"""The form that a variable has where paths meet: what is fixed in it, and what is traced."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kiln import _native
from kiln._dtypes import is_numeric
from kiln._imperative.journal import UNBOUND, Mark
from kiln._native import Value
from kiln._tracing.trace import Traced, current
from kiln._trees import opened

ANYTHING = Mark("is never read")  # On a path that has failed or has not returned.
_ATOMS = (bool, int, float, str, bytes, np.generic)
_MOST_PARTS = 1000  # Of one container.

Path = tuple[Any, ...]


class Maybe(NamedTuple):
    """A value that a variable has on some paths. On the others it is None, or a mark."""

    value: Any
    is_there: Any
    otherwise: Any
    name: str


class Unusable(NamedTuple):
    """What a variable holds if no form covers its paths. Reading it is an error."""

    reason: str


@dataclass(eq=False)
class Same:
    value: Any

    def __eq__(self, other: object) -> bool:
        return type(other) is Same and are_identical(self.value, other.value)


@dataclass
class Scalar:
    dtype: np.dtype
    is_weak: bool


@dataclass
class Array:
    dtype: np.dtype
    lengths: str  # The shape, in a form that can be compared.
    is_dense: bool
    shape: tuple[Any, ...] = field(compare=False)


@dataclass
class Container:
    kind: Any
    parts: dict[Any, Form]


@dataclass
class Optional:
    form: Form
    otherwise: Any


@dataclass
class Impossible:
    reason: str = field(compare=False)


Form = Same | Scalar | Array | Container | Optional | Impossible


def are_identical(first: Any, second: Any) -> bool:
    is_atom = type(first) is type(second) and issubclass(type(first), _ATOMS)
    return first is second or (is_atom and repr(first) == repr(second))


def is_scalar(item: Any) -> bool:
    if isinstance(item, Traced):
        return item.storage is None
    is_device_scalar = isinstance(item, _native.Array) and not item.shape
    return is_device_scalar or isinstance(item, int | float | complex | np.number | np.bool_)


def _is_array(item: Any) -> bool:
    if isinstance(item, Traced):
        return item.storage is not None
    return isinstance(item, _native.Array) or (type(item) is np.ndarray and is_numeric(item.dtype))


def describe(item: Any) -> str:
    if _is_array(item):
        return f"an array of {item.dtype}[{_lengths(item)}]"
    if is_scalar(item):
        return f"a {item.__class__.__name__} number"
    return "None" if item is None else f"a {type(item).__name__}"


def _shape(array: Any) -> tuple[Any, ...]:
    return array._typed.shape if isinstance(array, Traced) else array.shape  # type: ignore[attr-defined,no-any-return]


def _lengths(array: Any) -> str:
    return ", ".join(str(n) if type(n) is int else n.size_text for n in _shape(array))


def scalar_form(items: Sequence[Any]) -> Scalar:
    """NumPy's rule, in which Python's numbers take the dtype that they meet."""
    strong, weak = list[Any](), list[Any]()
    for item in items:
        if isinstance(item, Traced):
            (weak if item.value.is_weak else strong).append(item.value.dtype)
        elif isinstance(item, np.generic | _native.Array):
            strong.append(item.dtype)
        else:
            is_huge = isinstance(item, int) and item >= 2**63
            weak.append(np.dtype(np.uint64) if is_huge else np.asarray(item).dtype)
    if strong:
        return Scalar(np.result_type(*strong, *(dtype.type(0).item() for dtype in weak)), False)
    return Scalar(max(weak, key=lambda dtype: "biufc".index(dtype.kind)), True)


def narrowing(items: Sequence[Any]) -> Impossible | None:
    """A Python int that became a byte would wrap where it does not in Python."""
    dtype = scalar_form(items).dtype
    forms = (scalar_form([item]) for item in items)
    if dtype.kind in "iu" and dtype.itemsize < 4 and any(form.is_weak for form in forms):
        return Impossible(
            f"is a Python int on one path and a {dtype} on another, which needs int()"
        )
    return None


def _array_form(items: Sequence[Any], first_symbol: int) -> Form:
    first = items[0]
    if any(item.dtype != first.dtype or _lengths(item) != _lengths(first) for item in items):
        return _clash(items)
    if any(type(n) is Value and n.newest_variable >= first_symbol for n in _shape(first)):
        return Impossible("is an array whose size is worked out there")
    views = (item.storage if isinstance(item, Traced) else None for item in items)
    is_dense = all(
        view.parent is None and view.allocation.is_dense
        if view
        else type(item) is not np.ndarray or item.flags.c_contiguous
        for item, view in zip(items, views, strict=True)
    )
    return Array(first.dtype, _lengths(first), is_dense, _shape(first))


def _clash(items: Sequence[Any]) -> Impossible:
    kinds = list(dict.fromkeys(map(describe, items)))
    if len(kinds) == 1:
        return Impossible(f"is not the same {kinds[0][2:].strip()} on every path")
    return Impossible(f"is {kinds[0]} on one path and {kinds[1]} on another")


def form_for(values: Sequence[Any], first_symbol: int) -> Form:
    """The narrowest that covers them all. No size may follow a symbol from `first_symbol` on."""
    for value in values:
        if type(value) is Unusable:
            return Impossible(value.reason)
    is_partial = any(value is ANYTHING or type(value) is Maybe for value in values)
    spread = ((x.value, x.otherwise) if type(x) is Maybe else (x,) for x in values)
    items = [item for pair in spread for item in pair if item is not ANYTHING]
    if not items:
        return Same(ANYTHING)
    # What only one path has may have been made on that path.
    is_fixed = not (isinstance(items[0], Traced) or opened(items[0]))
    if (is_fixed or not is_partial) and all(are_identical(items[0], item) for item in items):
        return Same(items[0])
    absent = [item for item in items if item is None or type(item) is Mark]
    if absent:
        present = [item for item in items if item is not None and type(item) is not Mark]
        form = form_for([*present, ANYTHING], first_symbol)
        otherwise = next((item for item in absent if item is not None), None)
        return form if type(form) is Impossible else Optional(form, otherwise)
    if all(map(is_scalar, items)):
        return narrowing(items) or scalar_form(items)
    if all(map(_is_array, items)):
        return _array_form(items, first_symbol)
    return _container_form(items, [ANYTHING] * is_partial, first_symbol)


def _container_form(items: Sequence[Any], others: list[Any], first_symbol: int) -> Form:
    found = [None if isinstance(item, Traced) else opened(item) for item in items]
    first = found[0]
    if first is None or any(x is None or (x[0], [*x[1]]) != (first[0], [*first[1]]) for x in found):
        return _clash(items)
    if len(first[1]) > _MOST_PARTS:
        return Impossible(f"is {describe(items[0])} of over {_MOST_PARTS} items")
    parts = {
        key: form_for([x[1][key] for x in found if x] + others, first_symbol) for key in first[1]
    }
    for part in parts.values():
        if isinstance(part, Impossible):
            return Impossible(f"holds something that {part.reason}")
        if isinstance(part, Optional):
            return Impossible("holds None on one path where it holds a value on another")
    return Container(first[0], parts)


def leaves(form: Form, value: Any, path: Path) -> Iterator[tuple[Path, Scalar | Array, Any]]:
    """The parts of a value that the graph must hold. Each may be ANYTHING."""
    if isinstance(form, Scalar | Array):
        yield path, form, value
    elif isinstance(form, Container):
        parts = None if value is ANYTHING else opened(value)
        for key, part in form.parts.items():
            yield from leaves(part, parts[1][key] if parts else ANYTHING, (*path, key))
    elif isinstance(form, Optional):
        is_there = value is not None and type(value) not in (Mark, Unusable)
        if type(value) is Maybe:
            value, is_there = value.value, value.is_there
        yield (*path, UNBOUND), Scalar(np.dtype(bool), True), is_there
        yield from leaves(form.form, ANYTHING if is_there is False else value, path)


def mutable(form: Form, value: Any) -> Iterator[Any]:
    """The containers in a value, other than tuples, that are taken apart."""
    if isinstance(form, Optional):
        yield from mutable(form.form, value.value if type(value) is Maybe else value)
    elif isinstance(form, Container) and (parts := opened(value)):
        if not isinstance(value, tuple):
            yield value
        for key, part in form.parts.items():
            yield from mutable(part, parts[1][key])


def assemble(form: Form, parts: Iterator[Any], name: str, containers: list[Any]) -> Any:
    """The value of that form with those leaves. `containers` gets those that it makes."""
    if isinstance(form, Same):
        return form.value
    if isinstance(form, Impossible):
        is_told = form.reason.startswith(("`", "the result", "this "))
        return Unusable(form.reason if is_told else f"{name} {form.reason}")
    if isinstance(form, Optional):
        is_there = next(parts)
        return Maybe(assemble(form.form, parts, name, containers), is_there, form.otherwise, name)
    if not isinstance(form, Container):
        return next(parts)
    children = {key: assemble(part, parts, name, containers) for key, part in form.parts.items()}
    if isinstance(form.kind, type) and issubclass(form.kind, tuple | list):
        made = getattr(form.kind, "_make", form.kind)(children.values())
    else:
        made = form.kind(children)
    containers.append(made)
    return made


def graph_value(form: Scalar | Array, leaf: Any) -> Value:
    trace = current()
    if leaf is ANYTHING:
        return trace.graph.call("zeros", getattr(form, "shape", ()), form.dtype)  # type: ignore[no-any-return]
    return trace.graph.call("asarray", trace.array(leaf).value, form.dtype)  # type: ignore[no-any-return]
