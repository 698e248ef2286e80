import pickle

import kiln
import numpy as np
import pytest

X = np.linspace(1, 2, 6)

AXPY = kiln.kernel(
    "axpy",
    cuda="""
    #include <stdint.h>
    __global__ void axpy(float a, const double *x, int64_t n, double *y, int *row) {
      int i = blockIdx.y * blockDim.x + threadIdx.x;
      if (i < n) { y[i] = a * exp(x[i]); row[i] = i / 2; }
    }""",
    opencl="""
    __kernel void axpy(float a, __global const double *x, long n, __global double *y,
                       __global int *row) {
      int i = get_group_id(1) * get_local_size(0) + get_local_id(0);
      if (i < n) { y[i] = a * exp(x[i]); row[i] = i / 2; }
    }""",
    cpu="""
    #include <cmath>
    // Not this: void axpy(int a)
    void axpy(float a, const double x[], long n, double *y, int *row) {
      for (long i = 0; i < n; ++i) { y[i] = a * std::exp(x[i]); row[i] = i / 2; }
    }""",
)


def axpy(a, x):
    outputs = x, kiln.ArrayType(x.shape, np.int32)
    return AXPY(a, x, x.size, outputs=outputs, grid=(1, (x.size + 1) // 2), block=2)


def test_a_kernel_takes_scalars_and_dynamic_sizes_and_is_cached(device, counted):
    def twice(a, x):
        y, row = axpy(a, x[::-1])
        return axpy(0.5, -y)[0] + row

    for function in [kiln.jit(twice, device=device, dynamic_argnums=1) for _ in range(2)]:
        for x in (X, X[:3], X[:0]):
            expected = 0.5 * np.exp(-2 * np.exp(x[::-1])) + np.arange(len(x)) // 2
            np.testing.assert_allclose(np.asarray(function(2.0, x)), expected, 1e-13)
    assert (counted("compiles"), counted("cache_hits")) == (1, 1)


def test_a_kernel_runs_alone_in_a_loop_and_from_a_file(device, tmp_path):
    np.testing.assert_allclose(np.asarray(axpy(1.0, kiln.asarray(X, device=device))[0]), np.exp(X))
    looped = kiln.jit(
        lambda x: kiln.scan(lambda c, _: (axpy(-1, c)[0], None), x, length=2)[0], device=device
    )
    looped.save(tmp_path / "f.kmod", X)
    np.testing.assert_allclose(np.asarray(kiln.load(tmp_path / "f.kmod")(X)), -np.exp(-np.exp(X)))


def test_the_source_is_part_of_the_key():
    for value in (1, 2):
        put = kiln.kernel("put", cpu=f"void put(long *y) {{ *y = {value}; }}")
        assert put(outputs=((), np.int64)) == value


def test_cuda_source_compiles_without_a_gpu(tmp_path):
    kiln.jit(axpy, device="cuda", arch="compute_75").save(tmp_path / "f.kmod", 1.0, X)
    assert b".entry axpy(" in (tmp_path / "f.kmod").read_bytes()


@pytest.mark.parametrize(
    ("device", "kind", "head", "position"),
    [
        ("cpu", "cpu", "void broken(double *y)", r"broken\.cc:3"),
        (
            "opencl",
            "opencl",
            "__kernel void broken(__global double *y)",
            "broken does not compile.*:3:",
        ),
        ("cpu", "cuda", "__global__ void broken(double *y)", r"broken\.cu\(3\)"),  # Needs no GPU.
    ],
    indirect=["device"],
)
def test_compile_errors_point_at_the_users_line(device, kind, head, position):
    broken = kiln.kernel("broken", **{kind: f"\n{head} {{\n  *y = misspelt;\n}}"})
    arch = "sm_90" if kind == "cuda" else ""
    with pytest.raises(ValueError, match=f"(?s){position}.*misspelt"):
        kiln.jit(lambda: broken(outputs=X), device=kind, arch=arch)()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: AXPY(1.0, X, outputs=X), TypeError, "5 parameters"),
        (lambda: axpy(1.0, X.astype(np.float32)), TypeError, "double.*f32"),
        (lambda: axpy(X, X), TypeError, "float a"),
        (lambda: AXPY(1.0, X, 0.5, outputs=(X, (6, np.int32))), TypeError, " n`"),
        (lambda: AXPY(..., 1.0, X, 6, outputs=(X, X)), TypeError, "no pointer"),
        (lambda: AXPY(1.0, X, 6, outputs=6), TypeError, "ArrayType"),
        (lambda: kiln.kernel("other", cpu="void f() {}")(outputs=X), ValueError, "void other"),
        (lambda: kiln.kernel("f", cuda="void f(double *y) {}")(outputs=X), ValueError, "for cpu"),
        (lambda: kiln.kernel("f(); //", cpu="void f() {}"), ValueError, "name"),
        (lambda: kiln.grad(lambda x: axpy(1, x)[0].sum())(X), ValueError, "custom_vjp"),
    ],
)
def test_a_wrong_call_of_a_kernel_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_callbacks_keep_their_identity_through_the_cache(device, counted):
    for first, second in [(np.sin, np.cos), (np.cos, np.exp)]:

        def difference(x, first=first, second=second):
            return kiln.callback(first, x, x + 1) - kiln.callback(second, x, x + 1)

        jitted = pickle.loads(pickle.dumps(kiln.jit(difference, device=device)))
        np.testing.assert_array_equal(np.asarray(jitted(X)), first(X + 1) - second(X + 1))
    assert counted("compiles") == 1


def test_loops_with_different_callbacks_are_not_merged():
    def loop(function, x):
        return kiln.scan(lambda c, _: (kiln.callback(function, c, c), None), x, length=2)[0]

    sines, cosines = kiln.jit(lambda x: (loop(np.sin, x), loop(np.cos, x)))(X)
    np.testing.assert_array_equal([sines, cosines], [np.sin(np.sin(X)), np.cos(np.cos(X))])


def test_a_callback_can_work_on_the_device(device, counted):
    kept = []

    def double(tree):
        kept.append(tree["x"])
        return {"y": tree["x"] * 2}

    function = kiln.jit(
        lambda x: kiln.callback(double, {"y": x}, {"x": -x}, on_device=True)["y"] + 1
    )
    results = [function(kiln.asarray(x, device=device)) for x in (X, 2 * X)]
    assert counted("transfers") == (0 if device == "cpu" else 2)
    np.testing.assert_array_equal([*kept, *results], [-X, -2 * X, 1 - 2 * X, 1 - 4 * X])


def test_a_callback_that_fails_changes_no_state(device):
    state = kiln.State(X, device)
    answers = [lambda x: 1 / 0, lambda x: x[1:], lambda x: x.astype(np.float32), lambda x: x]

    @kiln.jit
    def step():
        state.value += 1
        return kiln.callback(lambda x: answers.pop(0)(x), X, state.value)

    for error in (ZeroDivisionError, ValueError, TypeError):
        with pytest.raises(error):
            step()
    np.testing.assert_array_equal(np.asarray(step()), X + 1)
    with pytest.raises(ValueError, match="callback"):
        step.save("unused.kmod")


@kiln.custom_vjp
def clipped(x, limit):
    return x * x


clipped.defvjp(
    lambda x, limit: (clipped(x, limit), (x, limit)),
    lambda saved, g: (np.minimum(2 * saved[0] * g, saved[1]), None),
)


def test_custom_gradients(device):
    def total(x):
        return kiln.scan(lambda c, r: (c + clipped(r, 3.0), None), 0.0, x)[0]

    both = pickle.loads(pickle.dumps(kiln.jit(kiln.value_and_grad(total), device=device)))
    value, gradient = both(X)
    np.testing.assert_allclose(float(value), np.sum(X * X))
    np.testing.assert_array_equal(np.asarray(gradient), np.minimum(2 * X, 3))


def test_custom_gradients_nest_pickle_and_take_python_values():
    second = kiln.grad(kiln.grad(lambda x: pickle.loads(pickle.dumps(clipped))(x, limit=3.0)))
    assert [second(1.0), second(2.0)] == [2, 0]
    apply = kiln.custom_vjp(lambda f, x: f(x), nondiff_argnums=(0,))
    apply.defvjp(lambda f, x: (f(x), x), lambda f, x, g: (g * f(x),))
    assert kiln.grad(lambda x: apply(np.square, x))(3.0) == 9


def test_a_custom_gradient_never_drops_an_outer_value():
    def outer(y):
        scaled = kiln.custom_vjp(lambda x: x * y)
        scaled.defvjp(lambda x: (x * y, None), lambda _, g: (g * y,))
        return scaled(2.0)

    with pytest.raises(ValueError, match="make that an argument"):
        kiln.grad(outer)(1.0)
