"""A function like the user's, with its variables and defaults, but with rewritten code."""

import functools
import weakref
from types import CellType, CodeType, FunctionType
from typing import Any

from kiln._imperative.rewriting import source, statements

_codes: weakref.WeakKeyDictionary[CodeType, dict[str, CodeType | None]] = (
    weakref.WeakKeyDictionary()
)


def _named_like(code: CodeType, original: CodeType) -> CodeType:
    """A traceback shows the user's name for each block. Inner functions keep their own code."""
    outline = functools.cache(source.outline)
    inner = {(outline(own), own.co_freevars): own for own in source.nested(original)}

    def adjusted(constant: Any) -> Any:
        if not isinstance(constant, CodeType):
            return constant
        if constant is not code and constant.co_name not in statements.BLOCKS:
            if own := inner.get((outline(constant), constant.co_freevars)):
                return own
            return constant.replace(co_consts=tuple(map(adjusted, constant.co_consts)))
        return constant.replace(
            co_name=original.co_name,
            co_qualname=original.co_qualname,
            co_consts=tuple(map(adjusted, constant.co_consts)),
        )

    named: CodeType = adjusted(code)
    return named


def _rewritten_code(function: FunctionType) -> CodeType | None:
    code = function.__code__
    found = source.find(code, function.__globals__)
    definition = found and statements.rewritten(found.definition, frozenset(code.co_freevars))
    if found is None or definition is None:
        return None
    return _named_like(source.compiled(source.Found(definition, found.owner), code), code)


def rewritten(function: FunctionType, hooks: Any) -> FunctionType | None:
    """None if that cannot be done, as for a function with no source."""
    original = function.__code__
    by_file = _codes.setdefault(original, {})  # Equal code may stand in several files.
    if original.co_filename not in by_file:
        by_file[original.co_filename] = _rewritten_code(function)
    code = by_file[original.co_filename]
    if code is None:
        return None
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
    cells[source.HOOKS] = CellType(hooks)
    closure = tuple(cells[name] for name in code.co_freevars)
    result = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    result.__qualname__ = function.__qualname__
    return result
