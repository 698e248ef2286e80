import collections
import pickle
import shutil

import kiln
import numpy as np
import pytest

Point = collections.namedtuple("Point", "x y")


def test_any_layout_of_input_shares_one_module(counted):
    double = kiln.jit(lambda x: 2 * x)
    base = np.arange(24.0).reshape(4, 6)
    frozen = base[:2, :3].copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + frozen.tobytes(), offset=1).reshape(2, 3)
    views = [base[::2, ::-2], base[:3, :2].T, np.broadcast_to(1.0, (2, 3)), frozen, unaligned]
    for x in [
        *views,
        frozen.astype(">f8"),
        frozen.tolist(),
        memoryview(frozen),
        kiln.asarray(frozen),
    ]:
        result = double(x)
        np.testing.assert_array_equal(result, 2 * np.asarray(x))
        assert type(result) is np.ndarray and result.flags.writeable
    assert counted("compiles") == 1


@pytest.mark.parametrize(
    ("argument", "error", "message"),
    [
        (np.ones(2, np.clongdouble), TypeError, "complex256"),
        (np.ones(2, np.longdouble), TypeError, "float128"),
        ("text", TypeError, "static_argnums"),
        (object(), TypeError, "static_argnums"),
        (np.ma.ones(2), TypeError, "MaskedArray"),
        ([[1, 2], [3]], ValueError, "inhomogeneous"),
        (2**70, OverflowError, "too large"),
    ],
)
def test_bad_arguments(argument, error, message):
    with pytest.raises(error, match=message):
        kiln.jit(lambda x: x)(argument)


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="nested"):
        kiln.jit(lambda x: x)(endless)


def test_trees_and_keywords(like_numpy):
    def function(tree, *, scale=1):
        return {"sum": Point(tree["p"].x + tree["p"].y, scale * tree["q"][1])}, [tree["q"][0]]

    one, two = np.ones(2), np.full(2, 2.0)
    like_numpy(function, {"p": Point(one, two), "q": [one, two], "r": None})
    jitted = kiln.jit(function)
    for tree in [{"p": Point(one, one), "q": (one, two)}, {"q": (one, two), "p": Point(one, one)}]:
        point = jitted(scale=3, tree=tree)[0]["sum"]
        assert (point.x.tolist(), point.y.tolist()) == ([2, 2], [6, 6])


def test_static_arguments_that_python_holds_equal_are_told_apart():
    scale = kiln.jit(lambda x, by: x * by, static_argnums=1)
    x = np.array([1], np.int8)
    assert [scale(x, by).dtype for by in (1, 1.0)] == [np.int8, np.float64]
    assert [np.signbit(scale(x, by=zero)[0]) for zero in (0.0, -0.0)] == [False, True]
    with pytest.raises(TypeError, match="hashable"):
        scale(x, [1])


def test_methods_and_nested_functions(counted):
    class Model:
        weight = 3

        @kiln.jit(static_argnums=0)
        def apply(self, x):
            return self.weight * inner(x)

    inner = kiln.jit(lambda x: x + 1)
    assert Model().apply(1.0) == 6
    assert counted("compiles") == 1


def test_a_changing_row_count_becomes_dynamic(device, counted):
    centre = kiln.jit(lambda w, x, y: (x @ w - y).sum() / x.shape[0], device=device)
    w = np.arange(3.0)
    for rows in (5, 6, 7, 8, 3, 1000):
        x = np.arange(3.0 * rows).reshape(rows, 3)
        assert float(centre(w, x, x[:, 0])) == pytest.approx(np.mean(x @ w - x[:, 0]))
    assert counted("compiles") == 3
    with pytest.raises(ValueError, match="broadcast"):
        centre(w, np.ones((9, 3)), np.ones(10))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / len(x),
        lambda x: x + np.arange(x.shape[0]),
        lambda x: x if x.shape[0] % 2 else -x,
        lambda x: x * len(str(x.shape[0])),
        lambda x: np.squeeze(x),
    ],
)
def test_a_row_count_used_as_a_number_is_specialised(function):
    jitted = kiln.jit(function)
    for rows in (2, 3, 4, 11, 1):
        x = np.arange(rows + 0.0)
        np.testing.assert_array_equal(jitted(x), function(x), strict=True)


def test_a_mask_causes_no_compile(counted):
    positive = kiln.jit(lambda x: x[x > 0])
    assert [positive(np.arange(4) - cut).size for cut in range(4)] == [3, 2, 1, 0]
    assert counted("compiles") == 1


def test_large_constants_stay_out_of_the_key(device, counted):
    for seed in range(2):
        table = np.random.default_rng(seed).normal(size=200_000)
        look_up = kiln.jit(lambda i, table=table: kiln.asarray(table)[i], device=device)
        assert float(look_up(7)) == table[7]
    assert counted("compiles") == 1


def test_donation(device):
    step = kiln.jit(lambda x, y, i: x + y[::-1] + y[i], donate_argnums=0, device=device)
    x = kiln.asarray(np.arange(4.0), device=device)
    assert np.asarray(step(x, x, 0)).tolist() == [3, 3, 3, 3]
    with pytest.raises(ValueError, match="donated"):
        np.asarray(x)
    frozen = np.arange(4.0)
    frozen.flags.writeable = False
    step(frozen, np.ones(4), 0)
    assert frozen.tolist() == [0, 1, 2, 3]


def test_a_donated_array_lends_its_memory():
    x = np.ones(10_000)
    result = kiln.jit(lambda x: x + 1, donate_argnums=0)(x)
    assert np.shares_memory(x, result)
    del x
    assert (result == 2).all()


def test_save_and_load(tmp_path, device):
    total = kiln.State(0.0, device)

    @kiln.jit(dynamic_argnums=0)
    def accumulate(x, scale):
        total.value += x.sum()
        return x * scale

    accumulate.save(tmp_path / "f.kmod", np.ones(3), 1.0)
    accumulate.save_named("accumulate", np.ones(3), 1.0)
    for module in (
        kiln.load(tmp_path / "f.kmod"),
        pickle.loads(pickle.dumps(kiln.load(name="accumulate"))),
    ):
        assert module.inputs == {"x": "f64[rows]", "scale": "f64[]", "total": "f64[]"}
        assert np.asarray(module([1, 2], total=total, scale=2)).tolist() == [2, 4]
        with pytest.raises(TypeError, match="must be f64"):
            module(np.ones(2, np.float32), 1.0, total)
    assert float(total.value) == 6
    with pytest.raises(OSError, match="missing.kmod"):
        kiln.load(tmp_path / "missing.kmod")


def test_a_saved_module_keeps_names_and_dynamic_rows_but_no_path(tmp_path):
    states = {"mean": kiln.State(0.0)}

    @kiln.jit(arch=["x86-64-v2", "x86-64-v3", "aarch64"])
    def fit(p, x, i):
        states["mean"].value = x.mean()
        return {"y": x[i] * p["w"] + p["b"] + np.zeros(x.shape, like=x)}

    for rows in 2, 3, 4:
        fit({"w": 1.0, "b": 2.0}, np.ones(rows), 0)
    assert fit.save(tmp_path / "f.kmod", {"w": 1.0, "b": 2.0}, np.ones(2), 0) == []
    module = kiln.load(tmp_path / "f.kmod")
    assert list(module.inputs) == ["p_w", "p_b", "x", "i", "states_mean"]
    assert module.outputs == {"out_y": "f64[rows]"}
    stored = (tmp_path / "f.kmod").read_bytes()
    assert b"x86-64-v2" in stored and b"x86-64-v3" in stored and __file__.encode() not in stored
    with pytest.raises(IndexError, match='File "test_calls.py"'):
        module(1.0, 2.0, np.ones(9), 9, states["mean"])
    square = np.ones((300, 300))
    assert kiln.jit(np.linalg.inv).save(tmp_path / "g.kmod", square) == ["OpenBLAS"]


def test_a_loaded_module_says_how_to_call_it(tmp_path):
    total, x = kiln.State(0.0), np.ones(3)
    kiln.jit(lambda x: x.sum() + total.value).save(tmp_path / "f.kmod", x)
    module = kiln.load(tmp_path / "f.kmod")
    for misuse, text in [
        (lambda: module(x), r"total \(a kiln.State\)\), but is missing 'total'"),
        (lambda: module(x, total, x), "got 3 arguments"),
        (lambda: module(x, x=x), "a second value for 'x'"),
        (lambda: module(x, total, y=x), "unknown keyword 'y'"),
        (lambda: module(x, 0.0), "pass a kiln.State"),
        (lambda: module({"x": x}, total), "dict .* one array for each name"),
        (lambda: kiln.jit(lambda x: module(x, total))(x), "cannot be called under"),
        (lambda: kiln.grad(lambda x: module(x, total))(x), "cannot be called under"),
    ]:
        with pytest.raises(TypeError, match=text):
            misuse()


def test_dump_needs_no_device_and_profile_times_each_step():
    exp = kiln.jit(np.exp, device="cuda")
    x = np.ones(8)
    marks = {
        "ir": "@cuda",
        "tree": "exp",
        "dot": "digraph",
        "source": "__global__",
        "plan": "launch",
    }
    for emit, mark in marks.items():
        assert mark in exp.dump(x, emit=emit)
    with pytest.raises(ValueError, match="kernels"):
        exp.dump(x, emit="picture")
    (step,) = kiln.jit(np.exp).profile(x)
    assert (step.runs, step.bytes) == (1, 2 * x.nbytes)


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_a_notebook_shows_the_graph():
    function = kiln.jit(lambda radius: np.tanh(radius))
    assert "radius" not in function._repr_svg_()
    function(1.0)
    assert all(part in function._repr_svg_() for part in ("<svg", "radius", "tanh"))


def test_an_absent_device_is_an_error():
    for use in (kiln.device, lambda name: kiln.jit(np.exp, device=name)(1.0)):
        with pytest.raises(kiln.DeviceError):
            use("cuda:99")
    with pytest.raises(ValueError, match="tpu"):
        kiln.jit(np.exp, device="tpu")
