"""Getting a jitted function's Python code through any pickler."""

import functools
import pickle
import sys
from collections.abc import Callable
from typing import Any


class _ByValue:
    """Unpickles as the function. The standard pickler alone cannot write lambdas or closures."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return pickle.loads, (cloudpickle.dumps(self._function),)


def found_by_name(function: object) -> object:
    """What its module has under the function's name."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    parts = getattr(function, "__qualname__", "").split(".")
    return functools.reduce(lambda held, part: getattr(held, part, None), parts, module)


def portable(function: Callable[..., Any], jitted: object) -> object:
    found = found_by_name(function)
    if found is jitted:
        # The decorator took the function's name, so pickle must look for it one step further.
        function.__qualname__ += ".__wrapped__"
    elif found is not function:
        return _ByValue(function)
    return function
