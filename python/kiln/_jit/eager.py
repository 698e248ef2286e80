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
_INDICES = {type(None), type(...), slice, bool}  # These are always compiled in.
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
    template: list[tuple[Any, ...]] = []
    arrays, devices = [], set()
    for operand in operands:
        is_number = type(operand) in (int, float)
        if is_number and len(seen) < _MOST_NUMBERS:
            seen.add(operand)
        if type(operand) in _INDICES or (is_number and operand in seen):
            template.append((operand,))
            continue
        template.append(())
        arrays.append(operand)
        if isinstance(operand, _native.Array):
            devices.add(operand.device)
    recipe = function, settings, tuple(template)
    return _runner("cpu" if devices == {"cpu"} else None)(recipe, *arrays)
