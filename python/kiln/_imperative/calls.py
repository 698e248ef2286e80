"""Calls in rewritten code: the user's functions are rewritten too, and a library's are watched."""

import builtins
import dis
import functools
import importlib
import io
import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from kiln import _native
from kiln._imperative import builtin_functions, creation, effects
from kiln._imperative.attempt import Attempt, current_attempt
from kiln._imperative.journal import CONTAINERS
from kiln._imperative.rewriting import functions, source
from kiln._imperative.subscripts import has_tracer
from kiln._jit import known_objects as known
from kiln._tracing.replacements import replacement_for
from kiln._tracing.trace import Traced, current

Function = Callable[..., Any]

_ON_TRACERS = builtin_functions.ON_TRACERS | creation.ON_TRACERS
_HAVE_FORMS = (BuiltinFunctionType, FunctionType, type, type(np.sum))
_SEE_THE_FRAME = (builtins.super, builtins.globals, builtins.isinstance, builtins.type)
_TAKE_FUNCTIONS = (map, filter, functools.reduce, min, max, sorted, np.apply_along_axis)
# Modules that read the world, and yet do no harm if a trace is repeated.
_ONLY_READ = {"time", "posixpath", "genericpath"}
_CHANGING_METHODS = {"append", "extend", "add", "insert", "update", "pop", "remove", "setdefault"}


def is_users(function: Any) -> bool:
    return type(function) is FunctionType and not known.is_library(
        function.__globals__.get("__name__")
    )


@functools.lru_cache(1024)
def _may_change_something(code: CodeType) -> bool:
    stores = {
        i.opname for i in dis.get_instructions(code) if i.opname.startswith(("STORE", "DELETE"))
    }
    changes = any("FAST" not in name for name in stores) or not _CHANGING_METHODS.isdisjoint(
        code.co_names
    )
    return changes or any(map(_may_change_something, source.nested(code)))


def _rewritten(function: FunctionType) -> Function | None:
    return functions.rewritten(function, importlib.import_module("kiln._imperative.hooks"))


def _users_function(function: FunctionType, attempt: Attempt) -> Function:
    def unseen(*args: Any, **keywords: Any) -> Any:
        if _may_change_something(function.__code__):
            attempt.journal.will_use_up(f"calls {function.__name__}, whose source it cannot follow")
        return _call_library(function, attempt, *args, **keywords)

    def installed(*args: Any, **keywords: Any) -> Any:
        """Other people's code is left as it is, unless it gets something traced."""
        is_needed = has_tracer((args, tuple(keywords.values())))
        return (is_needed and _rewritten(function) or unseen)(*args, **keywords)

    if "-packages" in function.__code__.co_filename:
        return installed
    return _rewritten(function) or unseen


def _construct(kind: Any, attempt: Attempt, /, *args: Any, **keywords: Any) -> Any:
    instance = object.__new__(kind)
    attempt.journal.note_birth(instance)
    (_rewritten(kind.__init__) or kind.__init__)(instance, *args, **keywords)
    return instance


def callee(function: Any) -> Any:
    """What to call in place of a function."""
    attempt, kind = current_attempt(), type(function)
    if attempt is None or any(function is other for other in _SEE_THE_FRAME):
        return function
    if is_users(function):
        return _users_function(function, attempt)
    if kind is MethodType and is_users(function.__func__):
        return MethodType(callee(function.__func__), function.__self__)
    if kind is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if is_users(method := getattr(kind, "__call__", None)):  # noqa: B004
        return MethodType(callee(method), function)
    is_class = issubclass(kind, type)
    if is_class and function.__new__ is object.__new__ and is_users(function.__init__):
        return functools.partial(_construct, function, attempt)
    return functools.partial(_call_library, function, attempt) if callable(function) else function


def _watch(function: Any, attempt: Attempt, given: list[Any]) -> None:
    """Tells the journal of all that the call could change."""
    journal, name = attempt.journal, getattr(function, "__name__", "a function")
    for item in given:
        if isinstance(item, Traced):
            continue
        if isinstance(item, CONTAINERS):
            journal.will_change(item)
        elif isinstance(item, np.ndarray):
            journal.may_write(item)
        elif len(journal.frames) == 1:
            journal.is_spent |= isinstance(item, Iterator) and journal.is_older(
                item, journal.frames[0]
            )
        elif isinstance(item, known.generator_types()):
            journal.will_use_up("draws from a generator of NumPy or Python: use kiln.random", item)
        elif isinstance(item, Iterator | io.IOBase) and function is not builtins.print:
            journal.will_use_up(f"calls {name} on a {type(item).__name__}", item)
    if function in (builtins.setattr, builtins.delattr) and given[1:]:
        journal.will_change(given[1])
    logger = getattr(sys.modules.get("logging"), "Logger", ())  # It is slow to import.
    if is_users(function) or isinstance(given[0], logger):
        return
    module = getattr(function, "__module__", None)
    if _hides_its_state(given[0]):
        journal.will_use_up(f"calls {name} on a {type(given[0]).__name__}", given[0])
        journal.is_spent |= journal.is_older(given[0], journal.frames[0])
    elif known.reads_the_world(function, True):
        journal.will_use_up(f"calls {name}")
        journal.is_spent |= not known.is_pure(module) and module not in _ONLY_READ
    elif function not in (*_TAKE_FUNCTIONS, functools.partial) and not str(module).startswith(
        "kiln"
    ):
        if any(is_users(item) and _may_change_something(item.__code__) for item in given):
            journal.will_use_up(f"gives {name} a function that changes something")


def _hides_its_state(owner: Any) -> bool:
    """Whether a method could change it in a way that the journal would miss."""
    seen = (type, np.ndarray, _native.Array, _native.StateCell, *CONTAINERS)
    if type(owner) in known.ATOMS or isinstance(owner, seen + known.generator_types()):
        return False
    if isinstance(owner, io.IOBase):
        return owner not in (sys.stdout, sys.stderr)
    kind: type = type(owner)
    return known.is_opaque(kind) and not known.is_inert(owner)


def _tells_people(function: Any, owner: Any) -> bool:
    is_error = isinstance(function, type) and issubclass(function, BaseException)
    is_log = getattr(function, "__module__", None) in ("logging", "warnings", "_warnings")
    return is_error or is_log or owner is sys.stdout or owner is sys.stderr


def _call_library(function: Any, attempt: Attempt, /, *args: Any, **keywords: Any) -> Any:
    owner = getattr(function, "__self__", None)
    owner = None if isinstance(owner, ModuleType) else owner
    given = [*args, *keywords.values()]
    _watch(function, attempt, [owner, *given])
    if _tells_people(function, owner):
        effects.shown_in(given)
    key = function if isinstance(function, _HAVE_FORMS) and owner is None else None
    if key in _TAKE_FUNCTIONS:
        args = tuple(callee(x) if is_users(x) else x for x in args)
        keywords = {name: callee(x) if is_users(x) else x for name, x in keywords.items()}
    form = builtin_functions.ALWAYS.get(key)
    if form is None and function is not builtins.len or isinstance(args and args[0], Traced):
        if not has_tracer(given):
            form = form or creation.ON_PLAIN_VALUES.get(key)
        elif type(owner) is np.ndarray:
            form = getattr(current().array(owner), function.__name__)
        else:
            form = form or _ON_TRACERS.get(key) or replacement_for(function)
    return (form or function)(*args, **keywords)
