"""Operators between Python's numbers give Python's result, or an error that says why not."""

import contextlib
import itertools
import math
import operator

import kiln
import numpy as np
import pytest
from kiln import _native

BOOLS = [False, True]
INTEGERS = [0, 1, -1, 2, -7, 62, 63, 64, 10**17, 2**53 + 1, 3037000500, 2**63 - 1, -(2**63)]
HUGE = [2**63, 2**64 - 1]
FLOATS = [0.0, -0.0, 0.5, -1.0, -2.5, 3.0, 2.0**53, 2.0**63, 1e300, math.inf, -math.inf, math.nan]
KINDS = {np.bool_: BOOLS, np.int64: INTEGERS, np.uint64: HUGE, np.float64: FLOATS}

UNARY = {"-": operator.neg, "+": operator.pos, "~": lambda x: ~(x + 0), "abs": abs}
BINARY = {
    symbol: getattr(operator, name)
    for symbol, name in zip(
        "+ - * / // % ** & | ^ << >> < <= > >= == !=".split(),
        "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge eq ne".split(),
        strict=True,
    )
}


def in_python(symbol, operands):
    """The result, or the words that Kiln's error must have."""
    x, y = operands[0], operands[-1]
    are_integers = not any(isinstance(number, float) for number in operands)
    if are_integers and y > 200 and (symbol == "<<" and x != 0 or symbol == "**" and abs(x) > 1):
        return "does not fit in 64 bits"
    try:
        result = (UNARY if len(operands) == 1 else BINARY)[symbol](*operands)
    except ZeroDivisionError:
        return "^division by zero"
    except OverflowError:
        return "does not fit in 64 bits|is complex"
    except ValueError:
        return "negative shift count"
    except TypeError:
        return "not defined for"
    if isinstance(result, complex):
        return "is complex"
    is_beyond = isinstance(result, int) and not -(2**63) <= result < 2**64
    return "does not fit in 64 bits" if is_beyond else result


def may_refuse(symbol, operands, result):
    """The errors that stand for a result, where its dtype would depend on values in the call."""
    if any(isinstance(number, float) for number in operands):
        return None
    if symbol == "**" and operands[1] < 0:
        return "write the base as a float"
    if not isinstance(result, int) or symbol in ("<", "<=", ">", ">=", "==", "!="):
        return None
    is_mixed = max(*operands, result) >= 2**63 and (
        max(operands) < 2**63 or min(*operands, result) < 0
    )
    return "does not fit in 64 bits" if is_mixed else None


def expect_python(compute, symbol, operands, is_constant=False):
    label, expected = f"{symbol} of {operands}", in_python(symbol, operands)
    refusal = None if is_constant else may_refuse(symbol, operands, expected)
    if isinstance(expected, str):
        # Of two faults, either may be the one reported.
        allowed = [
            expected,
            refusal,
            "negative integer and one of" if max(operands) >= 2**63 else None,
        ]
        with pytest.raises(
            (ValueError, TypeError, ArithmeticError), match="|".join(filter(None, allowed))
        ):
            print(label, compute())
        return
    try:
        actual = compute()
    except (ValueError, ArithmeticError) as error:
        assert refusal and refusal in str(error), f"{label}: {error}"
        return
    assert type(actual) is type(expected), label
    if isinstance(expected, float) and math.isfinite(expected):
        assert math.isclose(actual, expected, rel_tol=1e-15), label
        assert math.copysign(1, actual) == math.copysign(1, expected), label
    else:
        assert repr(actual) == repr(expected), label


def operators():
    return [(symbol, 1) for symbol in UNARY] + [(symbol, 2) for symbol in BINARY]


@pytest.mark.parametrize("symbol, count", operators())
def test_constants(symbol, count):
    graph = _native.Graph()
    for operands in itertools.product(sum(KINDS.values(), []), repeat=count):
        compute = lambda: graph.operator(symbol, *operands).constant  # noqa: B023, E731
        expect_python(compute, symbol, operands, is_constant=True)


def compile_all(device, kinds):
    """One function for all the operators that these dtypes have. A branch keeps errors apart."""
    graph, offered = _native.Graph(), []
    choice = graph.input("choice", np.int64, ())
    inputs = [graph.input(f"x{i}", kind, (), weak=True) for i, kind in enumerate(kinds)]
    for symbol in UNARY if len(kinds) == 1 else BINARY:
        with contextlib.suppress(TypeError):
            result = graph.operator(symbol, *inputs)
            assert result.is_weak
            chosen = graph.call(
                "cond",
                graph.call("equal", choice, len(offered)),
                lambda: graph.operator(symbol, *inputs),  # noqa: B023
                lambda: graph.call("zeros", (), result.dtype),  # noqa: B023
            )
            graph.output(f"y{len(offered)}", chosen)
            offered.append(symbol)
    return offered, _native.compile(graph, _native.Options(device))


def expect_in_the_call(device, kinds):
    offered, function = compile_all(device, kinds)
    for operands in itertools.product(*(KINDS[kind] for kind in kinds)):
        arrays = [np.array(number, kind) for number, kind in zip(operands, kinds, strict=True)]
        for position, symbol in enumerate(offered):
            compute = lambda: np.asarray(function(np.array(position), *arrays)[position]).item()  # noqa: B023, E731
            expect_python(compute, symbol, operands)


def test_values_that_arrive_with_the_call(device):
    for kinds in [(np.int64,), (np.int64, np.int64), (np.float64, np.float64)]:
        expect_in_the_call(device, kinds)


def test_every_pair_of_kinds():
    for kinds in [*itertools.product(KINDS), *itertools.product(KINDS, KINDS)]:
        expect_in_the_call("cpu", kinds)


def test_a_constant_beside_a_value_of_the_call():
    for function, operands, message in [
        (lambda a: a * 1000, [10**17], "does not fit in 64 bits"),
        (lambda a: a + 1, [2**63 - 1], "does not fit in 64 bits"),
        (lambda a: a // -1, [-(2**63)], "does not fit in 64 bits"),
        (lambda a: a**2, [1e200], "does not fit in 64 bits"),
        (lambda a: 1 % a, [0], "division by zero"),
        (lambda a: a**-1, [0], "division by zero"),
        (lambda a: a**0.5, [-1.0], "is complex"),
        (lambda x: 1 / x[x > 0].size, [np.zeros(3)], "division by zero"),
        (lambda x: x[x > 0].size * 2**62, [np.ones(3)], "does not fit in 64 bits"),
    ]:
        with pytest.raises((ValueError, ArithmeticError), match=message):
            kiln.jit(function)(*operands)
    assert kiln.jit(lambda a: a**0.5)(-math.inf) == math.inf
    assert kiln.jit(lambda a: a**-2)(4) == 1 / 16


def test_sizes_stay_formulas_and_functions_stay_numpys():
    graph = _native.Graph()
    n, m = graph.dim("n"), graph.dim("m")
    for operands in [("+", n, m), ("-", n, 1), ("*", n, m), ("//", n, m), ("%", n, 4), ("abs", n)]:
        assert graph.operator(*operands).is_size
    assert graph.call("add", True, True).dtype == bool
    assert not graph.call("abs", -1.0).is_weak
