"""Against NumPy: promotion, dynamic sizes, each way of sorting and factorising, random numbers."""

import itertools
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from kiln_tools import Runner, tool

NAMES = (
    vars(scipy.special)
    | vars(np.linalg)
    | vars(np)
    | {"solve_triangular": scipy.linalg.solve_triangular}
)
DTYPES = "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()


def numpy_value(text, inputs):
    with warnings.catch_warnings(action="ignore"):
        return np.asarray(eval(text, NAMES | inputs))


def expect_close(actual, expected, text, tolerance=1e-12):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), text
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=text)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=text)


def test_every_pair_of_dtypes_promotes_as_in_numpy(tmp_path):
    values = np.array([0, 1, 3, -2, 100])
    inputs = {f"x{k}": values.astype(dtype) for k, dtype in enumerate(DTYPES)}
    operands = [*inputs, "3", "2.5", "True"]
    binary = """add subtract multiply divide floor_divide remainder maximum fmin hypot less equal
        bitwise_and left_shift logical_or"""
    unary = """negative abs sign square sqrt floor rint invert isnan signbit sum cumprod mean max
        argmin round"""
    candidates = [f"{name}({x})" for name in unary.split() for x in inputs]
    for x, y in itertools.product(operands, operands):
        candidates += [
            f"{name}({x}, flip({y}))" if y in inputs else f"{name}({x}, {y})"
            for name in binary.split()
        ]
        candidates += [f"where(x0, {x}, {y})"]
    candidates += [f"x{k} < {bound}" for k in range(1, 9) for bound in (-1, 300, 2**63)]
    expected = {}
    for text in candidates:
        try:
            value = numpy_value(text, inputs)
        except TypeError:
            continue
        expected[text] = value.astype(np.float32) if value.dtype == np.float16 else value
    results = Runner("reference", tmp_path).evaluate(list(expected), inputs)
    for (text, value), actual in zip(expected.items(), results, strict=True):
        expect_close(actual, value, text, 1e-3)


DYNAMIC = """x[1:] - x[:-1]; x[::-1]; x[2:-1:2]; x[-3:]; x[:-4:-2]; x[: len(x) - 3];
    x[len(x) // 2 :]; x[k:]; x[k::-1]; m[:, 1:].T; m.ravel()[1::4]; m.reshape(-1, 3, 1);
    diff(x, 2); roll(x, 2); roll(m, k, 0); pad(x, (1, 2)); tile(x, 2); repeat(m, 2, 0);
    repeat(x, (x > 0) * 2); concatenate([x, m[:, 0], x[1:]]); diagonal(m); tril(outer(x, x));
    diag(x); sum(m, 0); cumsum(m, 0); sum(x * 0 + len(x)); sort(x); argsort(m, 0);
    searchsorted(sort(x), m); m[x > 0]; nonzero(m > 0)[1]; x[x > 0].sum(); m.T @ m;
    einsum('i,ij->j', x, m); arange(1, len(x), 3); arange(k); linspace(0, 1, len(x));
    solve(outer(x, x) + eye(len(x)), m); cholesky(outer(x, x) + eye(len(x)))"""
DYNAMIC_ONLY_HERE = {
    "x.at[1:].set(x[:-1])": "concatenate([x[:1], x[:-1]])",
    "x.at[::2].add(1)": "x + (arange(len(x)) % 2 == 0)",
    "x.at[x > 0].set(m[x > 0, 1])": "where(x > 0, m[:, 1], x)",
    "x.at[::-1].set(x)": "x[::-1]",
    "grad(sum(x[2:]) + sum(x[:1] * 3) + sum(x[:-1]), x)": (
        "(arange(len(x)) >= 2) + 3.0 * (arange(len(x)) < 1) + (arange(len(x)) < len(x) - 1)"
    ),
    "grad(sum(3 * exp(x)), exp(x))": "full_like(x, 3)",
    "grad(sum(x[x > 0] ** 2), x)": "2 * maximum(x, 0)",
    "grad(sum(scan(lambda c, r: (c + r, c + r), 0.0, x)[1]), x)": "arange(len(x), 0.0, -1)",
}


def test_one_module_serves_every_length(device, tmp_path):
    cases = {text.strip(): text.strip() for text in DYNAMIC.split(";")} | DYNAMIC_ONLY_HERE
    graph, module = tmp_path / "dynamic.kiln", tmp_path / "dynamic.kmod"
    graph.write_text(
        f"graph g(x: f64[n], m: f64[n, 3], k: i64[]) {{\n  return ({', '.join(cases)})\n}}\n"
    )
    tool("ir-compile", graph, "--device", device, "-o", module)
    for n, k in [(0, 0), (1, 1), (2, -1), (3, 5), (7, -3), (300, 2)]:
        random = np.random.default_rng(n)
        inputs = {"x": random.normal(size=n), "m": random.normal(size=(n, 3)), "k": np.int64(k)}
        outputs = Runner(device, tmp_path).run(module, inputs)
        for position, (text, spelling) in enumerate(cases.items()):
            expect_close(
                outputs[f"out{position}"], numpy_value(spelling, inputs), f"{text} at {n}", 1e-11
            )


@pytest.mark.parametrize("n", [1, 4, 7, 20])
def test_linear_algebra(device, tmp_path, n):
    random = np.random.default_rng(n)
    # Far from singular, with its large elements off the diagonal, so that rows must be swapped.
    a = (random.normal(size=(3, n, n)) + 2 * n * np.eye(n))[:, random.permutation(n)]
    inputs = {"a": a, "p": a @ a.mT / n**2, "b": random.normal(size=(n, 2))}
    texts = [
        "cholesky(p)",
        "solve(a, b)",
        "slogdet(a)[0]",
        "slogdet(a)[1]",
        "solve_triangular(p[0], b)",
        "solve_triangular(a[0] / n**2, b, lower=True, unit_diagonal=True)".replace(
            "n**2", str(n * n)
        ),
    ]
    failures = ["cholesky(-p)", "solve(a * 0, b)", "solve_triangular(a * 0, b)"]
    results = Runner(device, tmp_path).evaluate([*texts, *failures, "det(a * 0)"], inputs)
    for text, actual in zip(texts, results, strict=False):
        expect_close(actual, numpy_value(text, inputs), text)
    assert all(np.isnan(result).all() for result in results[len(texts) : -1])
    assert not results[-1].any()


@pytest.mark.parametrize("n", [5, 100, 1000, 20011])
def test_sorting_and_accumulating(device, tmp_path, n):
    random = np.random.default_rng(n)
    x = random.choice([np.nan, -np.inf, 0.0, -0.0, *random.normal(size=n // 3)], (2, n))
    inputs = {"x": x, "k": random.integers(-9, 9, (n, 2))}
    texts = [
        "argsort(x, stable=True)",
        "argsort(k, 0, stable=True)",
        "cumsum(k, 0)",
        "cumprod(k | 1)",
    ]
    results = Runner(device, tmp_path).evaluate([*texts, "cummax(x, 1)"], inputs)
    for text, actual in zip([*texts, "maximum.accumulate(x, 1)"], results, strict=True):
        expect_close(actual, numpy_value(text, inputs), text, 0)


def test_threefry_changes_half_the_bits_for_any_one_of_the_input(tmp_path):
    key, counter = np.random.default_rng(0).integers(0, 2**64, (2, 100, 1), np.uint64)
    inputs = {"key": key, "counter": counter, "bit": 1 << np.arange(64, dtype=np.uint64)}
    texts = [
        "threefry(key, counter)",
        "threefry(key ^ bit, counter)",
        "threefry(key, counter ^ bit)",
    ]
    plain, *flipped = Runner("cpu", tmp_path).evaluate(texts, inputs)
    assert abs(np.bitwise_count(plain ^ np.array(flipped)).mean(1) - 32).max() < 2


def test_random_numbers(device, tmp_path):
    texts = [
        "random.bits(key, 5000, u64)",
        "random.uniform(key, 5000)",
        "random.uniform(key, 5000, f32)",
        "random.randint(key, 5000, -3, 4)",
        "random.uniform(random.split(key)[1], 5000)",
        "random.uniform(random.fold_in(key, 1), 5000)",
        "random.normal(key, 5000)",
        "random.normal(key, 5000, f32)",
    ]
    inputs = {"key": np.int64(42)}
    results = Runner(device, tmp_path).evaluate(texts, inputs)
    for text, actual, expected in zip(
        texts, results, Runner("reference", tmp_path).evaluate(texts, inputs), strict=True
    ):
        expect_close(
            actual, expected, text, 8 * np.finfo(actual.dtype).eps if "normal" in text else 0
        )
    for draw in (results[1], results[2], results[4], results[5]):
        assert scipy.stats.kstest(draw, "uniform").pvalue > 1e-3
    for draw in results[6:]:
        assert scipy.stats.kstest(draw, "norm").pvalue > 1e-3
    assert scipy.stats.chisquare(np.bincount(results[3] + 3, minlength=7)).pvalue > 1e-3
    assert abs(np.corrcoef([results[1], results[4], results[5]]) - np.eye(3)).max() < 0.05
