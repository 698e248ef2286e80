"""Calls of NumPy's functions on traced arrays. NumPy's own signature says what each argument is."""

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from kiln import _native
from kiln._library.table import Kind, Row, row_named
from kiln._tracing import refusals
from kiln._tracing.trace import Traced, call, current
from kiln._tracing.ufuncs import builder_parameters, deliver, row_major

Function = Callable[..., Any]

# Parameters that cannot change the values, and values of others that ask for nothing.
_IGNORED = {"subok", "optimize", "like", "device", "lwork", "driver", "check_finite", "workers"}
_IGNORED |= {f"overwrite_{name}" for name in ("a", "ab", "b", "data", "input", "x")}
_NEUTRAL = {"where": True, "dtype": None, "out": None}
# These are sizes or axes, even if they come as a NumPy array.
_SIZES = {"axis", "axes", "pad_width", "reps", "s", "shift"}
# Whatever the layout of their operands, NumPy gives these results in row-major order.
_ROW_MAJOR = {"outer", "repeat"}


def _builder_name(function: Function) -> str | None:
    name = function.__name__
    if function.__module__ == "numpy.linalg":
        return name if name == "matmul" else None
    return name if function.__module__ == "numpy" and name in builder_parameters() else None


def _row_of(function: Function) -> Row | None:
    return row_named(f"{function.__module__}.{function.__name__}")


def is_traceable(function: Function) -> bool:
    return _row_of(function) is not None or _builder_name(function) is not None


def gives_views(function: Function) -> bool:
    row = _row_of(function)
    return row is not None and row.kind is Kind.VIEW


def writes(function: Function) -> bool:
    row = _row_of(function)
    return row is not None and row.kind is Kind.WRITER


@functools.cache
def _numpys_signature(function: Function) -> inspect.Signature | None:
    """Before NumPy 2.4 its functions in C have none, and arange's never says what it takes."""
    try:
        return None if function is np.arange else inspect.signature(function)
    except ValueError:
        return None


@functools.cache
def _accepted(form: Function) -> frozenset[str] | None:
    """The names of its parameters. None stands for all."""
    parameters = inspect.signature(form).parameters
    is_open = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())
    return None if is_open else frozenset(parameters)


def _is_default(given: Any, default: Any) -> bool:
    return given is default or (type(given) is type(default) is str and given == default)


def _bind(
    function: Function, args: Sequence[Any], keywords: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The required arguments in order, and by name the others that are not at their defaults."""
    signature = _numpys_signature(function)
    if signature is None:
        return list(args), keywords
    required: list[Any] = []
    named: dict[str, Any] = {}
    for name, given in signature.bind(*args, **keywords).arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is Parameter.VAR_POSITIONAL:
            required += given
        elif parameter.kind is Parameter.VAR_KEYWORD:
            named |= given
        elif parameter.default is Parameter.empty:
            required.append(_plain_sizes(name, given))
        elif not _is_default(given, parameter.default):
            named[name] = _plain_sizes(name, given)
    return required, named


def _plain_sizes(name: str, given: Any) -> Any:
    if name == "dtype" and given is not None:
        return np.dtype(given)
    return given.tolist() if name in _SIZES and type(given) is np.ndarray else given


def _keep_only(accepted: Collection[str] | None, title: str, named: dict[str, Any]) -> None:
    for key in [key for key in named if accepted is not None and key not in accepted]:
        is_neutral = key in _NEUTRAL and named[key] is _NEUTRAL[key]
        if key not in _IGNORED and not is_neutral:
            raise refusals.unsupported(f"{title} with {key}=")
        del named[key]


def _new_array(result: Any) -> Any:
    if not isinstance(result, Traced) or result.storage is None:
        return result
    return current().allocate(result.value, is_dense=False)


def apply_row(
    title: str, original: Function, row: Row, args: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    """Calls the row's form with the arguments of a call of `original`."""
    required, named = _bind(original, args, keywords)
    target = named.pop("out", None)
    _keep_only(_accepted(row.form), title, named)
    result = row.form(*required, **named)
    if row.kind is Kind.NEW:
        result = _native.map_leaves(_new_array, result)
    return deliver(title, result, target)


def apply_function(function: Function, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    title = f"{function.__module__}.{function.__name__}"
    if row := _row_of(function):
        return apply_row(title, function, row, args, keywords)
    name = _builder_name(function)
    if name is None:
        raise refusals.unsupported(title)
    required, named = _bind(function, args, keywords)
    target = named.pop("out", None)
    _keep_only(builder_parameters()[name], title, named)
    result = call(name, *required, **named)
    return deliver(title, row_major(result) if name in _ROW_MAJOR else result, target)
