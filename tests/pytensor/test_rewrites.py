"""The lean rewrites keep what PyTensor does for accuracy and for the order of growth."""

import pickle

import kiln.pytensor
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special

STRICT = kiln.pytensor.mode("cpu", strict=True)
FAR = np.array([-800.0, -40, -1e-18, 1e-18, 40, 800])

# Written as they stand, all of these overflow or cancel somewhere in FAR.
NAIVE = {
    "softplus": (lambda x: pt.log(1 + pt.exp(x)), lambda x: np.logaddexp(0, x)),
    "its slope": (lambda x: pt.grad(pt.log(1 + pt.exp(x)).sum(), x), special.expit),
    "log sigmoid": (lambda x: pt.log(pt.sigmoid(x)), special.log_expit),
    "log complement": (lambda x: pt.log(1 - pt.sigmoid(x)), lambda x: special.log_expit(-x)),
    "log1p complement": (lambda x: pt.log1p(-pt.sigmoid(x)), lambda x: special.log_expit(-x)),
    "log1p": (lambda x: pt.log(1 + abs(x)), lambda x: np.log1p(abs(x))),
    "expm1": (lambda x: pt.exp(x / 2) - 1, lambda x: np.expm1(x / 2)),
    "logsumexp": (lambda x: pt.log(pt.exp(x).sum()), special.logsumexp),
    "log softmax": (lambda x: pt.log(pt.special.softmax(x, axis=0)), special.log_softmax),
    "log of scaled exp": (
        lambda x: pt.log(3 * abs(x) * pt.exp(x)),
        lambda x: np.log(3 * abs(x)) + x,
    ),
    "product of exps": (lambda x: pt.exp(x) * pt.exp(-x / 2), lambda x: np.exp(x / 2)),
    "quotient of exps": (lambda x: pt.exp(x) / pt.exp(x - 1), lambda x: np.full_like(x, np.e)),
}


@pytest.mark.parametrize("name", NAIVE)
def test_tails_are_stable(name):
    x, (naive, exact) = pt.vector("x"), NAIVE[name]
    found = pytensor.function([x], naive(x), STRICT)(FAR)
    np.testing.assert_allclose(found, exact(FAR), rtol=1e-13)


def test_the_diagonal_of_a_product_needs_no_product():
    a = pt.matrix("a")
    f = pytensor.function([a], pt.diagonal(pt.exp(a @ a.T)), STRICT)
    values = np.random.default_rng(0).normal(size=(37, 3))
    np.testing.assert_allclose(f(values), np.exp((values**2).sum(axis=1)))
    assert "37, 37" not in kiln.pytensor.dump(f)


def test_every_rewrite_that_is_left_out_exists():
    from kiln.pytensor import rewrites

    assert len(rewrites._TAGGED) == sum(map(len, rewrites._OPTIONAL.values()))


def solves_in_a_scan(a):
    step = lambda b, a: pt.linalg.solve(a, b)  # noqa: E731
    return pytensor.scan(step, None, [a], [a], n_steps=2, return_updates=False)[-1]


# What a mode includes, the op that this brings in, and a function in PyTensor and in NumPy.
ASKED_FOR = {
    "fusion": ("Composite", lambda a: pt.exp(a) * a + 1, lambda a: np.exp(a) * a + 1),
    "BlasOpt": ("Gemm", lambda a: a + 2 * (a @ a), lambda a: a + 2 * (a @ a)),
    "local_max_to_min": ("Min", lambda a: -pt.max(-a, 0), lambda a: a.min(0)),
    "specialize": ("Sqr", lambda a: a * a, np.square),
    "reuse_decomposition_multiple_solves": (
        "LUFactor",
        lambda a: pt.linalg.solve(a, a**2) + pt.linalg.solve(a.T, a),
        lambda a: np.linalg.solve(a, a**2) + np.linalg.solve(a.T, a),
    ),
    "scan_pushout": ("LUFactor", solves_in_a_scan, np.linalg.inv),
}


@pytest.mark.parametrize("tag", ASKED_FOR)
def test_a_rewrite_that_is_left_out_runs_if_a_mode_asks(tag):
    a, (op, symbolic, exact) = pt.matrix("a"), ASKED_FOR[tag]
    asking = STRICT.including(tag)
    copied = pickle.loads(pickle.dumps(asking))
    modes = {STRICT: False, asking.excluding(tag): False, copied: True, asking: True}
    for mode, has_op in modes.items():
        f = pytensor.function([a], symbolic(a), mode)
        assert (op in f.dprint(file="str")) == has_op
    values = np.random.default_rng(0).normal(size=(3, 3))
    np.testing.assert_allclose(f(values), exact(values), rtol=1e-11)


def test_a_constant_matrix_is_read_once_for_a_product_and_its_gradient():
    design, beta = np.random.default_rng(0).normal(size=(90, 70)), pt.vector("beta")
    lookalike = design.T.copy()
    lookalike[3, 4] += 1
    slope = pt.grad(pt.tanh(design @ beta).sum(), beta)
    f = pytensor.function([beta], [slope, beta @ lookalike], STRICT)
    point = np.linspace(-0.1, 0.1, 70)
    expected = [design.T @ np.cosh(design @ point) ** -2, point @ lookalike]
    for found, exact in zip(f(point), expected, strict=True):
        np.testing.assert_allclose(found, exact, rtol=1e-11)
    signature = kiln.pytensor.dump(f).partition("\n")[0]
    assert signature.count("f64[90, 70]") + signature.count("f64[70, 90]") == 2
