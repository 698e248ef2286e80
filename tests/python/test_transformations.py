import kiln
import numpy as np
import pytest
import scipy.stats

X = np.linspace(0.5, 2, 4)


def close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-12)


def test_gradients_of_trees_with_aux(device):
    def loss(p, x):
        return np.sum(np.sin(p["w"] * x)) + p["b"] ** 2, {"x": x}

    both = kiln.jit(kiln.value_and_grad(loss, (0, 1), has_aux=True), device=device)
    (value, aux), (by_p, by_x) = both({"w": X, "b": 3.0}, 2 * X)
    close(value, np.sin(2 * X * X).sum() + 9)
    close(aux["x"], 2 * X)
    close(by_p["w"], 2 * X * np.cos(2 * X * X))
    close(by_p["b"], 6)
    close(by_x, X * np.cos(2 * X * X))


def test_gradients_nest_and_hold_outer_values_constant():
    close(kiln.grad(kiln.grad(np.sin))(1.0), -np.sin(1))
    close(kiln.jit(lambda x: kiln.grad(lambda y: x * y)(x))(3.0), 3)
    close(kiln.grad(lambda x: x * kiln.stop_gradient(x))(3.0), 3)


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (np.sin, X, "scalar, but its result has .* the shape"),
        (lambda x: x > 0, 1.0, "its result has the dtype bool"),
        (lambda x: x * x, 3, "argument 0, which holds int64"),
        (lambda x: (x, x), 1.0, "has_aux"),
    ],
)
def test_bad_gradients(function, argument, message):
    with pytest.raises(TypeError, match=message):
        kiln.grad(function)(argument)


def test_control_flow(device):
    @kiln.jit(device=device)
    def run(x):
        def step(carry, row):
            return {"product": carry["product"] * row, "count": carry["count"] + 1}, carry[
                "product"
            ]

        last, before = kiln.scan(step, {"count": 0, "product": 1.0}, x)
        slope = kiln.grad(lambda x: kiln.scan(lambda c, r: (c * r, None), 1.0, x)[0])(x)
        doubled = kiln.while_loop(lambda v: v[0] < 100, lambda v: (2 * v[0], v[1] + 1), (x[0], 0))
        chosen = kiln.cond(x[0] > 1, lambda i: x[i + 100], lambda i: x[i], last["count"] - 1)
        return before, slope, doubled, chosen

    before, slope, (doubled, count), chosen = run(X)
    close(before, np.cumprod([1, *X[:-1]]))
    close(slope, X.prod() / X)
    assert (float(doubled), int(count), float(chosen)) == (128, 8, 2)


def test_a_carry_that_starts_as_a_number_takes_the_dtype_that_numpy_would_give():
    for dtype in (np.float32, np.int8):
        total, _ = kiln.scan(lambda c, r: (c + r, None), 0, np.ones(3, dtype))
        assert (total.dtype, total) == (dtype, 3)
    assert kiln.while_loop(lambda c: c < 2, lambda c: c + 0.75, 0) == 2.25


def test_bodies_must_keep_their_structure():
    with pytest.raises(TypeError, match="structure"):
        kiln.scan(lambda c, r: ((c, c), None), 0.0, X)
    with pytest.raises(TypeError, match="structure"):
        kiln.cond(True, lambda: {"a": 1}, lambda: {"b": 1})


def test_states_update_together_and_results_are_copies(device):
    a, b = kiln.State(np.zeros(2), device), kiln.State(np.ones(2), device)

    @kiln.jit
    def step():
        old = a.value
        a.value, b.value = b.value, b.value + 1
        return old

    snapshot = b.value
    assert [np.asarray(step())[0] for _ in range(3)] == [0, 1, 2]
    assert [np.asarray(x)[0] for x in (snapshot, a.value, b.value)] == [1, 3, 4]
    a.value, b.value = [7, 7, 7], np.ones(3)
    assert np.asarray(step()).tolist() == [7, 7, 7]


def test_a_call_that_fails_changes_no_state(device):
    state = kiln.State(np.zeros(3), device)

    @kiln.jit
    def bump(state, i):
        state.value = state.value.at[i].add(1) + 1

    with pytest.raises(IndexError):
        bump(state, 3)
    bump(state, 0)
    assert np.asarray(state.value).tolist() == [2, 1, 1]


def test_states_in_bodies():
    scale, calls = kiln.State(2.0), kiln.State(0)

    def loss(x):
        calls.value += 1
        return kiln.scan(lambda c, r: (c + scale.value * r, None), 0.0, x)[0]

    close(kiln.grad(loss)(X), 2)
    assert calls.value == 1
    with pytest.raises(kiln.TracingError, match="inside kiln.cond"):
        kiln.cond(True, loss, loss, X)
    for assign in (
        lambda: setattr(calls, "value", 0.5),
        kiln.jit(lambda: setattr(calls, "value", 0.5)),
    ):
        with pytest.raises(TypeError, match="int64"):
            assign()


def test_random_numbers(device):
    def draw(key):
        first, second = kiln.random.split(kiln.random.fold_in(key, 1))
        uniform = kiln.random.uniform(first, 2000, minval=-1, maxval=3)
        return uniform, kiln.random.normal(second, (2000,)), kiln.random.randint(key, 99, 2, 5)

    key = kiln.random.key(-1)
    uniform, normal, integers = map(np.asarray, kiln.jit(draw, device=device)(key))
    np.testing.assert_array_equal(uniform, draw(key)[0])
    assert scipy.stats.kstest(uniform, "uniform", (-1, 4)).pvalue > 0.001
    assert scipy.stats.kstest(normal, "norm").pvalue > 0.001
    assert set(integers) == {2, 3, 4}
