"""Single operations outside a jitted function, each as a small cached graph."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from kiln import _native
from kiln._jit.function import Jit, internal_jit
from kiln._tracing.trace import active

# A number is compiled in, which spares its upload, until an operation has met this many.
_MOST_NUMBERS = 8
_numbers: defaultdict[Hashable, set[Hashable]] = defaultdict(set)


def _run(recipe: tuple[Any, ...], *arrays: Any) -> Any:
    function, settings, template = recipe
    remaining = iter(arrays)
    return function(*settings, *(held[0] if held else next(remaining) for held in template))


@functools.cache
def _runner(device: str | None) -> Jit:
    return internal_jit(_run, static_argnums=[0], device=device, may_overlap=True)


def eager(function: Callable[..., Any], settings: tuple[Hashable, ...], *operands: Any) -> Any:
    """`function(*settings, *operands)`, in the current trace, or else on the arrays' device."""
    if trace := active():
        return function(*settings, *map(trace.operand, operands))
    seen = _numbers[function, settings[:1]]

    def is_static(operand: Any) -> bool:
        if type(operand) in (int, float) and len(seen) < _MOST_NUMBERS:
            seen.add(operand)
        is_index = operand is None or operand is ... or isinstance(operand, slice | bool)
        return is_index or (type(operand) in (int, float) and operand in seen)

    template = tuple((operand,) if is_static(operand) else () for operand in operands)
    arrays = [operand for operand, held in zip(operands, template, strict=True) if not held]
    devices = {array.device for array in arrays if isinstance(array, _native.Array)}
    return _runner("cpu" if devices == {"cpu"} else None)((function, settings, template), *arrays)
