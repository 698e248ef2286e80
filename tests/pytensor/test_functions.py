"""What a compiled function promises: state, errors, copies, fallbacks and the cache."""

import copy
import pickle
import subprocess
import sys
import warnings
import weakref

import kiln
import kiln.pytensor
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from kiln.pytensor import FallbackError, FallbackWarning
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import wrap_py
from pytensor.conditional.op import ifelse
from pytensor.raise_op import CheckAndRaise
from scipy import special

STRICT = kiln.pytensor.mode("cpu", strict=True)
x, i = pt.vector("x"), pt.lvector("i")
gpus = pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)


def counted(name, action):
    before = kiln.stats()[name]
    action()
    return kiln.stats()[name] - before


class Refused(Exception):
    pass


@wrap_py([pt.dvector], [pt.dvector])
def positives(values):
    return values[values > 0]


def test_updates_see_old_values_and_wait_for_checks(device):
    a, b = pytensor.shared(np.array([1.0, 2.0])), pytensor.shared(np.array([10.0, 20.0]))
    updates = {a: b + x, b: CheckAndRaise(Refused, "negative")(a, (x >= 0).all())}
    step = pytensor.function([x], [], updates=updates, mode=kiln.pytensor.mode(device))
    step([1, 1])
    with pytest.raises(Refused, match="^negative"):
        step([1, -1])
    step([0, 0])
    assert a.get_value().tolist() == [1, 2] and b.get_value().tolist() == [11, 21]


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("opencl", marks=pytest.mark.large), "cuda"], indirect=True
)
def test_set_value_is_always_seen(device):
    data = pytensor.shared(np.ones(3))
    total = pytensor.function([], data.sum(), mode=kiln.pytensor.mode(device))
    assert total() == total() == 3
    borrowed = data.get_value(borrow=True)
    borrowed[0] = 2
    assert total() == total() == 4
    borrowed[0] = 3
    data.set_value(borrowed, borrow=True)
    assert total() == 5
    data.set_value(np.ones(7))
    assert total() == 7


@pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"], indirect=True)
@pytest.mark.parametrize("way", ["kiln", "in place", "views"])
def test_updates_by_other_functions_are_seen(device, way):
    mode, state = kiln.pytensor.mode(device), pytensor.shared(np.zeros(100))
    read = pytensor.function([], state.mean(), mode)
    assert read() == read() == 0
    add = pt.elemwise.Elemwise(pytensor.scalar.add, {0: 0} if way == "in place" else {})
    larger = add(state, np.ones(100))
    step = pytensor.function(
        [],
        [],
        mode if way == "kiln" else pytensor.compile.Mode("py", None),
        updates={state: larger[::-1] if way == "views" else larger},
        accept_inplace=True,
    )
    # An even number of steps lets a new array take the address of the one that was read.
    for n in range(1, 6):
        step(), step()
        assert read() == read() == 2 * n


@gpus
@pytest.mark.parametrize("other", ["FAST_COMPILE", pytest.param("NUMBA", marks=pytest.mark.large)])
def test_another_back_end_reads_what_a_gpu_updated(device, other):
    state, written = pytensor.shared(np.zeros(3)), pytensor.shared(np.zeros(3))
    read = pytensor.function([], [state, written.sum()], other)
    updates = {state: state + 1, written: state + 2}
    step = pytensor.function([], [], kiln.pytensor.mode(device), updates=updates)
    for n in range(1, 4):
        step()
        assert type(written.get_value()) is np.ndarray
        found, total = read()
        assert type(found) is np.ndarray and found.tolist() == [n] * 3 and total == 3 * n + 3


@pytest.mark.parametrize("way", ["given", "taken", "base", "output"])
def test_a_borrowed_array_may_be_edited_at_any_time(device, way):
    array = np.ones(100)
    data = pytensor.shared(array[:] if way == "base" else array, borrow=way in ("given", "base"))
    total = pytensor.function([], data.sum(), kiln.pytensor.mode(device))
    assert total() == total() == 100
    if way == "taken":
        array = data.get_value(borrow=True)
    elif way == "output":
        array = pytensor.function([], pytensor.Out(data[::-1], borrow=True), "FAST_COMPILE")()
    for n in range(3):
        assert total() == total() == 100 + n
        array[0] += 1
    del array
    assert total() == 103
    # What is left is the download of the result.
    assert counted("transfers", total) <= 1


def test_functions_from_before_the_import_are_seen():
    script = """if True:
        import numpy as np, pytensor, pytensor.tensor as pt
        data = pytensor.shared(np.zeros(100))
        larger = pt.elemwise.Elemwise(pytensor.scalar.add, {0: 0})(data, np.ones(100))
        bare = pytensor.compile.Mode("py", None)
        step = pytensor.function([], [], bare, updates={data: larger}, accept_inplace=True)
        import kiln.pytensor
        x = pt.scalar()
        read = pytensor.function([x], x * pt.gammaln(data + 1).mean(), "KILN")
        for factorial in 1, 1, 2, 6, 24, 120:
            assert np.allclose([read(1.0), read(1.0)], np.log(factorial))
            step()
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.filterwarnings("ignore:The `mode` argument of `scan` is deprecated")
@pytest.mark.parametrize("outer", ["FAST_COMPILE", pytensor.compile.Mode("vm", "fast_run"), "KILN"])
@pytest.mark.parametrize("is_constant", [False, True])
def test_a_scan_in_kiln_runs_inside_any_mode(outer, is_constant):
    values = np.array([0.5, 2.0, 3.0, 1.5])
    items = pt.as_tensor(values) if is_constant else x
    products, doubles = pytensor.scan(
        lambda item, product: (product * item, 2 * item),
        items,
        [np.float64(1), None],
        mode="KILN",
        return_updates=False,
    )
    f = pytensor.function([x], [products, doubles], outer, on_unused_input="ignore")
    for _ in range(2):
        np.testing.assert_allclose(f(values), [values.cumprod(), 2 * values])


class GroupedData:
    """A function with work that depends only on two shared variables, and NumPy's answer."""

    def __init__(self, device="cpu"):
        rng = np.random.default_rng(0)
        self.counts, self.group = map(
            pytensor.shared, (rng.random(2000), rng.integers(5, size=2000))
        )
        terms = pt.gammaln(self.counts + 1) * x[self.group]
        self.function = pytensor.function([x], terms.sum(), kiln.pytensor.mode(device, strict=True))
        self.rates = rng.random(5)

    def check(self, calls=2):
        found = [self.function(self.rates) for _ in range(calls)]
        # Looking in the cells does not count as a read.
        counts, group = (v.container.storage[0] for v in (self.counts, self.group))
        np.testing.assert_allclose(found, np.sum(special.gammaln(counts + 1) * self.rates[group]))

    def is_prepared(self):
        return "log" not in kiln.pytensor.dump(self.function, "source")


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("opencl", marks=pytest.mark.large), "cuda"], indirect=True
)
def test_work_on_data_is_done_again_when_they_change(device):
    data = GroupedData(device)
    data.check(30)
    for n in range(5):
        data.counts.set_value(np.full(2000, n + 0.5))
        assert counted("compiles", lambda: data.check(30)) == 0
    data.counts.get_value(borrow=True)[0] = 7
    data.check(30)
    data.group.set_value(np.arange(2000))
    for _ in range(2):
        with pytest.raises(IndexError):
            data.function(data.rates)
    data.group.set_value(np.arange(2000) % 5)
    data.check()
    assert data.is_prepared()


@pytest.mark.parametrize("way", ["borrowed", "lent", "view", "output", "updated", "restless"])
def test_no_edit_on_the_cpu_goes_unseen(way):
    data = GroupedData()
    data.check()
    assert data.is_prepared()
    array = np.ones(2000)
    if way == "lent":
        data.counts.set_value(array, borrow=True)
    elif way == "output":
        array = pytensor.function([], pytensor.Out(data.counts[1:], borrow=True), "FAST_COMPILE")()
    elif way == "updated":
        larger = pt.elemwise.Elemwise(pytensor.scalar.add, {0: 0})(data.counts, np.ones(2000))
        updates = {data.counts: larger}
        step = pytensor.function([], [], "FAST_COMPILE", updates=updates, accept_inplace=True)
    elif way != "restless":
        array = data.counts.get_value(borrow=True)
        array = array[:10] if way == "view" else array
    for _ in range(5):
        data.check()
        array += 1
        if way == "updated":
            step()
        elif way == "restless":
            data.counts.set_value(array)
    data.check()
    assert not data.is_prepared()
    assert b"kiln" not in pickle.dumps(data.counts.container)


def test_old_data_are_let_go():
    data = GroupedData()
    plain = pytensor.function([x], data.counts * x[0], STRICT)
    for length in 2000, 3000:
        plain(data.rates), data.check()
        old = weakref.ref(data.counts.container.storage[0])
        data.counts.set_value(np.ones(length))
        data.group.set_value(np.zeros(length, int))
        plain(data.rates), data.check()
        assert old() is None


@pytest.mark.large
@gpus
def test_data_stay_on_the_device(device):
    weights, data = pytensor.shared(np.zeros(1000)), pytensor.shared(np.ones(1000))
    mode = kiln.pytensor.mode(device, device_outputs=True)
    step = pytensor.function([x], x * weights, updates={weights: weights + data}, mode=mode)
    twos = kiln.asarray(np.full(1000, 2.0), device=device)
    step(twos)
    results = []
    assert counted("transfers", lambda: results.extend(step(twos) for _ in range(3))) == 0
    assert isinstance(results[-1], kiln.Array) and (np.asarray(results[-1]) == 6).all()
    assert (weights.get_value() == 4).all()
    assert (np.asarray(pickle.loads(pickle.dumps(step))(twos)) == 8).all()
    with pytest.raises(TypeError):
        step(kiln.asarray(np.ones((2, 2)), device=device))


def test_the_caller_owns_every_output():
    f = pytensor.function([x], [x, x + 1, x + 1, pt.constant(np.arange(3.0)), x.shape], STRICT)
    argument = np.zeros(3)
    arrays = [argument, *f(argument), *f(argument), *f(argument)]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])


def test_trusted_arguments_are_still_checked():
    f = pytensor.function([x], 2 * x, STRICT, trust_input=True)
    for argument in [np.arange(4.0), np.arange(8.0)[::-2], np.arange(4), np.arange(5.0)] * 2:
        np.testing.assert_array_equal(f(argument), 2.0 * argument, strict=True)
    with pytest.raises(TypeError, match="1 axes"):
        f(np.ones((2, 2)))


def test_repeated_calls_skip_python_but_no_check(monkeypatch):
    fixed, scale = pt.vector("fixed", shape=(2,)), pytensor.shared(2.0)
    f = pytensor.function([i, fixed], fixed[i] * scale, STRICT)
    picks, values = np.array([1, 0]), np.array([3.0, 4.0])
    f(picks, values)
    with monkeypatch.context() as patches:
        patches.delattr(pytensor.compile.Function, "_validate_inputs")
        scale.set_value(10.0)
        assert f(picks, values).tolist() == [40, 30]
    assert f(fixed=values, i=[0, 0]).tolist() == [30, 30]
    assert f(picks, np.array([1, 2], "int8")).tolist() == [20, 10]
    for arguments in (picks,), (values, values), (picks, values, values), (picks, np.ones(3)):
        with pytest.raises(TypeError):
            f(*arguments)
    with pytest.raises(IndexError):
        f(picks + 1, values)
    for twin in copy.deepcopy(f), f.copy(), pickle.loads(pickle.dumps(f)):
        assert [twin(picks, values).tolist() for _ in range(2)] == [[40, 30]] * 2


def test_unused_inputs_and_profiles_outlast_the_first_call():
    values = np.ones(2)
    unused = pytensor.function([i, x], x + 1, STRICT, on_unused_input="ignore")
    profile = pytensor.compile.ProfileStats(atexit_print=False)
    profiled = pytensor.function([x], x + 1, STRICT, profile=profile)
    for _ in range(3):
        assert unused(np.arange(2), values).tolist() == profiled(values).tolist() == [2, 2]
    assert profile.fct_callcount == 3
    with pytest.raises(TypeError):
        unused(values, values)


def test_float_ranges_round_as_numpy_does():
    for dtype in "float32", "float64":
        bounds = [pt.scalar(dtype=dtype) for _ in range(3)]
        f = pytensor.function(bounds, pt.arange(*bounds, dtype=dtype), STRICT)
        for given in np.array([[-5, 1.1, 1.2], [1.3, -20, -0.7], [1, 0, 0.1]], dtype):
            expected = np.arange(*given.tolist(), dtype=dtype)
            np.testing.assert_array_equal(f(*given), expected, strict=True)


def test_givens_downcasts_and_float32():
    with pytensor.config.change_flags(floatX="float32"):
        y, z = pt.vector("y"), pt.vector("z")
        f = pytensor.function([y], z * 0.5, STRICT, givens={z: y + 1}, allow_input_downcast=True)
    np.testing.assert_array_equal(f(np.array([0.1])), (np.float32([0.1]) + 1) / 2, strict=True)


def test_copies_and_pickles():
    count, other = pytensor.shared(0), pytensor.shared(100)
    f = pytensor.function([x], x * count, STRICT, updates={count: count + 1})
    f([1.0])
    for twin, first in (f.copy(swap={count: other}), 100), (pickle.loads(pickle.dumps(f)), 1):
        assert counted("compiles", lambda: twin([1.0])) == 0  # noqa: B023
        assert twin([1.0]) == first + 1 and twin.maker.linker.strict
    assert f.copy(delete_updates=True)([2.0]) == 2 and count.get_value() == 1


def test_errors_name_the_op_and_the_line():
    picked = pt.exp(x)[i]
    f = pytensor.function([x, i], [x.sum(), picked], STRICT)
    f([1.0, 2.0], [0, 1])
    with pytest.raises(IndexError, match=r"(?s)AdvancedSubtensor.*picked = pt.exp\(x\)\[i\]"):
        f([1.0, 2.0], [0, 2])
    assert f([0.0, 2.0], [0, -2])[1].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("build", "error", "text"),
    [
        (lambda: x + x[:1], ValueError, "Runtime broadcasting"),
        (lambda: x + x[:2], ValueError, "Add"),
        (lambda: x + x[x > 2], ValueError, "Add"),
        (lambda: x.reshape((2, 2)), ValueError, "reshape"),
        (lambda: pt.specify_shape(x, 2), AssertionError, "SpecifyShape"),
        (lambda: x[7], IndexError, "7"),
        (lambda: x[:0].max(), ValueError, "zero-size"),
        (lambda: pt.linalg.inv(pt.outer(x, x)), np.linalg.LinAlgError, "Singular"),
    ],
)
def test_bad_operands_raise_what_pytensor_raises(build, error, text):
    with pytest.raises(error, match=text):
        pytensor.function([x], build(), STRICT)([1.0, 2.0, 4.0])


def test_a_failed_call_leaves_the_function_whole():
    y = pt.vector("y")
    f = pytensor.function([x, y], pt.exp(x) + y, STRICT)
    with pytest.raises(ValueError):
        f([0.0, 0.0], [1.0, 2.0, 3.0])
    assert f([0.0], [1.0]) == 2 and f.vm.sole_segment()


@pytest.mark.parametrize("inside", ["nothing", "inner graph", "branch", "scan"])
def test_an_unknown_op_runs_itself(inside):
    def part(v):
        return positives(2 * v).sum()

    result = {
        "nothing": lambda: part(x),
        "inner graph": lambda: OpFromGraph([x], [part(x)], inline=False)(x),
        "branch": lambda: ifelse(x[0] > 0, part(x), x[1]),
        "scan": lambda: pytensor.scan(part, [x[None]], return_updates=False)[0],
    }[inside]()
    with pytest.warns(FallbackWarning, match="positives") as caught:
        f = pytensor.function([x], result + 1, "KILN")
        assert f([1.0, -1.0, 3.0]) == 9
        assert counted("launches", lambda: f([1.0, 1.0, 3.0])) > 0
    assert len(caught) == 1
    with pytest.raises(FallbackError, match="positives"):
        pytensor.function([x], result + 1, STRICT)


def test_draws_are_those_of_the_python_mode():
    def draws(mode):
        rng = pytensor.shared(np.random.default_rng(1))
        middle, first = pt.random.normal(x, rng=rng, return_next_rng=True)
        last, second = pt.random.poisson(pt.exp(first), (2, 3), rng=middle, return_next_rng=True)
        f = pytensor.function([x], second + first, mode, updates={rng: last})
        early = [f([0.0, 1.0, 2.0]) for _ in range(2)]
        rng.set_value(np.random.default_rng(2))
        return [*early, f([0.0, 1.0, 2.0])]

    with warnings.catch_warnings(action="error", category=FallbackWarning):
        np.testing.assert_array_equal(draws(STRICT), draws("FAST_COMPILE"))


def test_changing_lengths_and_offsets_stop_compiling():
    start = pt.lscalar("start")
    f = pytensor.function([x, i, start], (x[start : start + 2].sum() + x[i] * i.size).sum(), STRICT)

    def run(lengths):
        for n in lengths:
            values = np.arange(float(n))
            assert f(values, np.arange(n), n - 2) == n * (2 * n - 3 + values.sum())

    run(range(3, 8))
    assert counted("compiles", lambda: run(range(8, 30))) == 0


def test_lengths_that_broadcast_stay_dynamic():
    other = pt.vector("other")
    [length] = pt.extra_ops.broadcast_shape(x, other)
    columns = [pt.zeros(length), x + other, pt.ones(pt.maximum(x.size, other.size))]
    f = pytensor.function([x, other], pt.stack(columns, axis=1), STRICT)

    def run(lengths):
        for n in lengths:
            assert f(np.ones(n), np.ones(n)).tolist() == [[0, 2, 1]] * n

    run(range(3, 8))
    assert counted("compiles", lambda: run(range(8, 12))) == 0


def test_the_log_says_why_rows_are_not_dynamic(monkeypatch, capfd):
    halves = pytensor.function([x], pt.split(x, [1, x.size - 1], n_splits=2), STRICT)
    double = pytensor.function([x], 2 * x, STRICT)
    monkeypatch.setenv("KILN_LOG", "1")
    for n in 2, 3, 4, 5, 1:
        halves(np.ones(n)), double(np.ones(n))
    log = capfd.readouterr().err
    assert "not for dynamic ones: Split" in log and "x has fewer than 2 rows" in log


def test_batched_indexing_is_one_kernel(device):
    rows, table = pt.fmatrix("rows"), pt.imatrix("table")
    picked = rows[pt.arange(rows.shape[0])[:, None, None], table[None]]
    f = pytensor.function([rows, table], picked, kiln.pytensor.mode(device, strict=True))
    rng = np.random.default_rng(0)
    arguments = rng.random((64, 10), "float32"), rng.integers(10, size=(5, 10), dtype="int32")
    np.testing.assert_array_equal(f(*arguments), arguments[0][:, arguments[1]])
    assert counted("launches", lambda: f(*arguments)) == 1


def scaled_softplus(values, order):
    return np.logaddexp(0, values)[order] * 3, np.sum(values * values)


@pytest.mark.parametrize("mode", [STRICT, "FAST_COMPILE"])
def test_a_kiln_function_is_an_op(mode):
    first, second = kiln.pytensor.as_op(scaled_softplus)(x, i)
    slope = pt.grad(first.sum() + second, x)
    f = pickle.loads(pickle.dumps(pytensor.function([x, i], [first, slope], mode)))
    values = np.array([-1.0, 2.0])
    found = f(values, [1, 1])
    np.testing.assert_allclose(found[0], 3 * np.log1p(np.exp([2.0, 2.0])))
    np.testing.assert_allclose(found[1], 2 * values + [0, 6 / (1 + np.exp(-2))])


def test_dump_shows_the_latest_module():
    f = pytensor.function([x], pt.tanh(x), STRICT)
    with pytest.raises(ValueError, match="call the function first"):
        kiln.pytensor.dump(f)
    f([1.0, 2.0])
    assert "f64[2]" in kiln.pytensor.dump(f) and "tanh" in kiln.pytensor.dump(f, "source")


def test_the_plugin_swaps_numba_and_counts(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import pytensor, pytensor.tensor as pt\n"
        "x = pt.scalar()\n"
        "def test_compiled(): assert pytensor.function([x], x + 1, 'NUMBA')(1) == 2\n"
        "def test_wrong(): assert pytensor.function([x], x + 1)(1) == 3\n"
        "own = pytensor.wrap_py([x.type], [x.type])(abs)\n"
        "def test_falls_back(): assert pytensor.function([x], own(x), 'JAX')(-1) == 1\n"
        "def test_elsewhere(): assert pytensor.function([x], x, 'FAST_COMPILE')(0) == 0\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", "kiln.pytensor.plugin", str(tmp_path)]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    assert (
        "3 reached Kiln, 2 passed, 1 passed with no fallback\nFromFunctionOp fell back in 1"
        in output
    )
