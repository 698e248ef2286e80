"""From a function's traces to modules, each graph only once."""

from typing import Any

from kiln import _native
from kiln._jit.signature import Call, listed
from kiln._tracing.constants import Snapshot
from kiln._tracing.trace import Trace

_MOST_KEPT = 1024


class Compiler:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._functions: dict[str, _native.Function] = {}
        self.brought: dict[str, bytes] = {}  # Compiled elsewhere, and brought by a pickle.
        self.latest: _native.Graph | None = None

    def portable(self) -> dict[str, bytes]:
        return self.brought | {key: f.to_bytes() for key, f in list(self._functions.items())}

    def each_target(self, device: str) -> list[_native.Options]:
        return [self.options(device, arch=arch) for arch in listed(self._settings["arch"])]

    def options(self, device: str, **more: Any) -> _native.Options:
        """Several architectures are for saving. Anything else is then for this machine."""
        arch, *others = listed(self._settings["arch"])
        more.setdefault("arch", "" if others else arch)
        return _native.Options(device, relaxed=bool(self._settings["relaxed"]), **more)

    def compile(self, trace: Trace, call: Call) -> _native.Function:
        self.latest = trace.graph
        if trace.callbacks:  # The module holds them, so it serves no other trace or process.
            return self._compile(trace, call)
        key = f"{trace.graph.fingerprint()} {trace.device}"
        if key not in self._functions:
            if len(self._functions) >= _MOST_KEPT:
                self._functions.clear()
            self._functions[key] = self._load(key) or self._compile(trace, call)
        return self._functions[key]

    def _load(self, key: str) -> _native.Function | None:
        try:
            return _native.load_bytes(self.brought[key]) if key in self.brought else None
        except (_native.DeviceError, OSError):
            del self.brought[key]  # It is for another processor, or another version of Kiln.
            return None

    def _compile(self, trace: Trace, call: Call) -> _native.Function:
        def example(source: Any) -> Any:
            if isinstance(source, Snapshot):
                source = source.on(trace.device)
            array = source.get() if isinstance(source, _native.StateCell) else source
            return _native.copy_to(array, trace.device)

        sources = (*call.arrays, *(source for source, _ in trace.bound))
        examples = list(map(example, sources)) if self._settings["tune"] else None
        options = self.options(trace.device, tune_on=examples)
        return _native.compile(trace.graph, options, trace.annotate)
