"""The first and second derivatives of every pointwise function, against mpmath.

The functions come from the builder's own list, so a new one fails here until it has an oracle.
"""

import functools
import itertools
import zlib

import mpmath as mp
import numpy as np
import pytest
from kiln import _native
from kiln_tools import Runner, seeds
from reference.exact_functions import ORACLES

# The bounds that docs/numerics.md states, in units of eps times (size + sensitivity).
BOUNDS = {1: 32, 2: 256}
# y - 1 is rounded in a power's derivative, and the incomplete functions are less exact themselves.
LOOSER = {"power": 16, "real_power": 16, "gammainc": 256, "gammaincc": 256, "betainc": 256}
# This near to the ends of a dtype's range, a factor may overflow or underflow before the result.
MARGIN = 2**12
PLAIN_NUMBERS = [0, 0, 1, -1, 2, 3, 0.5]


@functools.cache
def float_functions():
    """The number of operands of each pointwise function that gives a float."""
    graph, found = _native.Graph(), {}
    x = graph.input("x", np.float64, ())
    for signature in _native.signatures():
        name, count = signature.partition("(")[0], signature.count(",") + 1
        try:
            if graph.pointwise(name, *[x] * count).dtype == np.float64:
                found[name] = count
        except (TypeError, ValueError):
            continue
    return found


def test_every_function_has_an_oracle():
    assert float_functions() == {name: len(oracle.operands) for name, oracle in ORACLES.items()}


def draw(random, operand, dtype):
    """From the dtype's whole range, from where functions bend, or near a landmark."""
    limits = np.finfo(dtype)
    while True:
        sign = random.choice([-1, 1])
        candidates = [
            sign * 2 ** random.uniform(limits.minexp, limits.maxexp - 1),
            sign * 2 ** random.uniform(-40, 40),
            sign * 2 ** random.uniform(-6, 10),
            random.uniform(max(operand.low, -40), min(operand.high, 40)),
            random.uniform(max(operand.low, -4), min(operand.high, 4)),
            random.choice(PLAIN_NUMBERS),
            *(at + sign * 2 ** random.uniform(-limits.nmant, 0) for at in operand.landmarks[:5]),
        ]
        x = float(dtype(random.choice(candidates)))
        if operand.low < x < operand.high and (x == 0 or abs(x) >= operand.smallest):
            return x


def real_value(function, point):
    try:
        value = function(*point)
    except (ValueError, ZeroDivisionError):
        return None
    return value if isinstance(value, mp.mpf) and mp.isfinite(value) else None


def difference(function, point, axes, shrink=0):
    """A central difference, in as many bits as it needs. None if the function is not real there."""
    least = min([-40, *(mp.mag(x) for x in point if x)])
    exponents = [mp.mag(x) if x else least for x in point]
    steps = [mp.ldexp(1, min(exponents[axis] - 90, -40) - shrink) for axis in axes]
    precision = 384
    while precision < 200 + max(exponents):
        precision *= 2
    while True:
        with mp.workprec(precision):
            terms = []
            for signs in itertools.product((1, -1), repeat=len(axes)):
                moved = list(map(mp.mpf, point))
                for axis, sign, step in zip(axes, signs, steps, strict=True):
                    moved[axis] += sign * step
                if (value := real_value(function, moved)) is None:
                    return None
                terms.append(value * np.prod(signs, dtype=int).item())
            volume = mp.fprod(2 * step for step in steps)
            # Some oracles subtract from 1.
            noise = mp.ldexp(max(map(abs, terms)) or 1, 80 - precision) / volume
            result = mp.fsum(terms) / volume
        if abs(result) > noise or noise < mp.ldexp(1, -1000):
            return result
        precision *= 2


@functools.cache
def exact(name, point, axes):
    return difference(ORACLES[name].function, point, axes)


def sensitivity(name, point, axes):
    """The sum of |x times the derivative in x|: how far rounding the operands moves the result."""
    return sum(abs(x * (exact(name, point, (*axes, i)) or 0)) for i, x in enumerate(point) if x)


def exists(name, point, axes):
    """At a kink, a jump or a pole, the difference depends on its step."""
    coarse, fine = exact(name, point, axes), difference(ORACLES[name].function, point, axes, 8)
    return fine is not None and abs(fine - coarse) <= 1e-9 * abs(coarse) + mp.ldexp(1, -1000)


def verdict(name, point, axes, actual):
    """Whether the derivative is right, or None where there is none that the dtype can reach."""
    limits = np.finfo(actual.dtype)
    eps, floor, ceiling = float(limits.eps), float(limits.tiny) * MARGIN, float(limits.max) / MARGIN
    value, expected = exact(name, point, ()), exact(name, point, axes)
    if value is None or expected is None or max(abs(value), abs(expected)) > ceiling:
        return None
    bound = BOUNDS[len(axes)] * LOOSER.get(name.removesuffix("_da").removesuffix("_db"), 1) * eps
    error = abs(mp.mpf(float(actual)) - expected)
    if error <= bound * abs(expected) + floor:
        return True
    if error <= bound * sensitivity(name, point, axes):
        return True
    # A second derivative is computed from the value and the first ones, which must be in range.
    lower = [value, *(exact(name, point, (axis,)) for axis in axes)] if len(axes) > 1 else []
    if any(y is None or (y != 0 and not floor < abs(y) < ceiling) for y in lower):
        return None
    return False if all(exists(name, point, own) for own in {axes, *zip(axes)}) else None


def offered_axes(oracle):
    operands = range(len(oracle.operands))
    for axes in [*itertools.product(operands), *itertools.product(operands, operands)]:
        if sum(axis in oracle.refused for axis in axes) < oracle.refused_order:
            yield axes


def sweep(runner, names, dtype, count, seed):
    inputs, cases, points = {}, {}, {}
    for name in names:
        random = np.random.default_rng([seed, zlib.crc32(name.encode())])
        operands = ORACLES[name].operands
        points[name] = [tuple(draw(random, x, dtype) for x in operands) for _ in range(count)]
        variables = [f"{name}_{i}" for i in range(len(operands))]
        inputs |= zip(variables, np.array(points[name], dtype).T, strict=True)
        for axes in offered_axes(ORACLES[name]):
            text = f"{name}({', '.join(variables)})"
            for axis in axes:
                text = f"grad(sum({text}), {variables[axis]})"
            cases[name, axes] = text
    wrong, verdicts = [], []
    for (name, axes), results in zip(
        cases, runner.evaluate(list(cases.values()), inputs), strict=True
    ):
        for point, actual in zip(points[name], results, strict=True):
            verdicts.append(verdict(name, point, axes, actual))
            if verdicts[-1] is False:
                expected = mp.nstr(exact(name, point, axes), 17)
                wrong.append(f"{name}{point} in {axes} gives {actual}, not {expected}")
    assert not wrong, "\n".join(wrong)
    assert verdicts.count(True) > 0.6 * len(verdicts)


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_slice_of_each_domain(device, tmp_path, dtype, seed):
    sweep(Runner(device, tmp_path), float_functions(), dtype, 8, seed)


@pytest.mark.large
@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_whole_domain(device, tmp_path, dtype, seed):
    sweep(Runner(device, tmp_path), float_functions(), dtype, 160, seed)


def test_a_function_with_a_limit_is_flat_at_infinity(device, tmp_path):
    names = [name for name, count in float_functions().items() if count == 1]
    texts = [text for name in names for text in (f"{name}(x)", f"grad(sum({name}(x)), x)")]
    results = Runner(device, tmp_path).evaluate(texts, {"x": np.array([-np.inf, np.inf])})
    for name, values, slopes in zip(names, results[::2], results[1::2], strict=True):
        np.testing.assert_array_equal(slopes[np.isfinite(values)], 0, err_msg=name)
