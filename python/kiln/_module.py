"""Modules that were compiled before, by Python, C++ or ir-compile."""

import os
from typing import Any

from kiln import _native
from kiln._interop import adopt


class Module:
    """Takes an array for each input, by position or name, and a kiln.State for each state.

    It gives its one output, or a tuple of them.
    """

    __module__ = "kiln"

    def __init__(self, function: _native.Function) -> None:
        self._function = function
        self.name = function.name
        self.inputs = {port.name: port.type for port in function.inputs}
        self.outputs = {port.name: port.type for port in function.outputs}

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if keywords:
            names = list(self.inputs)[len(args) :]
            if keywords.keys() != set(names):
                raise TypeError(f"{self.name} needs {names} as keywords, but got {list(keywords)}")
            args += tuple(keywords[name] for name in names)
        results = self._function(*(x if isinstance(x, list) else adopt(x) for x in args))
        return results[0] if len(results) == 1 else results

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name}: {kind}" for name, kind in ports.items())
            for ports in (self.inputs, self.outputs)
        )
        return f"kiln.Module({self.name}({inputs}) -> {outputs})"


def load(
    path: str | os.PathLike[str] | None = None, *, name: str | None = None, device: Any = None
) -> Module:
    """A module from a .kmod file, or by name from the cache. Load only code that you trust."""
    if path is not None and name is None:
        return Module(_native.load(os.fspath(path), False, device))
    if path is None and name is not None:
        return Module(_native.load(name, True, device))
    raise TypeError("kiln.load takes either a path or name=")
