"""Every function that Kiln traces, with every parameter, beside NumPy or SciPy.

A call agrees in values, dtypes, shapes and what it does to its arguments, or Kiln refuses it. The
functions come from Kiln's own tables, so a new one is covered as soon as it can be traced.
"""

import copy
import re
import runpy
import warnings
import zlib

import kiln
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from kiln._library.table import Kind, Row, named, rows_of
from kiln._tracing import functions, ufuncs
from kiln._tracing.trace import Traced
from kiln_tools import ROOT, seeds
from library_calls import CANONICAL, FOR_POSITIVE_OPERANDS, values_for
from numpy_calls import Operand, draw_call, optional_parameters, signature_of

REFUSALS = (TypeError, ValueError, IndexError, ArithmeticError)
# These dispatch only when they are given like=.
MAKERS = {np.array, np.asarray, np.zeros, np.ones, np.empty, np.full, np.arange, np.eye}
SWEPT = ("numpy", "scipy.linalg", "scipy.special")
# With an edge value such as the largest float, the order of their sums decides the result.
ORDER_MATTERS = set(
    """sum nansum prod mean var std cumsum cumprod trace dot vdot inner matmul tensordot
    einsum convolve vecdot matvec vecmat average linspace bincount add.reduce
    multiply.reduce logaddexp.reduce add.accumulate multiply.accumulate add.reduceat
    multiply.reduceat nanprod nanmean nanvar nanstd nancumsum nancumprod cumulative_sum
    cumulative_prod cov corrcoef correlate trapezoid gradient unwrap apply_along_axis
    apply_over_axes poly polymul polydiv polyfit logspace geomspace histogram
    histogram2d histogramdd roots""".split()
)


def traceable():
    found = {}
    for module in (np, np.linalg, np.fft, scipy.special):
        for name in dir(module):
            item = getattr(module, name)
            if isinstance(item, np.ufunc) and ufuncs.is_traceable(item):
                found.setdefault(item, f"{module.__name__}.{item.__name__}")
                for method, names in ufuncs.METHODS.items():
                    if item.__name__ in names:
                        found[getattr(item, method)] = f"numpy.{item.__name__}.{method}"
            elif module is not scipy.special and callable(item) and hasattr(item, "__module__"):
                if hasattr(item, "__name__") and functions.is_traceable(item):
                    found.setdefault(item, f"{module.__name__}.{item.__name__}")
    for name in (*rows_of("numpy"), *rows_of("scipy")):
        if name.startswith(SWEPT):
            found.setdefault(named(name), name)
    for ufunc in (np.subtract, np.bitwise_xor, np.fmax):  # These take loops.
        for method in ("reduce", "accumulate"):
            found[getattr(ufunc, method)] = f"numpy.{ufunc.__name__}.{method}"
    found[np.subtract.outer] = "numpy.subtract.outer"
    return {name: function for function, name in found.items()}


FUNCTIONS = traceable()


def is_costly(name):
    """These have tests of their own for hard values, and compile slowly."""
    return ".linalg." in name or name.removeprefix("scipy.special.") in FOR_POSITIVE_OPERANDS


QUICK = [name for i, name in enumerate(FUNCTIONS) if not is_costly(name) or i % 6 == 0]


def mapped(visit, item):
    if isinstance(item, Operand):
        return visit(item)
    if type(item) in (tuple, list):
        return type(item)(mapped(visit, part) for part in item)
    return {k: mapped(visit, part) for k, part in item.items()} if type(item) is dict else item


class Case:
    def __init__(self, function, args, keywords, has_target=False):
        self.function, self.call, self.values = function, (args, keywords), []
        self.has_target = has_target
        mapped(lambda operand: self.values.append(operand.value), self.call)

    def __repr__(self):
        return f"{self.function.__name__}{self.call}"

    def operands(self):
        return [copy.deepcopy(value) for value in self.values]

    def __call__(self, operands, like):
        remaining = iter(operands)
        args, keywords = mapped(lambda _: next(remaining), copy.deepcopy(self.call))
        if self.function in MAKERS:
            keywords["like"] = like
        return self.function(*args, **keywords)

    def canonical(self, result):
        if self.function.__name__ not in CANONICAL:
            return result
        args, keywords = mapped(lambda operand: operand.value, self.call)
        bound = signature_of(self.function).bind(*args, **keywords)
        bound.apply_defaults()
        result = (
            tuple(map(np.asarray, result))
            if isinstance(result, tuple | list)
            else np.asarray(result)
        )
        return CANONICAL[self.function.__name__](result, args, bound.arguments)

    def run_plainly(self):
        """Sets `expected` to the result and the operands after it, or to None if NumPy refuses."""
        operands = self.operands()
        given = [np.array(x) if type(x) is list else x for x in operands]
        try:
            with warnings.catch_warnings(record=True, action="always") as self.warnings:
                self.expected = self(given, np.ones(1)), given
        except Exception as error:
            self.expected, self.error = None, error
        return self

    def with_out(self):
        result = self.expected and self.expected[0]
        if not isinstance(result, np.ndarray | np.generic):
            return self
        args, keywords = self.call
        target, names = (
            Operand(np.ones(result.shape, result.dtype)),
            list(signature_of(self.function).parameters),
        )
        if "out" in keywords:
            return Case(self.function, args, keywords | {"out": target}, True).run_plainly()
        at = names.index("out")
        return Case(
            self.function, [*args[:at], target, *args[at + 1 :]], keywords, True
        ).run_plainly()


def parts(result):
    return (
        [x for part in result for x in parts(part)]
        if isinstance(result, tuple | list)
        else [result]
    )


def check_sharing(case, result, operands):
    """While tracing: what Kiln takes for a view, or for row-major, is so in NumPy."""
    expected, given = case.expected
    for traced, array in zip(parts(result), parts(expected), strict=True):
        if not isinstance(traced, Traced) or not traced.storage or np.size(array) < 2:
            continue
        allocation = traced.storage.allocation
        for operand, plain in zip(operands, given, strict=True):
            if getattr(operand, "storage", None) and operand.storage.allocation not in (
                allocation.suspects or ()
            ):
                is_view = operand.storage.allocation is allocation
                assert is_view == np.shares_memory(array, plain), f"{case} is a view: {is_view}"
        if traced.storage.parent is None and allocation.is_dense and not allocation.suspects:
            assert array.flags.c_contiguous, f"{case} is not row-major"


def is_traced(case):
    def run(operands, like):
        result = case(operands, like)
        if case.expected is not None:
            check_sharing(case, result, operands)
        return result

    try:
        kiln.jit(run).dump(tuple(case.operands()), np.ones(1), after="trace")
    except REFUSALS:
        return False
    return True


def compare(case, actual, expected, is_host):
    if expected is None:
        assert actual is None, case
        return
    if isinstance(expected, np.dtype):
        assert actual == expected, case
        return
    if is_host and not case.has_target and case.function is not np.einsum:
        assert isinstance(actual, np.ndarray) == isinstance(expected, np.ndarray), case
    actual, expected = np.asarray(actual), np.asarray(expected)
    precision = np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
    if precision and "float16" in repr(case):  # NumPy rounds each step to it, even those of a sum.
        precision = np.finfo(np.float16).eps
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), case
    if case.function not in (np.empty, np.empty_like):
        tolerance = min(256 * precision, 0.004)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=repr(case))
        assert precision or np.array_equal(actual, expected), case


def run_compiled(cases, device):
    """Gives how many agreed. One call serves all, unless one fails when it runs."""
    operands = tuple(tuple(case.operands()) for case in cases)
    together = kiln.jit(
        lambda each, like: tuple(map(Case.__call__, cases, each, [like] * len(cases))),
        device=device,
    )
    try:
        results = together(operands, np.ones(1))
        for part in parts(results):
            np.asarray(part)
    except REFUSALS:
        halves = cases[: len(cases) // 2], cases[len(cases) // 2 :]
        return sum(run_compiled(half, device) for half in halves) if len(cases) > 1 else 0
    for case, result, after in zip(cases, results, operands, strict=True):
        assert case.expected is not None, f"{case} gives {result}, but NumPy raises {case.error!r}"
        both = (parts(case.canonical(x)) for x in (result, case.expected[0]))
        for actual, expected in zip(*both, strict=True):
            compare(case, actual, expected, device == "cpu")
        for actual, expected in zip(after, case.expected[1], strict=True):
            compare(case, np.asarray(actual), np.asarray(expected), False)
    return len(cases)


def is_in_scope(case):
    """False for what the manual lists as different, and for what NumPy leaves undefined."""
    if not case.values and case.function not in MAKERS:
        return False
    if case.expected is None:
        if "zero-size batches" in str(case.error):
            return False
        is_refusal = isinstance(case.error, TypeError | ValueError | IndexError | OverflowError)
        return is_refusal and not isinstance(case.error, np.linalg.LinAlgError)
    arrays = [np.asarray(x) for x in parts(case.expected) if isinstance(x, np.ndarray | np.generic)]
    kinds = {x.dtype.kind for x in arrays}
    # Casting a float that the integer cannot hold is undefined. NumPy warns unless it is unsigned.
    if kinds & set("iu") and any("invalid value" in str(w.message) for w in case.warnings):
        return False
    if "u" in kinds and "uint" in repr(case) and re.search(r"-[1-9]\d*\.", repr(case)):
        written = [
            x
            for x, old in zip(case.expected[1], case.values, strict=True)
            if not np.array_equal(x, old)
        ]
        if any(np.asarray(x).dtype.kind == "u" for x in parts((case.expected[0], written))):
            return False
    if case.function is np.searchsorted:
        haystack = mapped(lambda operand: operand.value, case.call[0][0])
        return np.array_equal(haystack, np.sort(haystack), equal_nan=True)
    # On a short axis, NumPy adds the middle element to itself.
    return case.function is not np.nanmedian or not any("overflow" in str(w) for w in case.warnings)


def cases_of(name, seed, count):
    function, random = FUNCTIONS[name], np.random.default_rng([zlib.crc32(name.encode()), seed])
    takes_edges = name.removeprefix("numpy.") not in ORDER_MATTERS and not is_costly(name)
    takes_edges &= ".fft." not in name
    for tried in [None] * 3 + optional_parameters(function):
        taken = 0
        for _ in range(30 * count):
            has_edges = takes_edges and random.random() < 0.5
            case = Case(
                function, *draw_call(function, random, tried, has_edges, values_for(name))
            ).run_plainly()
            case = case.with_out() if tried == "out" else case
            if is_in_scope(case) and (case.expected is not None or random.random() < 0.1):
                yield case
                taken += case.expected is not None
            if taken == count:
                break


def sweep(names, seed, count, device):
    """Gives how many calls agreed."""
    cases = [case for name in names for case in cases_of(name, seed, count) if is_traced(case)]
    batches = (cases[start : start + 40] for start in range(0, len(cases), 40))
    return sum(run_compiled(batch, device) for batch in batches)


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("part", range(8))
def test_each_parameter_once(part, seed):
    """For half of the functions, which the seed chooses."""
    names = QUICK[2 * part + seed % 2 :: 16]
    assert sweep(names, seed, 1, "cpu") >= 3 * len(names)


@pytest.mark.parametrize("part", range(4))
def test_a_slice_on_each_device(device, part):
    names = list(FUNCTIONS)[part::32]
    assert sweep(names, 1, 1, device) >= 3 * len(names)


@pytest.mark.large
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_parameter_often(name):
    assert sweep([name], 2, 6, "cpu") >= 10


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (np.nan_to_num, lambda x, copy=True, nan=0.0: np.where(x != x, nan, x)[()]),
        (np.ptp, lambda a, axis=None, *, keepdims=False: a.max(axis) - a.min(axis)),
        (np.fliplr, lambda m: m[:, ::-1].copy()),
        (np.count_nonzero, lambda a, axis=None: np.sum(a != 0, axis, np.int32)),
    ],
)
def test_the_sweep_finds_a_planted_fault(function, fault, monkeypatch):
    monkeypatch.setitem(rows_of("numpy"), f"numpy.{function.__name__}", Row(fault, Kind.LAID_OUT))
    with pytest.raises(AssertionError):
        sweep([f"numpy.{function.__name__}"], 0, 8, "cpu")


def test_the_manual_lists_every_function():
    tool = runpy.run_path(str(ROOT / "tools/dev/list_functions.py"))
    assert tool["PAGE"].read_text() == tool["current_page"](), "run tools/dev/list_functions.py"
