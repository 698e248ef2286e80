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


def portable(function: Callable[..., Any], jitted: object) -> object:
    module = sys.modules.get(getattr(function, "__module__", ""))
    name = getattr(function, "__qualname__", "")
    found = functools.reduce(lambda held, part: getattr(held, part, None), name.split("."), module)
    if found is jitted:
        # The decorator took the function's name, so pickle must look for it one step further.
        function.__qualname__ += ".__wrapped__"
    elif found is not function:
        return _ByValue(function)
    return function
