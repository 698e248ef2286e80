"""The exponential and the square root of a matrix."""

import math
from typing import Any

import numpy as np

from kiln._library.common import as_array, check, where
from kiln._library.loops import over_rows, repeat_while
from kiln._library.matrices.basics import constant, diagonal, eye, scale_of

# The degree of the Padé approximant for each size of float, and the norm up to which it is exact.
_PADE = {4: (7, 3.0), 8: (13, 4.25)}
_MOST_SQUARINGS = 1100  # Beyond this any finite norm is small.
_MOST_ITERATIONS = 100


def _norm(a: Any) -> Any:
    return np.max(np.sum(abs(a), -2), -1, initial=0)[..., None, None]


def _squared(x: Any, excess: Any) -> tuple[Any, Any]:
    """`excess` is the diagonal less 1. A slow rate beside a fast one would be lost in that 1."""
    is_own, square = eye(x.shape[-1]), x @ x
    new = excess * (2 + excess) + np.sum(where(is_own, 0, x * x.mT), -1)
    is_near = (abs(excess) < 0.5) & (abs(new) < 0.5)
    return (
        where(is_own & is_near[..., None], 1 + new[..., None], square),
        where(is_near, new, diagonal(square) - 1),
    )


def expm(a: Any) -> Any:
    """By scaling and squaring."""
    degree, bound = _PADE[a.real.itemsize]
    fixed = constant(a)
    square = fixed @ fixed
    fourth = square @ square
    # The norms of the powers can be far smaller than the powers of the norm, and they decide.
    size = np.maximum(_norm(fourth) ** (1 / 4), _norm(fourth @ square) ** (1 / 6))
    size = np.fmin(size, _norm(fixed))
    squarings = where(np.isfinite(size), np.maximum(np.ceil(np.log2(size / bound)), 0), 0)
    a = a * np.exp2(-squarings)
    square, power = a @ a, eye(a.shape[-1], None, a.dtype)
    terms = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    even, odd = terms[0] * power, terms[1] * power
    for k in range(2, degree, 2):
        power = square if k == 2 else power @ square
        even, odd = even + terms[k] * power, odd + terms[k + 1] * power
    odd = a @ odd
    start = np.linalg.solve(even - odd, even + odd), diagonal(np.linalg.solve(even - odd, 2 * odd))

    def step(_: Any, state: Any) -> Any:
        x, excess, left = state
        square, new = _squared(x, excess)
        return where(left > 0, square, x), where(left[..., 0] > 0, new, excess), left - 1

    return repeat_while(
        lambda state: np.any(state[2] > 0), step, (*start, squarings), _MOST_SQUARINGS
    )[0]


def _iterated_root(a: Any) -> Any:
    """Denman and Beavers's iteration, whose two matrices go to the root and to its inverse."""
    tolerance = float(np.finfo(a.dtype).eps) ** 0.5

    def step(_: Any, state: Any) -> Any:
        root, inverse, _, change = state
        pair = (root + np.linalg.inv(inverse)) / 2, (inverse + np.linalg.inv(root)) / 2
        # The small eigenvalues show only in the inverse.
        changes = (_norm(new - old) / _norm(new) for new, old in zip(pair, state, strict=False))
        return *pair, change, constant(np.maximum(*changes))[0, 0]

    scale, one = constant(scale_of(a)), as_array(1, a.real.dtype)
    start = a / scale, eye(a.shape[0], None, a.dtype), one, one
    # Two small steps in a row let the derivatives converge as well.
    root, _, _, change = repeat_while(
        lambda state: np.maximum(*state[2:]) > tolerance, step, start, _MOST_ITERATIONS
    )
    message = "sqrtm needs a matrix with no eigenvalue that is zero or negative: use eigh"
    return check(root * np.sqrt(scale), change <= tolerance, message)


def sqrtm(a: Any) -> Any:
    return over_rows(_iterated_root, a.ndim - 2, a) if a.shape[-1] else a
