"""The functions that cannot be traced through SciPy, as they are not ufuncs there."""

from typing import Any

from kiln._jit.eager import eager
from kiln._tracing.trace import call

__all__ = [
    "log1mexp",
    "log_softmax",
    "logsumexp",
    "softmax",
    "softplus",
    "solve_triangular",
    "trigamma",
]

Axis = int | tuple[int, ...] | None


def _call(name: str, keywords: tuple[tuple[str, Any], ...], *operands: Any) -> Any:
    return call(name, *operands, **dict(keywords))


def _apply(name: str, *operands: Any, **keywords: Any) -> Any:
    return eager(_call, (name, tuple(keywords.items())), *operands)


def logsumexp(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return _apply("logsumexp", a, axis=axis, keepdims=keepdims)


def softmax(x: Any, axis: Axis = None) -> Any:
    return _apply("softmax", x, axis=axis)


def log_softmax(x: Any, axis: Axis = None) -> Any:
    return _apply("log_softmax", x, axis=axis)


def softplus(x: Any) -> Any:
    """log(1 + exp(x))."""
    return _apply("softplus", x)


def log1mexp(x: Any) -> Any:
    """log(1 - exp(x))."""
    return _apply("log1mexp", x)


def trigamma(x: Any) -> Any:
    """SciPy's polygamma(1, x)."""
    return _apply("trigamma", x)


def solve_triangular(a: Any, b: Any, *, lower: bool = False, unit_diagonal: bool = False) -> Any:
    """As in scipy.linalg, and batched over leading axes."""
    return _apply("solve_triangular", a, b, lower=lower, unit_diagonal=unit_diagonal)
