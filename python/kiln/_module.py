"""Modules that were compiled before, by Python, C++ or ir-compile."""

import os
from typing import Any

from kiln import _native
from kiln._interop import adopt
from kiln._jit.array import Array
from kiln._tracing.refusals import READ_ONLY, TracingError
from kiln._tracing.trace import active

_ADVICE = "a loaded module takes one array for each name in its `inputs`"


class Module:
    """Takes an array for each input, by position or name, and a kiln.State for each state.

    An argument that the saved function wrote is a state too, and may be given as an array.

    It gives its one output, or a tuple of them.
    """

    __module__ = "kiln"

    def __init__(self, function: _native.Function) -> None:
        self._function = function
        self.name = function.name
        self.inputs = {port.name: port.type for port in function.inputs}
        self._states = [i for i, port in enumerate(function.inputs) if port.is_state]
        self.libraries = function.libraries
        self.outputs = {port.name: port.type for port in function.outputs}

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if active():
            raise TracingError(
                f"the loaded module {self.name} is compiled already, and cannot be called under "
                "kiln.jit or kiln.grad: call it outside, or call the function it was saved from"
            )
        if keywords or len(args) != len(self.inputs):
            args = self._in_order(args, keywords)
        arrays: list[Any] = [x if isinstance(x, list) else adopt(x, _ADVICE) for x in args]
        written = [arrays[i] for i in self._states if isinstance(arrays[i], Array)]
        if any(array._is_read_only for array in written):
            raise ValueError(f"{READ_ONLY}: {self.name} changes what it is given for a state")
        results = self._function(*arrays)
        for array in written:
            array._was_written()
        return results[0] if len(results) == 1 else results

    def _in_order(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        names = list(self.inputs)[len(args) :]
        if len(args) > len(self.inputs):
            fault = f"got {len(args)} arguments"
        elif unexpected := [name for name in keywords if name not in names]:
            twice = "a second value for" if unexpected[0] in self.inputs else "the unknown keyword"
            fault = f"got {twice} {unexpected[0]!r}"
        elif missing := [name for name in names if name not in keywords]:
            fault = f"is missing {', '.join(map(repr, missing))}"
        else:
            return args + tuple(keywords[name] for name in names)
        wanted = (
            f"{p.name} (a kiln.State)" if p.is_state else p.name for p in self._function.inputs
        )
        raise TypeError(f"{self.name} takes ({', '.join(wanted)}), but {fault}")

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
