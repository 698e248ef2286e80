"""Every derivative, and the derivative of each, against central differences."""

import re

import numpy as np
import pytest
from kiln_tools import ROOT, Runner, seeds

STEP = 1e-5


def each(pattern, names):
    return [pattern.format(name) for name in names.split()]


def split(text):
    return [" ".join(item.split()) for item in text.split(";")]


# Of x: f64[3, 4], whose elements are distinct and from 0.1 to 0.9.
UNARY = """negative positive abs fabs square reciprocal sqrt cbrt exp exp2 expm1 log log2 log10
    log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh deg2rad rad2deg erf erfc
    erfinv ndtri logit"""
WIDE = "erfcx ndtr log_ndtr softplus expit i0 i1 i0e i1e"
BINARY = """add subtract multiply divide power real_power minimum maximum fmin fmax hypot arctan2
    copysign logaddexp logaddexp2 xlogy xlog1py betaln"""
CASES = {
    "unary": [*each("{}(x)", UNARY), "arccosh(1 + x)", "log1mexp(-x)", "abs(x - 0.5)"],
    "wide": [*each("{}(5 * x - 2.5)", WIDE), "erfcx(30 * x)", "i1e(20 * x)"],
    "gamma": each("{0}(12 * x + 0.1) + {0}(-0.25 - x / 2)", "gammaln digamma trigamma"),
    "binary": each("{}(x, x[::-1, ::-1])", BINARY)
    + each("{}(x + 3.1, x[0, 0] / 99 + 1)", "remainder fmod real_fmod")
    + split("""
        multiply_add(x, x[0], x[1]); nextafter(x, 9); heaviside(0, x); x ** 3 + x ** -1.5 + 2 ** x;
        floor(x) + ceil(x) + trunc(x) + rint(x) + sign(x) + x // 1; clip(x, 0.3, x[0] + 0.4);
        where(x > 0.5, x * x, sin(x)); check(x, x > 0, 'no') * x; transfer(x, cpu) * x
    """),
    "views": split("""
        x.T @ x; x.reshape(2, 6)[:, ::-2]; x[1:, 1:3] * x[:2, ::2] + x[0, 3];
        x[0] * x[1] + x[:, 1:].sum(); x[::-1] * x; broadcast_to(x[:, None], (2, 3, 2, 4));
        concatenate([x, x[:1] * x[1]]); pad(x, 2, 'reflect'); tile(x, (2, 1));
        repeat(x, [2, 0, 1], 0); roll(x, 1, 1); diagonal(x); diag(x[0], 1); tril(x); diff(x, 2);
        sort(x, 0); x[x > 0.5].sum()
    """),
    "indexing": split(
        "x[i]; x[i, i]; x[:, i]; take_along_axis(x, i[None], 1); x.at[1:, ::2].set(x[0, :2])"
    )
    + each("x.at[i].{}(sin(concatenate([x, x[:1] / 3]) + 0.1))", "set add multiply min max"),
    "reductions": each(
        "{}(x, 1)",
        "sum prod min max mean var std logsumexp softmax log_softmax cumsum cumprod cummin cummax",
    )
    + split(
        "prod(x.reshape(2, 3, 2), (0, 2)); max(x); cumprod(x, 0); prod(x - stop_gradient(x) * 0, 0)"
    ),
    "products": split("""
        x @ x[0]; x.reshape(3, 2, 2) @ x.reshape(3, 2, 2); einsum('ij,kj,k->i', x, x, x[:, 0]);
        outer(x[0], x[1]); convolve(x[0], x[1, :3], 'same')
    """),
    "algebra": split("""
        cholesky(x[:, :3] + 2 * eye(3)); solve(x[:, :3] + eye(3)[::-1] * 3, x);
        inv(x[:, 1:] + 3 * eye(3)); det(x.reshape(3, 2, 2)); slogdet(x[:, :3] + 3 * eye(3))[1];
        solve_triangular(x[:, :3] + 1, x, lower=True);
        solve_triangular(x[:, :3], x[:, 3], unit_diagonal=True)
    """),
    "control": split("""
        scan(lambda c, r: (sin(c * r + x[0]), c), x[1], x)[0];
        scan(lambda c, r: (c * r, c + x[0, 0] * r), x[1], x, reverse=True)[1];
        scan(lambda c, r: ((c[1], c[0] * r, c[2] + 1), c[0] * c[2]), (x[0], x[1], 1), x)[1];
        scan(lambda c, r: (where(r > 0.5, c * r, cos(c)), c), x[1], x)[1];
        scan(lambda c, r: (scan(lambda d, e: (d * e + c, None), c, r)[0], c), x[0, 0], x)[0];
        scan(lambda c, r: (cond(r[0] > 0.5, lambda: c * r, lambda: c + x[0]), c), x[1], x)[0];
        scan(lambda c, r: (c - grad(sum(sin(c * x[0])), x)[0] * r, c), x[1], x)[0];
        cond(x[0, 0] > 0, lambda: x * x[0], lambda: x);
        cond(x[0, 0] < 0, lambda: x, lambda: exp(x))
    """),
    "transformations": split("""
        while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, sin(s[1] * x)), (0, x))[1];
        vmap(lambda r: while_loop(lambda s: s[0] < 2, lambda s: s * 2.1 + r / 9, r))(x);
        vmap(lambda r, w: cond(r[0] > 0.5, lambda: r * w, lambda: -r), (1, None), 1)(x, x[0, 0]);
        jvp(lambda a, b: cumprod(a * b), (x[0], x[1]), (x[2], x[0]))[1];
        vjp(lambda a, b: a * sin(b), x[0], x[1])[1](x[2])[1];
        jacfwd(lambda a: softmax(a * x[0]))(x[1]) * jacrev(lambda a, b: a * b[::-1], 1)(x[0], x[2]);
        hessian(lambda a: prod(sin(a)))(x[0]); checkpoint(lambda a: tanh(a * x))(x[0]);
        custom_jvp(lambda a: stop_gradient(sin(a)), lambda p, t: (0, cos(p[0]) * t[0]))(x)
    """),
    "incomplete": split("gammainc(2.5, 6 * x); gammaincc(0.5, x); betainc(2.0, 3.5, x)"),
}
FIRST_ORDER_ONLY = split("""
    gammainc(5 * x, 6 * x[::-1]); gammaincc(x, 2.0); betainc(4 * x, 3 * x[0], x[::-1]);
    betainc(x - x[0, 0] + 2, 3 + x[0, 0] - x, 0.4)
""")


def expect_differences(runner, expressions, seed, orders):
    """Takes directional derivatives of a weighted sum, so one graph serves both orders."""
    random = np.random.default_rng(seed)
    # Kinks, such as x = 0.5, lie between these points.
    x = (0.11 + 0.067 * random.permutation(12) + random.uniform(0, 0.002, 12)).reshape(3, 4)
    inputs = {"u": random.uniform(-1, 1, (3, 4)), "i": np.array([2, 0, -1, 2])}
    lines, names = [], []
    for k, text in enumerate(expressions):
        lines += [
            f"y{k} = {text}",
            f"f{k}_0 = sum(sin(y{k}) * cos(arange(y{k}.size)).reshape(y{k}.shape))",
        ]
        lines += [f"f{k}_{n + 1} = sum(grad(f{k}_{n}, x) * u)" for n in range(orders)]
        names += [f"f{k}_{n}" for n in range(orders + 1)]
    graph = (
        "graph g(x: f64[3, 4], u: f64[3, 4], i: i64[4]) {\n"
        + "\n".join(lines)
        + f"\nreturn {', '.join(names)}\n}}"
    )
    at = {
        k: runner.run(graph, inputs | {"x": x + k * STEP * inputs["u"]}) for k in (-2, -1, 0, 1, 2)
    }
    wrong = []
    for k, text in enumerate(expressions):
        for n in range(orders):
            f = {step: values[f"f{k}_{n}"] for step, values in at.items()}
            expected = (8 * (f[1] - f[-1]) - (f[2] - f[-2])) / (12 * STEP)
            actual = at[0][f"f{k}_{n + 1}"]
            if not abs(actual - expected) <= 1e-7 * (1 + abs(expected) + abs(f[0])):
                wrong.append(f"{text}, order {n + 1}: {actual} is not {expected}")
    assert not wrong


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("group", CASES)
def test_two_orders(tmp_path, group, seed):
    expect_differences(Runner("reference", tmp_path), CASES[group], seed, 2)


@pytest.mark.parametrize("seed", seeds(1))
def test_shape_parameters_of_the_incomplete_functions(tmp_path, seed):
    expect_differences(Runner("cpu", tmp_path), FIRST_ORDER_ONLY, seed, 1)


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("group", ["gamma", "indexing", "algebra", "control"])
def test_compiled(device, tmp_path, group, seed):
    expect_differences(Runner(device, tmp_path), CASES[group], seed, 1)


def test_each_differentiable_function_has_a_case():
    tested = set(re.findall(r"\w+", " ".join(sum(CASES.values(), FIRST_ORDER_ONLY))))
    rows = [line.split("|") for line in (ROOT / "docs/ops.md").read_text().splitlines()]
    names = {
        name
        for row in rows
        if len(row) > 4 and row[4].strip() == "yes"
        for name in re.findall(r"\w+", row[1])
    }
    assert len(names) > 60
    assert not names - tested


def test_the_branch_not_taken_gives_zero_and_other_nans_stay(runner):
    nan = np.nan
    inputs = {
        "x": np.array([0.0, 4.0]),
        "data": np.array([[nan, 1], [2, 3]]),
        "i": np.array([0, 1, 1]),
    }
    cases = {
        "where(x > 0.5, sqrt(x), 1)": [0, 0.25],
        "where(x < 0.5, 1, sqrt(x)) + x": [1, 1.25],
        "where(x > 0, sqrt(x), 0) + where(x > 1, sqrt(x) * 2, 0)": [0, 0.75],
        "where(x > 0, where(x < 9, sqrt(x), 0), 0)": [0, 0.25],
        "where(i > 0, sqrt(x)[i], 0)": [0, 0.5],
        "where(x[::-1] > 0, sqrt(x)[::-1], 0)": [0, 0.25],
        "where(x[0] > 0, sum(log(x)), 0)": [0, 0],
        "where(x[:, None] > 0, sqrt(x)[:, None] * ones((2, 3)), 0)": [0, 0.75],
        "where(x > 0, data @ x, 0)": [2, 3],
        "where(x > 0, cumsum(sqrt(x)[::-1])[::-1], 0)": [0, 0.25],
        "where(x[0] > 0, cholesky(diag(-x)), 0)": [0, 0],
        "cond(x[0] > 0, lambda a: a, lambda a: x, sqrt(x))": [1, 1],
        "scan(lambda c, r: (c, where(r > 0, r, 0)), 0, sqrt(x))[1]": [0, 0.25],
        "grad(sum(where(x > 0.5, sqrt(x), 1)), x)": [0, -1 / 32],
        "where(x < 9, sqrt(x - 1), 0)": [nan, 0.5 / 3**0.5],
        "0 * sqrt(x)": [nan, 0],
        "data @ x": [nan, 4],
    }
    actual = runner.evaluate([f"grad(sum({text}), x)" for text in cases], inputs)
    for (text, expected), found in zip(cases.items(), actual, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-15, err_msg=text)


def test_zeros_ties_and_held_constants(runner):
    cases = {
        "grad(prod(x), x)": [6, 0, 0],
        "grad(sum(cumprod(x)), x)": [9, 0, 0],
        "grad(sum(ones(1).at[[0, 0, 0]].multiply(x)), x)": [6, 0, 0],
        "grad(max(minimum(x, 0) + x * 0 + [0, 0, -1]), x)": [0.25, 0, 0],
        "grad(sum(x ** 0 + x ** x[1] * 0 + x ** 1), x)": [1, 1, 1],
        "grad(sum(stop_gradient(x) * x), x)": [0, 2, 3],
        "grad(lambda v: sum(v * x))(x)": [0, 2, 3],
        "grad(sum(x.astype(f32) * 2), x)": [2, 2, 2],
    }
    for (text, expected), found in zip(
        cases.items(), runner.evaluate(list(cases), {"x": np.array([0.0, 2, 3])}), strict=True
    ):
        np.testing.assert_array_equal(found, expected, err_msg=text)
