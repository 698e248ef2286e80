"""Gradients where the chain rule alone would give NaN: dropped elements, kinks and overflow."""

import itertools

import kiln
import numpy as np
import pytest
from kiln_tools import Runner

INF, NAN = np.inf, np.nan
# Each leaves out some elements of s: f64[4, 3], whatever their values.
BY_PLACE = """s[1:]; s[2, 1]; s[::2]; s[::-2, 1:]; s[:1].sum() + s[2:].sum(); s[i]; s[:, i[1:]];
    s[i, i]; s[keep]; s.T[1:] * 2; take_along_axis(s, i[None], 0); diagonal(s); trace(s); tril(s);
    repeat(s, [2, 0, 1, 0], 0); split(s, 2)[0]; concatenate([s, s])[1:3]; cumsum(s, 0)[1];
    s.at[0].set(1); s.at[1:3, 1].set(s[0, 0]); s.at[::2].set(1); s.at[i].set(2); s.at[keep].set(0);
    s.at[i[0], i[1]].set(0); zeros((3, 3)).at[i].set(s[:3]); s.at[i].add(1)[1]; s.sum(1)[1:];
    (s @ ones((3, 2)))[keep]; (s @ s[0])[2:]; cholesky(s[:3] + 9 * eye(3));
    solve_triangular(s[:3], ones(3), unit_diagonal=True);
    det(s.reshape(3, 2, 2))[1]; scan(lambda c, r: (c * r, c), s[0], s)[1];
    scan(lambda c, r: (c + r[0], None), 0.0, s)[0]; scan(lambda c, k: (c * s[k], None), s[0], i)[0];
    scan(lambda c, r: (c, r * r), 0.0, s)[1][1:]; cond(i[0] > 0, lambda: s[0], lambda: s[1]);
    scan(lambda c, r: (c.at[0].set(1) * 2, None), s[0], s)[0]"""
# Each leaves out small elements.
BY_VALUE = """s.max(); s.max(0); (-s).min(1); cummax(s, 0); cummin(-s, 1); sort(s, 0)[-1];
    maximum(s, 1.5); minimum(-1.5, -s); fmax(s, s[0]); fmin(-s, -1.5); clip(s, 1.5, 9);
    maximum(s.sum(1), 5.2); full((3, 3), 1.5).at[i].max(s[:3]); s.at[i].max(1.9);
    scan(lambda c, r: (maximum(c, r), None), s[0], s)[0]; maximum(s, 1.5) @ ones((3, 2))"""


def gradients(runner, texts, x, data):
    inputs = {"i": np.array([2, 0, 2]), "keep": np.array([True, False, False, True])}
    expressions = []
    for k, text in enumerate(texts):
        inputs |= {f"x{k}": x[k], f"data{k}": data[k]}
        expressions.append(f"grad(sum(sin((lambda s: {text})(sqrt(x{k}) * data{k}))), x{k})")
    return np.array(runner.evaluate(expressions, inputs))


@pytest.mark.parametrize("texts, poison", [(BY_PLACE, NAN), (BY_VALUE, 1)], ids=["place", "value"])
def test_what_is_dropped_gets_zero_whatever_it_holds(runner, texts, poison):
    texts = [" ".join(text.split()) for text in texts.split(";")]
    x = np.broadcast_to(
        1 + np.random.default_rng(0).permutation(12).reshape(4, 3) / 3.1, (len(texts), 4, 3)
    )
    expected = gradients(runner, texts, x, np.ones_like(x))
    is_dropped = expected == 0
    actual = gradients(runner, texts, np.where(is_dropped, 0, x), np.where(is_dropped, poison, 1.0))
    for text, dropped, found, wanted in zip(texts, is_dropped, actual, expected, strict=True):
        assert dropped.any() and not dropped.all(), text
        np.testing.assert_allclose(found, wanted, rtol=1e-12, err_msg=text)


def expect(runner, cases, **inputs):
    inputs = {name: np.array(value) for name, value in inputs.items()}
    for (text, expected), found in zip(
        cases.items(), runner.evaluate(list(cases), inputs), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-14, err_msg=text)


def test_rows_of_missing_data_stay_out_of_a_product(runner):
    cases = {
        "grad(sum((data @ w)[known]), w)": [2, 3],
        "grad(sum(maximum(data @ w, 0)[1:]), w)": [2, 3],
        "grad(sum(maximum((data @ w)[1:], 0)), w)": [2, 3],
        "grad(where(w[0] < 0, sum(maximum(data @ w, 0)), 0), w)": [0, 0],
        "grad(sum(data @ w), w)": [NAN, 4],
    }
    expect(runner, cases, data=[[NAN, 1], [2, 3]], w=[1.0, 1], known=[False, True])


def test_lengths_of_zero(runner):
    cases = {
        "norm(p, 1)": [0, 5],
        "norm(p, keepdims=True)": [[5]],
        "grad(norm(p[0]) ** 2, p)": np.zeros((2, 2)),
        "grad(sum(norm(p[:, None] - p, -1)), p)": [[-1.2, -1.6], [1.2, 1.6]],
        "grad(sum(p[0] / maximum(norm(p[0]), 0.001)), p)": [[1e3, 1e3], [0, 0]],
        "grad(sum(std(p, 1)), p)": [[0, 0], [-0.5, 0.5]],
        "grad(grad(norm(p[0]) ** 2 + sum(square(abs(p))), p)[0, 0], p)[0]": [4, 0],
        "grad(norm(p) ** 2, norm(p))": 10,
        "grad(grad(norm(p[1]), p)[1, 0], p)[1]": [16 / 125, -12 / 125],
    }
    expect(runner, cases, p=[[0.0, 0], [3, 4]])


@pytest.mark.parametrize("order", [None, 1, 2, 3, 1.5, INF])
def test_every_norm_of_numpys_is_flat_at_zero(order):
    x = np.array([[0.0, 0], [0, -2]])
    value, slope = kiln.value_and_grad(lambda x: np.linalg.norm(x, order, 1).sum())(x)
    np.testing.assert_allclose([value, *slope.ravel()], [2, 0, 0, 0, -1], rtol=1e-14)


def test_logsumexp_of_infinities(runner):
    cases = {
        "logsumexp(x, 1)": [-INF, np.log(2), INF, 1, NAN],
        "logsumexp(x[:, :0], 1)": [-INF] * 5,
        "grad(sum(logsumexp(x, 1)), x)": [[0.5, 0.5], [0.5, 0.5], [1, 0], [0, 1], [NAN, NAN]],
        "grad(logsumexp(logsumexp(x[:2], 1)), x)[:2]": [[0, 0], [0.5, 0.5]],
    }
    expect(runner, cases, x=[[-INF, -INF], [0, 0], [INF, 1], [-INF, 1], [NAN, 0]])


def test_powers_and_densities_at_zero(runner):
    def twice(text, first, second):
        return f"grad(sum(grad(sum({text}), {first})), {second})"

    cases = {
        "grad(sum(x ** p), x)": [0, 1, 0, 0],
        twice("x ** p", "x", "x"): [0, 0, 2, 0],
        twice("x ** p", "p", "p") + "[1:]": [0, 0, 0],
        twice("x ** p", "p", "x") + "[2:]": [0, 0],
        twice("x ** p", "x", "p") + "[2:]": [0, 0],
        twice("gammainc(p + 1, x)", "x", "x"): [-1, 1, 0, 0],
        twice("betainc(p + 1, 2, x)", "x", "x"): [-2, 6, 0, 0],
    }
    expect(runner, cases, x=np.zeros(4), p=np.arange(4.0))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_overflow_that_the_result_survives(runner, dtype):
    texts = """1 / (1 + exp(-x)); reciprocal(1 + exp(-x)); (1 + exp(-x)) ** -1; x / (1 + exp(-x));
        2 / (1 + exp(-2 * x)) - 1; x / (1 + x * x * exp(-x)); 1 / (exp(x) + exp(-x));
        1 / (1 + 10 ** -x); 1 / cosh(x) ** 2; 1 / expm1(-x); exp(-exp(-x)); tanh(exp(-x))""".split(
        ";"
    )
    # These are infinite, and a pole is no overflow.
    others = ["log(1 + exp(-x) * x * x)", "1 / (1 + 1 / (x + 800))"]
    expressions = [f"grad({' '.join(text.split())}, x)" for text in texts + others]
    results = runner.evaluate(expressions, {"x": dtype(-800)})
    np.testing.assert_array_equal(results, [0] * len(texts) + [NAN] * len(others))


def cofactors(a):
    result = np.empty_like(a)
    for i, j in itertools.product(range(a.shape[-1]), repeat=2):
        result[..., i, j] = (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, -2), j, -1))
    return result


@pytest.mark.parametrize("n", [1, 2, 3, 4, 9])
def test_the_gradient_of_any_determinant(runner, n):
    random = np.random.default_rng(n)
    a = random.integers(-2, 3, (40, n, n)).astype(float)
    # Triangular matrices have exact zero pivots, up to n of them, and often rank n - 1 even so.
    a[:20] = np.triu(a[:20] + 3 * np.eye(n, k=1))
    a[:4] *= 1 - np.eye(n)
    a[10:20] = random.permutation(a[10:20], axis=1)
    a[20:25, -1], a[25:30, :, 0], a[30] = 2 * a[20:25, 0], 0, 0
    alone = "grad(det(a[12]) + det(a[25]), a)[[12, 25]]"
    found, singly = runner.evaluate(["grad(sum(det(a)), a)", alone], {"a": a})
    expected = cofactors(a)
    scale = 1 + abs(expected).max((1, 2), keepdims=True)
    np.testing.assert_allclose(found / scale, expected / scale, atol=1e-11)
    np.testing.assert_allclose(singly / scale[[12, 25]], (expected / scale)[[12, 25]], atol=1e-11)


def test_a_failed_solve_has_no_gradient(runner):
    expect(runner, {"isnan(grad(sum(solve(a, b)), b))": [1, 1]}, a=[[1.0, 2], [2, 4]], b=[1.0, 1])


def test_second_derivatives_of_a_small_singular_determinant(tmp_path):
    cases = {"grad(grad(det(a), a)[0, 0], a)": [[0, 0, 0], [0, 0, 0], [0, 0, 2]]}
    expect(Runner("cpu", tmp_path), cases, a=np.diag([0.0, 2, 0]))
