"""What a function reads from outside stays current."""

import collections
import dataclasses
import functools
import itertools
import random
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor

import kiln
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats

X = np.ones(2)

# Each defines `read`, which gives a number, and then changes that number.
PLACES = {
    "global": ("v = 1.0\ndef read(): return v", "v = 2.0"),
    "branch": ("v = True\ndef read(): return 1 if v else 2", "v = False"),
    "cell": (
        "def make(v):\n def put(x):\n  nonlocal v\n  v = x\n return lambda: v, put\n"
        "read, put = make(1)",
        "put(2)",
    ),
    "helper": ("def h(): return 1\ndef read(): return h()", "def h(): return 2"),
    "shadowed builtin": ("def read(): return abs(1)", "def abs(x): return 2"),
    "default": ("v = [1]\ndef read(v=v): return v[0]", "v[0] = 2"),
    "array": ("v = np.ones(3)\ndef read(): return v.mean()", "v[1] = 4"),
    "view": (
        "b = np.ones(9000)\nv = np.broadcast_to(b, (2, 9000))\ndef read(): return v[1, 5]",
        "b[5] = 2",
    ),
    "strided": ("b = np.ones((3, 3))\nv = b[:, 1]\ndef read(): return v[2]", "b[2, 1] = 2"),
    "kiln.Array": ("v = kiln.asarray([1.0])\ndef read(): return v[0]", "v[0] = 2"),
    "kiln.Array, at once": ("v = kiln.asarray([1.0])\ndef read(): return v.item()", "v += 1"),
    "dict": ("v = {'a': {'b': 1}}\ndef read(): return v['a']['b']", "v['a']['b'] = 2"),
    "absent key": ("v = {}\ndef read(): return v.get('a') or 1", "v['a'] = 2"),
    "list": ("v = [1]\ndef read(): return sum(v)", "v.append(1)"),
    "set": ("v = {1}\ndef read(): return len(v)", "v.add(5)"),
    "deque": ("v = collections.deque([1], 1)\ndef read(): return max(v)", "v.append(2)"),
    "namespace": ("v = types.SimpleNamespace(w=1)\ndef read(): return v.w", "v.w = 2"),
    "module": ("v = types.ModuleType('v'); v.w = 1\ndef read(): return v.w", "v.w = 2"),
    "import": (
        "sys.modules['m'] = m = types.ModuleType('m'); m.w = 1\n"
        "def read():\n from m import w\n return w",
        "m.w = 2",
    ),
    "method": ("class C:\n def f(s): return s.w\nv = C(); v.w = 1\nread = v.f", "v.w = 2"),
    "class": ("class C: w = 1\nv = C()\ndef read(): return v.w", "C.w = 2"),
    "shadowed class": ("class C: w = 1\nv = C()\ndef read(): return v.w", "v.w = 2"),
    "slot": ("class C: __slots__ = 'w',\nv = C(); v.w = 1\ndef read(): return v.w", "v.w = 2"),
    "property": (
        "u = 1\nclass C:\n @property\n def w(s): return u\nv = C()\ndef read(): return v.w",
        "u = 2",
    ),
    "callable": ("class C:\n def __call__(s): return s.w\nread = C(); read.w = 1", "read.w = 2"),
    "constructor": (
        "u = 1\nclass C:\n def __init__(s): s.w = u\ndef read(): return C().w",
        "u = 2",
    ),
    "getattr": (
        "class C: pass\nv = C(); v.ab = 1\ndef read(): return getattr(v, 'a' + 'b')",
        "v.ab = 2",
    ),
    "partial": ("v = [1]\nread = functools.partial(sum, v)", "v[0] = 2"),
    "jitted": ("v = 1\nread = kiln.jit(lambda: v)", "v = 2"),
    "environment": (
        "import os\ndef read(): return int(os.environ.get('KILN_W', 1))",
        "patch.setenv('KILN_W', '2')",
    ),
    "sparse": (
        "v = scipy.sparse.csr_array(np.eye(1))\ndef read(): return v.sum()",
        "v.data[0] = 2",
    ),
    "frame": (
        "v = pd.DataFrame({'a': [1.0]})\ndef read(): return v['a'].sum()",
        "v.loc[0, 'a'] = 2",
    ),
    "file": ("path.write_text('1')\ndef read(): return np.loadtxt(path)", "path.write_text('2')"),
    "file of another library": (
        "import scipy.io\nscipy.io.savemat(path, {'a': 1})\n"
        "def read(): return scipy.io.loadmat(path)['a'].item()",
        "scipy.io.savemat(path, {'a': 2})",
    ),
    "size of a file": (
        "import os\npath.write_text('a')\nname = str(path)\n"
        "def read(): return os.path.getsize(name)",
        "path.write_text('aa')",
    ),
    "mapped file": (
        "w = np.memmap(path, float, 'w+', shape=9000); w[:] = 1\n"
        "v = np.asarray(np.memmap(path, float, 'r'))\ndef read(): return v[77]",
        "w[77] = 2",
    ),
    "module with a standard name": (
        "v = types.ModuleType('wave'); v.w = 1; v.__file__ = str(path)\n"
        "patch.setitem(sys.modules, 'wave', v)\ndef read(): return v.w",
        "v.w = 2",
    ),
    "command line": (
        "patch.setattr(sys, 'argv', ['1'])\ndef read(): return int(sys.argv[0])",
        "sys.argv[0] = '2'",
    ),
    "event": (
        "import threading\nv = threading.Event()\ndef read(): return 1 + v.is_set()",
        "v.set()",
    ),
    "attrgetter": (
        "import operator\nv = types.SimpleNamespace(w=1); get = operator.attrgetter('w')\n"
        "def read(): return get(v)",
        "v.w = 2",
    ),
    "ufunc of Python's": (
        "u = 1\nv = np.frompyfunc(lambda _: u, 1, 1)\ndef read(): return v(0)",
        "u = 2",
    ),
    "text": (
        "class C:\n def __str__(s): return s.w\nv = C(); v.w = '1'\ndef read(): return int(str(v))",
        "v.w = '2'",
    ),
    "hash": (
        "class C:\n def __hash__(s): return s.w\nv = C(); v.w = 1\ndef read(): return hash(v)",
        "v.w = 2",
    ),
    "copy": (
        "u = 1\nclass C:\n def __init__(s): s.w = u\nv = C()\ndef read(): return type(v)().w",
        "u = 2",
    ),
    "metaclass": (
        "u = 1\nclass M(type):\n w = property(lambda c: u)\nclass C(metaclass=M): pass\n"
        "def read(): return C.w",
        "u = 2",
    ),
    "another class": (
        "class C: w = 1\nclass D: w = 2\nv = C()\ndef read(): return v.w",
        "v.__class__ = D",
    ),
    "cleared cache": (
        "u = 1\n@functools.cache\ndef v(): return u\ndef read(): return v()",
        "u = 2; jitted(X); v.cache_clear()",
    ),
    "cached array": (
        "@functools.lru_cache(4)\ndef v(): return np.ones(1)\ndef read(): return v()[0]",
        "v()[0] = 2",
    ),
    "iterator": (
        "v = itertools.chain([1, 1], itertools.repeat(2))\ndef read(): return next(v)",
        "",
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_change_is_seen(place, tmp_path, monkeypatch):
    names = {**globals(), "__name__": "user", "patch": monkeypatch, "path": tmp_path / "v.txt"}
    names |= dict(collections=collections, functools=functools, itertools=itertools, types=types)
    monkeypatch.setitem(sys.modules, "m", None)
    exec(PLACES[place][0] + "\njitted = kiln.jit(lambda x: x * read())", names)
    assert [names["jitted"](X)[0] for _ in range(2)] == [1, 1]
    exec(PLACES[place][1], names)
    assert names["jitted"](X)[0] == 2


def test_a_number_that_keeps_changing_becomes_an_input(every_device, counted):
    rate, step = 0.0, 0
    jitted = kiln.jit(lambda x: x * rate**2 + step + x[step % 2], device=every_device)
    for step in range(1000):
        rate = step / 8
        assert np.asarray(jitted(np.array([1.0, 2.0])))[0] == rate**2 + step + 1 + step % 2
    assert counted("compiles") <= 3


def test_small_arrays_and_windows_that_keep_changing_become_inputs(device, counted):
    data, start = np.arange(50.0), 0
    jitted = kiln.jit(
        lambda x: (x[start : start + 3].sum(), data[start : start + 3] * x[1]), device=device
    )
    for start in range(20):
        total, window = jitted(np.arange(50.0))
        assert float(total) == np.asarray(window).sum() == 3 * start + 3
    assert counted("compiles") <= 3


def test_a_changing_constant_that_decides_a_size_is_compiled_in():
    mask = np.array([True, False, True])
    jitted = kiln.jit(lambda x: np.stack([x[mask], x[:2]]).reshape(4))
    for mask in np.array([[1, 0, 1], [1, 1, 0], [0, 1, 1]], bool):
        assert jitted(np.arange(3)).tolist() == [*np.flatnonzero(mask), 0, 1]


@pytest.mark.parametrize("is_read_only", [False, True])
def test_a_large_array_is_uploaded_only_when_it_has_changed(every_device, counted, is_read_only):
    table, scale = np.random.default_rng(0).random(300_000), 1.0
    table.flags.writeable = not is_read_only
    jitted = kiln.jit(lambda x: (x * table).max() * scale, device=every_device)
    for scale in 1.0, 1.0, 2.0, 3.0:
        assert float(jitted(1.0)) == table.max() * scale
    assert counted("transfer_bytes") < 1.1 * table.nbytes
    if not is_read_only:
        table[-1] = 5
        assert float(jitted(1.0)) == 15
    assert counted("compiles") == 2


def test_what_the_function_only_counts_or_never_reads_causes_no_trace():
    class Model:
        def __init__(self):
            self.w, self.calls, self.history = 2.0, 0, []
            self.random = np.random.default_rng()

        def apply(self, x):
            nonlocal count
            count += 1
            self.calls += 1
            tally["calls"] += 1
            shapes.append(x.shape)
            noise = np.random.default_rng(0).normal() + scipy.stats.norm.ppf(0.5)
            return x * self.w * settings["scale"] + 0 * noise

    model, count, tally, shapes, settings = Model(), 0, {"calls": 0}, [], {"scale": 1, "step": 0}
    jitted = kiln.jit(model.apply)
    for settings["step"] in range(3):
        model.history.append(model.random.normal())
        model.w = float("2")
        assert jitted(X)[0] == 2
    assert (count, model.calls, tally["calls"], len(shapes)) == (1, 1, 1, 1)


def test_the_fields_of_a_dataclass_count_only_if_they_are_read():
    @dataclasses.dataclass
    class Run:
        rate: float
        step: int = 0

        def scaled(self, x):
            traces.append(1)
            return x * self.rate

    run, start, traces = Run(2.0), Run(2.0), []
    scaled, is_fresh = kiln.jit(lambda x: run.scaled(x)), kiln.jit(lambda: run == start)
    for run.step in range(3):
        assert (scaled(1.0), is_fresh()) == (2, run.step == 0)
    assert traces == [1]


def test_a_function_that_changes_what_it_reads_does_so_at_each_call():
    clock = types.SimpleNamespace(t=0)

    @kiln.jit
    def tick(x):
        clock.t += 1
        return x * clock.t

    assert [tick(np.ones(n))[0] for n in (2, 2, 3, 4, 5)] == [1, 2, 3, 4, 5]
    clock.t = 0
    assert [tick(X)[0] for _ in range(2)] == [1, 2]


def test_what_a_function_assigns_outside_is_assigned_at_each_call():
    model, flags, mode, traces = Table(True), {"on": True}, "train", []

    @kiln.jit
    def evaluate(x):
        nonlocal mode
        traces.append(1)
        model.weights, flags["on"], mode = False, False, "test"
        return x

    for reset in range(9):
        model.weights, flags["on"] = reset % 3 == 0, reset % 3 == 1
        mode = "train" if reset % 3 == 2 else "test"
        evaluate(X)
        assert (model.weights, flags["on"], mode) == (False, False, "test")
    for _ in range(9):
        evaluate(X)
    assert len(traces) == 10


def test_a_traced_value_cannot_be_logged():
    losses = []
    with pytest.raises(kiln.TracingError, match="return the value"):
        kiln.jit(lambda x: losses.append({"loss": x.sum()}))(X)


def test_a_callback_reads_for_itself(counted):
    numbers, traces = itertools.count(), []

    @kiln.jit
    def add(x):
        traces.append(1)
        return x + kiln.callback(lambda: next(numbers), ((), int))

    assert ([add(0) for _ in range(3)], traces) == ([0, 1, 2], [1])


@pytest.mark.parametrize("source", ["generator", "legacy", "python", "scipy"])
def test_numpys_draws_are_those_of_the_plain_function(device, source, counted):
    generator = np.random.default_rng()
    draw = {
        "generator": lambda: generator.normal(size=2),
        "legacy": lambda: np.random.normal(size=2),
        "python": lambda: random.random(),
        "scipy": lambda: scipy.stats.norm.rvs(size=2),
    }[source]

    def three(function):
        generator.bit_generator.state = np.random.default_rng(1).bit_generator.state
        np.random.seed(1), random.seed(1)
        return [np.asarray(function(X)).tolist() for _ in range(3)]

    jitted = kiln.jit(lambda x: x + draw(), device=device)
    assert three(jitted) == three(jitted) == three(lambda x: x + draw())
    assert counted("compiles") == 2


@pytest.mark.parametrize("read", [time.perf_counter, lambda: np.random.default_rng().random()])
def test_clocks_and_entropy_are_read_at_each_call(read):
    jitted = kiln.jit(lambda x: x * read())
    assert len({jitted(X)[0] for _ in range(3)}) == 3


def test_draws_that_would_repeat_are_refused(tmp_path):
    generator = np.random.default_rng(0)
    with pytest.raises(kiln.TracingError, match="kiln.random"):
        kiln.scan(lambda c, _: (c + generator.normal(), None), 0.0, length=3)
    with pytest.raises(kiln.TracingError, match="kiln.random"):
        kiln.jit(lambda x: x + generator.normal()).save(tmp_path / "f.kmod", X)


def test_a_gradient_by_itself_sees_new_data_and_python_values(counted):
    def loss(w, kind, rounds, labels, table):
        kept = table.weights[np.unique(labels)]
        return sum(np.sum(w * kept * data) for _ in range(rounds)) * (2 if kind == "twice" else 1)

    gradient, table = kiln.grad(loss), Table(np.array([1.0, 10, 100]))
    for scale, kind, rounds, labels in [
        (1, "once", 1, [0, 0]),
        (2, "twice", 3, [1, 2]),
        (3, "once", 1, [2, 2]),
    ]:
        data = np.array([scale])
        expected = loss(1.0, kind, rounds, labels, table)
        assert gradient(1.0, kind, rounds, labels=np.array(labels), table=table) == expected


class Table:
    def __init__(self, weights):
        self.weights = weights


@pytest.mark.parametrize("slots", [False, True])
def test_static_arguments_are_read_afresh_and_told_apart(slots):
    @dataclasses.dataclass(frozen=True, slots=slots)
    class Settings:
        by: object

    jitted, x = kiln.jit(lambda x, s: x * s.by[0], static_argnums=1), np.int8([100])
    assert [jitted(x, Settings((by,)))[0] for by in (2, 2.0, 2)] == [-56, 200, -56]
    table, read = Table(np.ones(1)), kiln.jit(lambda x, t: x * t.weights, static_argnums=1)
    assert read(1.0, table) == 1
    table.weights *= 2
    assert read(1.0, table) == 2


@pytest.mark.parametrize("make", [int, np.array, lambda n: [n], lambda n: Table(n)])
def test_equal_static_arguments_differ_in_what_equality_leaves_out(make):
    @dataclasses.dataclass(frozen=True)
    class Named:
        name: str
        value: object = dataclasses.field(compare=False)

    def scaled(x, named):
        return x * np.sum(getattr(named.value, "weights", named.value))

    jitted = kiln.jit(scaled, static_argnums=1)
    assert [jitted(1.0, Named("a", make(n))) for n in (1, 2, 3)] == [1, 2, 3]


def test_a_test_of_type_is_refused_only_in_a_trace():
    jitted = kiln.jit(lambda x: 1 if type(x) is np.ndarray else 2)
    with kiln.disable_jit():
        assert jitted(X) == 1
    with pytest.raises(kiln.TracingError, match="isinstance"):
        jitted(X)


def test_a_call_sees_all_of_anothers_updates_or_none():
    states = [kiln.State(np.zeros(1)) for _ in range(8)]
    spread = kiln.jit(lambda: np.ptp(np.concatenate([state.value for state in states])))

    @kiln.jit
    def advance():
        for state in states:
            state.value += 1

    with ThreadPoolExecutor(1) as pool:
        writer, spreads = pool.submit(lambda: [advance() for _ in range(50_000)]), {spread()}
        while not writer.done():
            spreads.add(spread())
    assert (spreads, states[0].value[0]) == ({0}, 50_000)


def test_labelled_arrays_are_refused_as_operands():
    series = pd.Series([1.0, 2.0])
    for use in (lambda: kiln.jit(np.std)(series), lambda: kiln.jit(lambda x: x * series)(X)):
        with pytest.raises(TypeError, match=r"\.to_numpy\(\)"):
            use()
