"""Traces NumPy code, the user's or that of Kiln's library, into a builder's graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kiln._library.table import form_named
from kiln._tracing.trace import Trace
from kiln._tracing.tracer import Tracer
from kiln.pytensor.builder import Builder, Term


def listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple | list) else [results]


class GuestTrace(Trace):
    """Leaves the origins of the nodes, and the arguments that hold large arrays, to the builder."""

    def __init__(self, b: Builder, embeds: bool) -> None:
        super().__init__(b.graph, Tracer, b.device, embeds)
        self.builder, self.has_dims = b, not embeds

    def locate(self, position: tuple[str, int] | None = None) -> None:
        pass

    def bind(self, name: str, source: Any, dtype: Any, shape: Any, **options: Any) -> Any:
        return self.builder.argument(np.array(source.on("cpu"), order="C"))

    def state(self, state: Any) -> Any:
        raise TypeError("a PyTensor op cannot use a kiln.State: pass a shared variable instead")

    def run(self, function: Callable[..., Any], values: Sequence[Any]) -> list[Any]:
        with self.activate():
            return [self.array(item).value for item in listed(function(*self.wrap(values)))]


def traced(b: Builder, function: Any, *terms: Term, dtype: Any = None, **options: Any) -> Term:
    """The results of a function of traced arrays, or of the library's function of that name."""
    function = form_named(function) if isinstance(function, str) else function
    values = [b.value(term, dtype) for term in terms]
    results = GuestTrace(b, embeds=False).run(lambda *xs: function(*xs, **options), values)
    return tuple(results) if len(results) > 1 else results[0]
