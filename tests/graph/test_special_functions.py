"""The accuracy that docs/numerics.md states, against mpmath, and SciPy's values at the edges."""

import functools
import itertools

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from kiln_tools import ROOT, Runner
from reference.exact_functions import FUNCTIONS

COUNT = 240


def stated_bounds():
    """Each function's row of the table: its bound in ulp."""
    rows = [line.split("|") for line in (ROOT / "docs/numerics.md").read_text().splitlines()]
    return {
        name.strip(" `"): float(row[2])
        for row in rows
        if len(row) > 3 and row[2].strip().isdigit()
        for name in row[1].split(",")
    }


@functools.cache
def samples(name, dtype):
    function, (low, high), landmarks = FUNCTIONS[name]
    random = np.random.default_rng(0)
    limits = np.finfo(dtype)
    signs = random.choice([-1, 1], COUNT)
    parts = [
        signs * 2 ** random.uniform(limits.minexp, limits.maxexp - 1, COUNT),
        signs * 2 ** random.uniform(-6, 10, COUNT),
        random.uniform(max(low, -10), min(high, 10), COUNT),
        *(at + (signs * 2 ** random.uniform(-limits.nmant, 0, COUNT))[::4] for at in landmarks),
    ]
    x = np.concatenate(parts).astype(dtype)
    x = x[(x > low) & (x < high) & ((x > 0) | (x != np.rint(x)))]
    with mp.workdps(50):
        return x, [function(mp.mpf(float(value))) for value in x]


def error_in_ulp(name, x, actual, exact):
    limits = np.finfo(x.dtype)
    if abs(exact) > float(limits.max):
        return 0 if actual == mp.sign(exact) * np.inf else np.inf
    scale = max(abs(exact), float(limits.tiny))
    if name in ("gammaln", "digamma") and x < 0:
        scale = max(scale, 1 + abs(mp.log(-float(x))) * (-float(x) if name == "gammaln" else 1))
    error = abs(mp.mpf(float(actual)) - exact) / 2 ** mp.floor(mp.log(scale, 2)) / float(limits.eps)
    return (
        np.inf if np.isnan(actual) else float(error) / (1 + float(x) ** 2 if name == "ndtr" else 1)
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_stated_accuracy(device, tmp_path, dtype):
    inputs = {f"x_{name}": samples(name, dtype)[0] for name in FUNCTIONS}
    results = Runner(device, tmp_path).evaluate([f"{name}(x_{name})" for name in FUNCTIONS], inputs)
    worst = {}
    for name, result in zip(FUNCTIONS, results, strict=True):
        xs, exact = samples(name, dtype)
        worst[name] = max(
            (error_in_ulp(name, x, y, e), x) for x, y, e in zip(xs, result, exact, strict=True)
        )
    bounds = stated_bounds()
    assert not {name: found for name, found in worst.items() if found[0] > bounds[name]}


def test_edges(device, tmp_path):
    x = np.array([0.0, -0.0, 1, -1, 2, -2, 0.5, -1e300, 1e300, np.inf, -np.inf, np.nan])
    a, p = np.array([0.0, 0.5, 2, -1, np.inf, np.nan]), np.array([0.0, 0.3, 1, -1, 1.5, np.nan])
    names = "erfcx erfinv ndtr ndtri log_ndtr digamma expit logit i0e i1e".split()
    expressions = [f"{name}(x)" for name in names] + [
        "gammaln(x[:-2])",
        "i0(x[:7])",
        "i1(x[:7])",
        "xlogy(x[:, None], x)",
        "xlog1py(x[:, None], x)",
        "gammainc(a[:, None], a)",
        "gammaincc(a[:, None], a)",
        "betainc(a[1:4, None, None], a[1:4, None], p)",
    ]
    inputs = {"x": x, "a": a, "p": p}
    for text, actual in zip(
        expressions, Runner(device, tmp_path).evaluate(expressions, inputs), strict=True
    ):
        expected = eval(text, vars(scipy.special) | inputs)
        np.testing.assert_allclose(actual, expected, rtol=1e-13, err_msg=text)


@functools.cache
def incomplete_cases():
    """Points from deep in either tail to the middle, and the exact values there."""
    random = np.random.default_rng(1)
    a, b = 10 ** random.uniform(-2, 5, (2, 150))
    tail = 10 ** random.uniform(-random.choice([1, 10, 100], a.size), 0)
    is_lower = random.random(a.size) < 0.5
    x = np.where(is_lower, scipy.special.gammaincinv(a, tail), scipy.special.gammainccinv(a, tail))
    p = np.where(
        is_lower, scipy.special.betaincinv(a, b, tail), scipy.special.betainccinv(a, b, tail)
    )
    x, p = np.maximum(x, 1e-300), np.maximum(p, 1e-300)
    # SciPy's incomplete gamma function loses digits when `a` is large.
    with mp.workdps(130):
        lower = [
            y**s * mp.exp(-y) / mp.gamma(s + 1) * mp.hyp1f1(1, s + 1, y, maxterms=10**6)
            for s, y in zip(map(mp.mpf, a), map(mp.mpf, x), strict=True)
        ]
        exact = {
            "gammainc(a, x)": lower,
            "gammaincc(a, x)": [1 - value for value in lower],
            "betainc(a, b, p)": scipy.special.betainc(a, b, p),
            "betaln(a, b)": [mp.log(mp.beta(*pair)) for pair in zip(a, b, strict=True)],
        }
    return {"a": a, "b": b, "x": x, "p": p}, {text: np.array(y, float) for text, y in exact.items()}


def test_incomplete_functions(device, tmp_path):
    inputs, exact = incomplete_cases()
    results = Runner(device, tmp_path).evaluate(list(exact), inputs)
    for (text, expected), actual in zip(exact.items(), results, strict=True):
        size = inputs["a"] + (inputs["b"] if "beta" in text else 0)
        bound = (1e-12 + 1e-15 * size) * np.maximum(expected, 1e-290)
        if text.startswith("betaln"):
            bound = 1e-14 * (1 + abs(expected))
        assert (abs(actual - expected) / bound).max() <= 1, text


def lower_tail(log_density, x, deviation):
    """The probability below x, and the density there, of a law with that deviation."""
    ends = sorted({max(x - k * deviation, 0) for k in (40, 10, 3, 0)})
    return mp.quad(lambda t: mp.exp(log_density(t)), ends, method="gauss-legendre"), mp.exp(
        log_density(x)
    )


@functools.cache
def huge_cases():
    """Rows (a, b, x, probability, density). An infinite b stands for the gamma law."""
    pairs = [(3, 1e7), (3, 1e16), (40, 1e30), (1e7, 3e7), (9e9, 1e20), (2e10, 5e10), (1e18, 1e18)]
    rows = []
    for (a, b), z in itertools.product(
        pairs + [(a, np.inf) for a in (1e7, 9e9, 2e10, 1e20)], (-5, -0.01, 1)
    ):
        with mp.workdps(55):
            p, q = mp.mpf(a), mp.mpf(b)
            if b == np.inf:
                mean, deviation, scale = p, mp.sqrt(p), mp.loggamma(p)
                rest = lambda t: -t  # noqa: E731
            else:
                mean, deviation = p / (p + q), mp.sqrt(p * q / (p + q) ** 3)
                scale = mp.loggamma(p) + mp.loggamma(q) - mp.loggamma(p + q)
                rest = lambda t, q=q: (q - 1) * mp.log1p(-t)  # noqa: E731
            x = float(max(mean + z * deviation, mean / 100))
            log_density = lambda t: (p - 1) * mp.log(t) + rest(t) - scale  # noqa: B023, E731
            rows.append((a, b, x, *lower_tail(log_density, mp.mpf(x), deviation)))
    return np.array(rows, float).T


def test_incomplete_functions_of_huge_parameters(device, tmp_path):
    a, b, x, probability, density = huge_cases()
    lower = "where(isinf(b), gammainc(a, x), betainc(a, b, x))"
    texts = [lower, f"grad(sum({lower}), x)", f"grad(sum({lower}), a)"]
    found, slope, in_a = Runner(device, tmp_path).evaluate(texts, {"a": a, "b": b, "x": x})
    bound = 1e-12 + 1e-14 * a**0.5
    assert (abs(found / probability - 1) / bound).max() <= 1
    assert (abs(slope / density - 1) / bound).max() <= 1
    # A larger `a` moves a narrow law along, by the slope of its mean.
    shift = np.where(np.isinf(b), 1, x * (1 - x) / a)
    assert (abs(-in_a / (density * shift) - 1) < 9 / a**0.5 + bound)[a > 100].all()
