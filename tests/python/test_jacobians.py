"""jvp, vjp, Jacobians, custom rules, checkpoints and the gradient of while_loop."""

import re

import kiln
import numpy as np
import pytest

RNG = np.random.default_rng(3)
X = RNG.uniform(0.5, 1.5, 4)
M = RNG.normal(size=(4, 4))


def close(actual, expected, tolerance=1e-11):
    np.testing.assert_allclose(np.asarray(actual), expected, tolerance, tolerance, strict=True)


def differences(f, x, step=1e-6):
    """The Jacobian of the plain Python function."""
    plain = kiln.jit(f)
    with kiln.disable_jit():
        columns = [(plain(x + step * e) - plain(x - step * e)) / (2 * step) for e in np.eye(x.size)]
    return np.moveaxis(np.array(columns), 0, -1)


def newton_root(x):
    def step(r):
        return (r + x[0] / r) / 2

    return x * kiln.while_loop(lambda r: abs(r * r - x[0]) > 1e-14, step, x[1] + 3)


def doubling_rows(x):
    return kiln.vmap(lambda a: kiln.while_loop(lambda s: s < 9, lambda s: s * (1.3 + a), a))(x)


def while_in_scan(x):
    def step(c, a):
        c = kiln.while_loop(lambda s: s > 0.3, lambda s: s * a / 2.5, c + a)
        return c, np.sin(c)

    return kiln.scan(step, x[0], x)[1]


def written(x):
    y = x.copy()
    y[1:] *= y[:-1] + 0
    y[0] = 2
    return np.sqrt(y)


FUNCTIONS = {
    "pointwise": lambda x: np.tanh(x) * np.where(x > 1, x**3, np.log(x)),
    "views": lambda x: np.concatenate([x[::-1], np.outer(x, x).T[1]]),
    "reductions": lambda x: np.cumprod(x) + np.cumsum(x) * x.max() + x.prod(),
    "indices": lambda x: (x * x).at[[0, 0, 2]].multiply(x[[1, 3, 3]]),
    "mask": lambda x: x * np.sin(x[x > 1]).mean(),
    "solve": lambda x: np.linalg.solve(M + np.diag(5 * x), x) * np.linalg.det(M * x),
    "cholesky": lambda x: np.linalg.cholesky(np.outer(x, x) + np.eye(4))[-1],
    "sort": lambda x: np.sort(x * x),
    "scan": lambda x: kiln.scan(lambda c, a: (np.sin(c * a), c + a), x, x, reverse=True)[1][0],
    "cond": lambda x: kiln.cond(x[0] > x[1], lambda: x * x, lambda: np.exp(x)),
    "while": newton_root,
    "mapped while": doubling_rows,
    "while in scan": while_in_scan,
    "checkpoint": lambda x: kiln.checkpoint(lambda a, b: np.sin(a * b) * x)(x, x),
    "writes": written,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_first_derivatives_match_differences(device, name):
    f = FUNCTIONS[name]

    def every_way(x):
        y, pullback = kiln.vjp(f, x)
        by_rows = kiln.vmap(pullback)(np.eye(y.size))[0]
        return kiln.jacfwd(f)(x), kiln.jacrev(f)(x), by_rows, kiln.jvp(f, (x,), (M[0],))[1]

    *jacobians, along = kiln.jit(every_way, device=device)(X)
    expected = differences(f, X)
    for jacobian in jacobians:
        close(jacobian, expected, 1e-6)
    close(along, expected @ M[0], 1e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_second_derivatives_nest_in_any_order(name):
    def total(x):
        return np.sum(FUNCTIONS[name](x) ** 2)

    modes = kiln.jacfwd, kiln.jacrev
    hessians = kiln.jit(lambda x: [outer(inner(total))(x) for outer in modes for inner in modes])
    expected = differences(kiln.grad(total), X, 1e-5)
    for hessian in hessians(X):
        close(hessian, expected, 1e-5)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "mask"])
def test_derivatives_and_vmap_commute(device, name):
    def total(x):
        return np.sum(FUNCTIONS[name](x) ** 2)

    def every_way(rows):
        outside = kiln.grad(lambda rows: kiln.vmap(total)(rows).sum())(rows)
        return kiln.vmap(kiln.grad(total))(rows), kiln.vmap(kiln.jacfwd(total))(rows), outside

    rows = np.array([X, X[::-1], 1.3 * np.roll(X, 1)])
    expected = np.array([differences(total, row) for row in rows])
    for gradients in kiln.jit(every_way, device=device)(rows):
        close(gradients, expected, 1e-5)


def test_trees_argnums_and_aux():
    def f(p, scale, b):
        return {"y": p["w"] * b * scale, "z": (p["w"] ** 2).sum()}, ("label", scale)

    for jacobian in kiln.jacfwd, kiln.jacrev:
        blocks, aux = jacobian(f, (0, 2), has_aux=True)({"w": X}, 2, 3.0)
        close(blocks["y"][0]["w"], 6 * np.eye(4))
        close(blocks["y"][1], 2 * X)
        close(blocks["z"][0]["w"], 2 * X)
        assert (blocks["z"][1], aux) == (0, ("label", 2))
    close(kiln.hessian(lambda a: (a**3).sum())(M[:2, :2])[1, 0, 1], [6 * M[1, 0], 0])
    y, moved, aux = kiln.jvp(lambda a, n: (a**n, n + 1), (X, 3), (X, None), has_aux=True)
    close(y, X**3)
    close(moved, 3 * X**3)
    assert aux == 4


def test_an_infinite_slope_stays_in_its_own_element():
    for jacobian in kiln.jacfwd, kiln.jacrev:
        close(jacobian(np.sqrt)(np.array([0.0, 4.0])), [[np.inf, 0], [0, 0.25]])
        close(jacobian(lambda x: np.sqrt(np.maximum(x, 0)))(np.array([-1.0])), [[0.0]])
        close(jacobian(lambda x: 1 / (1 + np.exp(-x)))(-800.0), 0.0)
        square = jacobian(jacobian(lambda x: np.linalg.norm(x) ** 2))
        close(square(np.zeros(2)), 2 * np.eye(2))


def test_a_pullback_outside_jit_is_of_the_moment_of_vjp():
    x, scale = X.copy(), np.array([2.0])
    y, pullback = kiln.vjp(lambda a: scale * a * a, x)
    x[:] = 0
    close(y, 2 * X * X)
    close(pullback(np.ones(4))[0], 4 * X)
    rows = kiln.vmap(pullback)
    close(rows(np.eye(4))[0], np.diag(4 * X))
    scale[0] = 5
    for call in pullback, rows:
        with pytest.raises(kiln.TracingError, match="has changed"):
            call(np.eye(4))
    state = kiln.State(2.0)
    pullback = kiln.vjp(lambda a: a * state.value, 1.0)[1]
    assert pullback(1.0) == (2,)
    state.value = 3.0
    with pytest.raises(kiln.TracingError, match="has changed"):
        pullback(1.0)


@kiln.custom_jvp
def outside_sine(x):
    return kiln.callback(np.sin, x, x)


@outside_sine.defjvp
def _(primals, tangents):
    return outside_sine(*primals), outside_sine(primals[0] + np.pi / 2) * tangents[0]


@kiln.custom_vjp
def outside_product(a, b):
    return kiln.callback(np.multiply, a, a, b)


outside_product.defvjp(lambda a, b: (a * b, (a, b)), lambda at, g: (g * at[1], g * at[0]))


def test_custom_rules_serve_every_transformation(device):
    def every_way(x):
        rows = kiln.vmap(outside_product, (0, None))
        return (
            kiln.vmap(kiln.grad(kiln.grad(outside_sine)))(x),
            kiln.hessian(lambda a: kiln.vmap(outside_sine)(a).sum())(x),
            kiln.jacfwd(rows, 1)(x, 2.0),
            kiln.grad(lambda a, b: rows(a, b).sum(), (0, 1))(x, 2.0),
        )

    second, hessian, by_shared, (by_a, by_b) = kiln.jit(every_way, device=device)(X)
    close(second, -np.sin(X))
    close(hessian, np.diag(-np.sin(X)))
    close(by_shared, X)
    close(by_a, np.full(4, 2.0))
    close(by_b, X.sum())


def test_a_custom_rule_is_not_run_for_the_rows_of_the_other_branch():
    root = kiln.custom_jvp(lambda x, k: k * np.sqrt(x))
    root.defjvps(lambda t, y, x, k: t * k / (2 * np.sqrt(x)), lambda t, y, x, k: t * np.sqrt(x))

    def total(x, k):
        return kiln.vmap(lambda a: kiln.cond(a > 0, lambda: root(a, k), lambda: a))(x).sum()

    by_x, by_k = kiln.grad(total, (0, 1))(np.array([-1.0, 4.0]), 3.0)
    close(by_x, [1, 0.75])
    assert by_k == 2


def test_a_rule_that_is_not_linear_is_not_transposed():
    clipped = kiln.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -0.5, 0.5),))
    assert kiln.grad(clipped)(1.0) == 0.5
    with pytest.raises(ValueError, match="give the function a custom_jvp"):
        kiln.jacfwd(clipped)(1.0)
    halved = kiln.custom_jvp(lambda x: x)
    halved.defjvps(lambda t, y, x: kiln.while_loop(lambda s: s > 0.3, lambda s: s / 2, t))
    assert kiln.jvp(halved, (1.0,), (1.0,))[1] == 0.25
    with pytest.raises(ValueError, match="give the function a custom_vjp"):
        kiln.grad(halved)(1.0)


def test_a_checkpoint_keeps_less_memory():
    def block(h, w):
        for _ in range(4):
            h = np.tanh(h @ w)
        return h

    def temporaries(wrap):
        def loss(w, h):
            for _ in range(8):
                h = wrap(block)(h, w)
            return h.sum()

        plan = kiln.jit(kiln.grad(loss)).dump(np.ones((64, 64)), np.ones((4096, 64)), emit="plan")
        return len(re.findall(rf"temporary.* {4096 * 64 * 8} bytes", plan))

    assert 8 <= temporaries(kiln.checkpoint) <= 20 < 32 <= temporaries(lambda f: f)


def test_a_checkpoint_changes_no_value():
    def f(x, out):
        def inner(scale, name):
            out[0] = 7
            return np.log(x), scale * 2, name

        y, number, name = kiln.checkpoint(inner)(0.5, "y")
        assert name == "y"
        return np.where(x > 0, y * number, 0).sum()

    out = np.zeros(1)
    close(kiln.grad(f)(np.float32([0, 2]), out), np.float32([0, 0.5]))
    assert out[0] == 7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kiln.jvp(np.sin, X, X), "tuples"),
        (lambda: kiln.jvp(np.sin, (X,), (X[:2],)), "shapes differ"),
        (lambda: kiln.jvp(np.sin, (X,), (X, X)), "like the primals"),
        (lambda: kiln.jvp(np.sin, (1,), (1,)), "make it a float"),
        (lambda: kiln.vjp(np.sin, X)[1](X[:2]), "shapes differ"),
        (lambda: kiln.jacfwd(np.argmax)(X), "floats"),
        (lambda: kiln.jacrev(np.sin, has_aux=True)(X), "pair"),
        (lambda: kiln.jacfwd(lambda x: kiln.callback(np.sin, x, x))(X), "custom_jvp"),
        (lambda: kiln.jacfwd(lambda x: kiln.custom_jvp(np.sin)(x))(X), "defjvp"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
