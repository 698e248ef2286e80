"""Python's own values keep their meaning, on the way in and on the way out."""

import collections
import dataclasses
import json
import numbers
import types

import kiln
import numpy as np
import pytest

VALUES = [2, 2.5, True, np.float32(2), np.int8(2), np.True_, np.array(2.0), np.ones(2)]


@pytest.mark.parametrize(
    "test",
    [
        np.isscalar,
        np.iterable,
        lambda v: isinstance(v, np.ndarray),
        lambda v: isinstance(v, int | np.floating),
        lambda v: isinstance(v, numbers.Integral),
        lambda v: isinstance(v * 1, float),
        lambda v: v is True,
        lambda v: np.ndim(v) == 0 and (v > 1) is True,
        lambda v: type(v) is float,
        lambda v: hasattr(v, "__len__"),
        lambda v: hasattr(v, "shape"),
    ],
)
def test_type_tests_take_the_plain_branch(test):
    jitted = kiln.jit(lambda v: 1 if test(v) else 0)
    assert [jitted(v) for v in VALUES] == [int(test(v)) for v in VALUES]


def swallow(x):
    try:
        return len(["a", "bc"][x.argmax()])
    except TypeError:
        return 0.0


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: x if type(x) is np.ndarray else -x, "isinstance"),
        (lambda x: x if hasattr(x, "flags") else -x, "the attribute flags"),
        (swallow, "make that an array"),
        (lambda x: [0.0] * x.argmax(), "needs a Python int"),
    ],
)
def test_what_would_take_another_path_is_refused(function, advice):
    with pytest.raises(kiln.TracingError, match=advice):
        kiln.jit(function)(np.ones(()))


def test_results_have_the_plain_types():
    def function(x, n):
        return (
            x.sum(),
            x.argmax(),
            x.any(),
            x[0, ...],
            np.where(n, 1, 2),
            n * 2,
            n / 2,
            n > 1,
            "text",
        )

    actual, expected = kiln.jit(function)(np.ones(2), 3), function(np.ones(2), 3)
    assert actual == expected and list(map(type, actual)) == list(map(type, expected))
    assert json.dumps(round(actual[0], 1)) == "2.0"


def test_a_scalar_on_a_device_acts_as_one(every_device):
    totals = kiln.jit(lambda x: x.cumsum(), device=every_device)(np.ones(3))
    first = total = totals[0]
    total += totals[2]
    assert (f"{total:.1f}", round(first), float(totals[0])) == ("4.0", 1, 1)


def test_python_arithmetic_raises_as_python_does(every_device):
    with pytest.raises(ZeroDivisionError):
        np.asarray(kiln.jit(lambda a, b: a // b, device=every_device)(1, 0))
    assert int(kiln.jit(lambda a, b: a + b, device=every_device)(True, True)) == 2


@dataclasses.dataclass(frozen=True, slots=True)
class Pair:
    b: np.ndarray
    a: np.ndarray
    combine: object = np.subtract

    def values(self):
        return self.combine(self.b, self.a), self.a


def test_other_containers_go_in_and_come_out(tmp_path):
    b, a = np.ones(1), np.full(1, 3.0)
    np.savez(tmp_path / "data.npz", b=b, a=a)
    join = kiln.jit(lambda tree: np.concatenate(list(tree.values())))
    mappings = collections.OrderedDict(b=b, a=a), collections.defaultdict(list, b=b, a=a)
    for tree in (*mappings, np.load(tmp_path / "data.npz")):
        assert join(tree).tolist() == [1, 3]
    assert [join(Pair(b, a, f))[0] for f in (np.subtract, np.add)] == [-2, 4]
    for tree in (*mappings, Pair(b, a), types.SimpleNamespace(b=b, name="text")):
        same = kiln.jit(lambda tree: tree)(tree)
        assert type(same) is type(tree) and same == tree


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.diff(x, axis=0).squeeze(),
        lambda x: x * np.isscalar(x.shape[0]) * isinstance(x.shape[0], int),
        lambda x: x * (type(x.shape[0]) is int),
        lambda x: np.stack([1.0] * x.shape[0]) + x.sum(),
    ],
)
def test_a_result_does_not_depend_on_earlier_calls(function):
    jitted = kiln.jit(function)
    for rows in (5, 6, 7, 2):
        x = np.arange(rows * 3.0).reshape(rows, 3)
        np.testing.assert_array_equal(jitted(x), function(x), strict=True)


def test_squeeze_follows_lengths_that_depend_on_data(every_device):
    calls = kiln.State(0, every_device)

    def function(x):
        return np.argwhere(x > 1).squeeze() * 2, x[x > 0].squeeze()

    @kiln.jit
    def counting(x):
        calls.value += 1
        return function(x)

    for x in np.array([[1, 2], [2, 2], [0, 2], [0, 0], [1, 0], [1, 2]]):
        for actual, expected in zip(counting(x), function(x), strict=True):
            np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)
    assert int(calls.value) == 6


def test_disable_jit_runs_plain_python(counted):
    seen = []

    @kiln.jit
    def function(x):
        def step(total, row):
            seen.append(float(row))
            return total + row, total

        last, before = kiln.scan(step, 0.0, x, reverse=True)
        doubled = kiln.while_loop(lambda v: v < 10, lambda v: 2 * v, last)
        return np.where(x > 0, before, 0).at[0].add(kiln.cond(x[0] > 0, abs, np.negative, doubled))

    with kiln.disable_jit():
        result = function([1.0, 2.0])
        assert (type(result), result.tolist(), seen) == (np.ndarray, [14, 0], [2, 1])
        assert counted("compiles") == 0
        assert kiln.grad(kiln.jit(np.sin))(0.0) == 1
    with pytest.raises(kiln.TracingError):
        function([1.0, 2.0])


def test_pythons_loop_over_a_huge_array_is_refused():
    with pytest.raises(kiln.TracingError, match="at most 1,000,000 rows"):
        kiln.jit(lambda x: list(np.broadcast_to(x, 10**8)))(1.0)
