"""Python's own loops and branches. The plain function is the oracle."""

import copy
import functools
import linecache
import math
import queue
import runpy
import traceback

import kiln
import numpy as np
import pytest
from python.imperative_programs import CASES, RNG, SQUARE, X, Y, recurrence


def agrees(function, *arguments, jitted=None, **options):
    """In results, and in what becomes of the arguments."""
    theirs, ours = copy.deepcopy(arguments), copy.deepcopy(arguments)
    expected, actual = function(*theirs), (jitted or kiln.jit(function, **options))(*ours)
    if not isinstance(expected, tuple):
        expected, actual = (expected,), (actual,)
    for got, wanted in zip((*actual, *ours), (*expected, *theirs), strict=True):
        if wanted is None:
            assert got is None
        else:
            np.testing.assert_allclose(np.asarray(got), wanted, 1e-12, 1e-12, strict=True)


@pytest.mark.parametrize(("function", "arguments"), CASES)
def test_a_program_does_what_it_does_in_python(device, function, arguments):
    agrees(function, *arguments, device=device)


def windows(x):
    return np.array([x[i : i + 3] for i in range(len(x) - 2)])


@pytest.mark.parametrize("function", [recurrence, windows])
def test_a_long_loop_is_not_unrolled(function):
    sizes = [len(kiln.jit(function).dump(np.ones(n)).splitlines()) for n in (100, 10**6)]
    assert sizes[0] == sizes[1] < 40


def test_an_integer_serves_as_size_and_count(counted):
    def powers(x, n):
        result = np.zeros(n)
        for i in range(n):
            result[i] = x**i
        return result

    jitted = kiln.jit(powers)
    for n in range(10, 30):
        agrees(powers, 1.1, n, jitted=jitted)
    agrees(powers, 1.1, 0, jitted=jitted)
    assert counted("compiles") + counted("cache_hits") <= 3


def test_an_integer_serves_as_an_axis():
    total = kiln.jit(lambda a, axis: a.sum(axis))
    for axis in (0, 1, -1, 0):
        np.testing.assert_allclose(total(SQUARE, axis), SQUARE.sum(axis))


class Filter:
    def __init__(self, rate):
        self.rate = rate

    def limit(self, level):
        return level if level < 1 else 1.0

    def run(self, x):
        level = 0.0
        for item in x:
            level = self.limit(level + self.rate * item)
        return level


def test_methods_and_lambdas():
    agrees(Filter(0.7).run, X)
    first, second = (lambda x: x if x[0] > 0 else -x), (lambda x: x[0] > 9 or x[1] < 9)
    agrees(first, X)
    agrees(second, X)


CLIPPED = "def clipped(x):\n    if x[0] > 0:\n        return x * {}\n    return x\n"


def test_a_notebooks_cell(monkeypatch):
    name, text, scope = "<cell 3>", CLIPPED.format(2), {}
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    exec(compile(text, name, "exec"), scope)
    agrees(scope["clipped"], X)


def test_a_file_that_was_edited_since_is_not_believed(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text(CLIPPED.format(2))
    clipped = runpy.run_path(path)["clipped"]
    path.write_text(CLIPPED.format(3))
    with pytest.raises(kiln.TracingError, match="has no source"):
        kiln.jit(clipped)(X)


def test_print_acts_in_order_at_each_call(device, capsys):
    def report(x):
        for i in range(len(x)):
            if x[i] > 1:
                print(f"{i:3} {x[i]:.2f}", x[i : i + 1].round(1), sep="|")
        print("sum", round(x.sum()))

    jitted = kiln.jit(report, device=device)
    for x in (X, Y):
        report(x)
        expected = capsys.readouterr().out
        jitted(x)
        assert capsys.readouterr().out == expected


def guarded(x):
    for i in range(len(x)):
        assert x[i] < 10, f"item {i} is too large"
        if x[i] < -10:
            raise KeyError("too small")
        x[i] = math.sqrt(x[i] + 5)


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [(11, AssertionError, "too large"), (-11, KeyError, "too small"), (-6, ValueError, "domain")],
)
def test_errors_are_raised_by_the_call_that_meets_them(device, bad, error, message):
    jitted = kiln.jit(guarded, device=device)
    agrees(guarded, X, jitted=jitted)
    x = np.where(np.arange(40) == 30, bad, X)
    with pytest.raises(error, match=message):
        jitted(x)
    assert x[0] == X[0]


@pytest.mark.parametrize("name", ["sqrt", "log", "log1p", "exp", "sin", "acos", "cosh"])
def test_math_raises_where_python_does(name):
    function = getattr(math, name)
    jitted = kiln.jit(lambda x: function(x))
    for x in (-np.inf, -2.0, -1.0, 0.0, 5e-324, 0.5, 709.78, 709.79, 711.0, np.inf, np.nan):
        try:
            expected = function(x)
        except (ValueError, OverflowError):
            with pytest.raises(ValueError, match="math"):
                jitted(x)
        else:
            assert jitted(x) == pytest.approx(expected, 1e-14, 0, nan_ok=True)


def grows(x):
    found = []
    for item in x:
        if item > 0:  # Refused.
            found.append(item)
    return np.array(found)


def changes_shape(x):
    y = x if x[0] > 0 else x[:3, None]  # Refused.
    return y


def narrows(x):
    return max(200, x.astype(np.uint8)[0]) + 100  # Refused.


def probes(x):
    try:
        math.sqrt(x[0])  # Refused.
    except Exception:
        return False
    return True


def queues(x):
    line = queue.SimpleQueue()
    if x[0] > 0:
        line.put(1)  # Refused.


REFUSED = {
    grows: "cannot add to a list",
    changes_shape: "one type and shape",
    narrows: r"needs int\(\)",
    probes: "cannot see an error",
    queues: "put on a SimpleQueue",
}


@pytest.mark.parametrize(("function", "reason"), REFUSED.items())
def test_a_refusal_names_its_line_and_reason(function, reason):
    with pytest.raises(kiln.TracingError, match=reason) as caught:
        kiln.jit(function)(X)
    lines = [frame.line for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
    assert lines[-1].endswith("# Refused.")


def chooses_a_list(x):
    own = [x[0]]
    chosen = own if x[0] > 0 else [x[1]]
    own[0] = 9.0
    return chosen[0]


def keeps_a_dict(x):
    state, best = {"count": 0}, {"count": 0}
    for item in x:
        state["count"] += 1
        if item > 1:
            best = state
    return best["count"]


@pytest.mark.parametrize("function", [chooses_a_list, keeps_a_dict])
def test_a_container_that_a_branch_may_have_chosen_cannot_change(function):
    with pytest.raises(kiln.TracingError, match="may be one of several"):
        kiln.jit(function)(X)


def test_a_second_trace_repeats_no_effect(capsys):
    large, line = np.zeros(10**6), queue.SimpleQueue()

    def fills(effect, x):
        effect()
        result = np.zeros(3)
        result[0] = x[0]
        return result

    kiln.jit(lambda x: fills(lambda: print("once"), x))(X)
    assert capsys.readouterr().out == "once\n"
    for effect in (lambda: np.add(large, 1, out=large), lambda: line.put(1)):
        with pytest.raises(kiln.TracingError, match="cannot be repeated"):
            kiln.jit(functools.partial(fills, effect))(X)
    assert large[0] == line.qsize() == 1


def running_products(x):
    return sum(np.cumprod(np.sqrt(x[i] - x[:i])).sum() for i in range(len(x)))


def guarded_solves(x):
    matrix, total = x[:4].reshape(2, 2) + 5 * np.eye(2), 0.0
    for i in range(len(x) - 1):
        if x[i] > 0:
            total += np.linalg.solve(matrix, np.sqrt(x[i : i + 2])).sum()
    return total


@pytest.mark.parametrize("function", [running_products, guarded_solves])
def test_what_python_skips_adds_no_nan_to_a_gradient(function):
    x, direction = np.linspace(-1, 1, 12), Y[:12]
    slope = (function(x + 1e-6 * direction) - function(x - 1e-6 * direction)) / 2e-6
    assert kiln.grad(function)(x) @ direction == pytest.approx(slope, 1e-6)


def test_the_text_of_data_cannot_be_used():
    with pytest.raises(kiln.TracingError, match="can only be printed"):
        kiln.jit(lambda x: len(f"{x[0]:.1f}"))(X)


def test_data_cannot_be_left_in_an_outside_list():
    seen = []
    with pytest.raises(kiln.TracingError, match="container outside"):
        kiln.jit(lambda x: seen.append(float(x[0])))(X)


def test_dump_says_which_loops_are_parallel():
    def smooth_rows(a):
        for i in range(len(a)):
            level = 0.0
            for j in range(a.shape[1]):
                level = a[i, j] = (level + a[i, j]) / 2

    outer, verdict, inner, reason = kiln.jit(smooth_rows).dump(SQUARE, emit="loops").splitlines()
    assert "for i in" in outer and "parallel" in verdict
    assert "for j in" in inner and "needs `level` from the one before" in reason


def test_a_gradient_keeps_only_what_a_trip_overwrites():
    def last(x):
        x = x.copy()
        for i in range(1, len(x)):
            x[i] = np.sin(x[i]) + x[i - 1]
        return x[-1]

    x = RNG.normal(size=10**6)  # A copy for each trip would take 8 TB.
    np.testing.assert_allclose(kiln.grad(last)(x)[1:], np.cos(x[1:]), 1e-12)
