"""What happens when the call runs, and not when it is traced: `print`, `raise` and `assert`."""

import builtins
import copy
import dis
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kiln._tracing import refusals
from kiln._tracing.trace import Traced, current
from kiln._trees import flatten, unflatten

_PLACEHOLDER = re.compile(r"Traced\([^()]*\)#(\d+)")
_CONVERSION = re.compile(r"%(?:\((\w+)\))?([-+ #0]*\d*(?:\.\d+)?[a-zA-Z%])")


def _position(error: BaseException) -> tuple[tuple[str, int] | None, bool]:
    """The user's last line that an error went through, and whether a `raise` there made it."""
    entry, position, is_raised = error.__traceback__, None, False
    while entry is not None:
        code, is_raised = entry.tb_frame.f_code, refusals.is_users(entry.tb_frame)
        if is_raised:
            position = code.co_filename, entry.tb_lineno
            is_raised = dis.opname[code.co_code[entry.tb_lasti]] == "RAISE_VARARGS"
        entry = entry.tb_next
    return position, is_raised


def shown_in(texts: Iterable[Any]) -> set[int]:
    """The placeholders in texts that people will read, and that the program thus needs no more."""
    found = (_PLACEHOLDER.findall(text) for text in texts if isinstance(text, str))
    numbers = {int(number) for each in found for number in each}
    current().attempt.shown |= numbers
    return numbers


def require_all_shown() -> None:
    trace = current()
    if not trace.attempt.shown.issuperset(range(len(trace.formatted))):
        raise refusals.TracingError(refusals.TEXT)


def fail_unless(holds: Any, error: Exception, position: tuple[str, int] | None = None) -> None:
    """The call raises the error if it gets here while `holds` is false."""
    trace = current()
    trace.locate(position)
    text = f"{type(error).__name__}: {error}"
    if not trace.constants.embeds:
        text = f"failure {len(trace.failures)}. {text}"
        trace.failures.append(copy.copy(error))
    text = text.replace("{value}", "{ value }").replace("{size}", "{ size }")
    condition = trace.graph.call("asarray", trace.graph.value(trace.lower(holds)), bool)
    trace.add_effect(lambda token: trace.graph.call("check", token, condition, text))


@contextmanager
def deferring_errors(failures: list[Exception]) -> Iterator[None]:
    """For a block that may not run. An error that Python would raise too waits until it does."""
    try:
        yield
    except Exception as error:
        position, is_raised = _position(error)
        is_pythons = isinstance(error, LookupError | ArithmeticError | NameError)
        if isinstance(error, refusals.TracingError) or not (is_raised or is_pythons):
            raise
        failures.append(error)
        shown_in(error.args if is_raised else ())
        fail_unless(np.False_, error, position)


def probed(value: Any) -> None:
    """Of a value that a `try` computes and drops, and so wants only the error of."""
    if isinstance(value, Traced):
        current().refusals.append(refusals.TracingError(refusals.PROBE))
        raise current().refusals[-1]


def percent(text: str, values: Any) -> str:
    """`text % values`, with a placeholder for each traced one."""
    items: Any = values if type(values) in (tuple, dict) else (values,)
    if not any(isinstance(item, Traced) for item in flatten(items)[0]) or "*" in text:
        return text % values  # type: ignore[no-any-return]
    remaining = iter(items)

    def convert(match: re.Match[str]) -> str:
        if match[2] == "%":
            return "%"
        item = items[match[1]] if match[1] else next(remaining)
        if isinstance(item, Traced):
            return current().placeholder(item, f"%{match[2]}".__mod__)
        return f"%{match[2]}" % (item,)

    return _CONVERSION.sub(convert, text)


def _as_in_python(traced: Any) -> Callable[[np.ndarray], Any]:
    if traced.storage is not None:
        return np.array
    is_weak = traced.value.is_weak
    return lambda array: array.item() if is_weak else array[()]


def print(*args: Any, **keywords: Any) -> None:  # noqa: A001
    trace = current()
    leaves, skeleton = flatten(args)
    shown = {n: trace.formatted[n] for n in shown_in(leaves) if n < len(trace.formatted)}
    traced = [leaf for leaf in leaves if isinstance(leaf, Traced)] + [x for x, _ in shown.values()]
    if trace.constants.embeds or not (traced or len(trace.attempt.journal.frames) > 1):
        return builtins.print(*args, **keywords) if trace.attempt.is_new_print() else None
    # The graph keeps what follows, which must not keep the graph.
    conversions = list(map(_as_in_python, traced))
    formats = {number: show for number, (_, show) in shown.items()}
    fixed = [... if isinstance(leaf, Traced) else copy.copy(leaf) for leaf in leaves]

    def run(token: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        values = [convert(array) for convert, array in zip(conversions, arrays, strict=True)]
        filled = dict(zip(formats, values[len(values) - len(formats) :], strict=True))

        def fill(match: re.Match[str]) -> str:
            number = int(match[1])
            return formats[number](filled[number]) if number in formats else match[0]

        remaining = iter(values)
        items = (next(remaining) if leaf is ... else leaf for leaf in fixed)
        items = (_PLACEHOLDER.sub(fill, x) if isinstance(x, str) else x for x in items)
        builtins.print(*unflatten(skeleton, items), **keywords)
        return [np.zeros((), np.int32)]

    trace.locate()
    trace.callbacks.append(run)
    graph = trace.graph
    inputs = [graph.call("stop_gradient", item.value) for item in traced]
    trace.add_effect(lambda token: graph.callback(run, [token, *inputs], [(token.dtype, ())])[0])
