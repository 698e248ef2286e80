"""The special functions that Python composes: their errors against mpmath, and their derivatives.

docs/numerics.md gives these bounds. The sweep has the dtypes and the edges of the domains.
"""

from typing import NamedTuple

import kiln
import mpmath as mp
import numpy as np
import pytest
import scipy.special
from kiln._library.special import complex_plane
from library_checks import on_host, sliced


def between(low, high):
    return lambda random, count: random.uniform(low, high, count)


def decades(low, high, sign=1):
    return lambda random, count: sign * 10 ** random.uniform(low, high, count)


def whole(low, high):
    return lambda random, count: random.integers(low, high, count).astype(float)


def mixed(*parts):
    return lambda random, count: np.choose(
        random.integers(len(parts), size=count), [part(random, count) for part in parts]
    )


def owens_t(h, a):
    ends = [0, *(x for x in (1 / abs(h), 4 / abs(h), 1, 30) if x < a), a]
    with mp.workdps(20):
        integral = mp.quad(lambda x: mp.exp(-((h * x) ** 2) / 2) / (1 + x * x), sorted(ends))
    return integral * mp.exp(-h * h / 2) / (2 * mp.pi)


class Row(NamedTuple):
    exact: object
    domains: tuple
    bound: float
    floor: object = lambda *args: 0  # Near a zero, errors are measured beside this.


POSITIVE = mixed(decades(-8, 2.7), between(0, 6))
SIGNED = mixed(POSITIVE, decades(-8, 2.7, -1))
ORDER = mixed(between(-5, 5), whole(-3, 12), between(5, 200))
SHAPE = decades(-1.5, 3)
CHANCE = mixed(between(0, 1), decades(-8, 0))
PARAMETER = mixed(between(-4, 8), whole(1, 5))


def wave(*args):
    """The amplitude of J and Y where they oscillate."""
    return (args[-1] > abs(args[0]) or len(args) == 1 and abs(args[0]) > 0.5) * abs(
        args[-1]
    ) ** -0.5


def root_of(function, name):
    def exact(*args):
        guess = mp.mpf(float(getattr(scipy.special, name)(*map(float, args))))
        if not 1e-300 < guess != 1:
            return guess
        return guess - (function(*args[:-1], guess) - args[-1]) / mp.diff(
            lambda x: function(*args[:-1], x), guess, h=min(guess, abs(1 - guess)) * 1e-20
        )

    return exact


def voigt(x, sigma, gamma):
    z = mp.mpc(x, gamma) / (sigma * mp.sqrt(2))
    return (mp.exp(-z * z) * mp.erfc(-1j * z)).real / (sigma * mp.sqrt(2 * mp.pi))


def student(n, t):
    tail = mp.betainc(n / 2, 0.5, 0, n / (n + t * t), regularized=True) / 2
    return tail if t < 0 else 1 - tail


ROWS = {
    "gamma": Row(mp.gamma, (mixed(between(-170, 171), between(-17, 17), decades(-9, 0)),), 4e-15),
    "rgamma": Row(mp.rgamma, (between(-30, 30),), 4e-15),
    "beta": Row(mp.beta, (SHAPE, SHAPE), 1e-12),
    "binom": Row(mp.binomial, (mixed(whole(0, 900), between(0, 30)), whole(0, 30)), 1e-12),
    "poch": Row(mp.rf, (mixed(decades(-2, 9), between(-9, 9)), between(-9, 9)), 1e-12),
    "zeta": Row(
        mp.workdps(150)(mp.zeta), (mixed(between(1, 4), between(4, 30)), decades(-2, 2)), 4e-15
    ),
    "zeta of one": Row(mp.zeta, (mixed(between(-40, 40), between(-1, 2)),), 1e-13),
    "polygamma": Row(
        mp.psi,
        (whole(1, 9), mixed(POSITIVE, between(-9, 0))),
        1e-14,
        lambda n, x: x < 0 and mp.factorial(n) * 2**n,
    ),
    "j0": Row(mp.j0, (SIGNED,), 4e-15, wave),
    "j1": Row(mp.j1, (SIGNED,), 4e-15, wave),
    "y0": Row(lambda x: mp.bessely(0, x), (POSITIVE,), 4e-15, wave),
    "y1": Row(lambda x: mp.bessely(1, x), (POSITIVE,), 4e-15, wave),
    "k0": Row(lambda x: mp.besselk(0, x), (POSITIVE,), 1e-14),
    "k1": Row(lambda x: mp.besselk(1, x), (POSITIVE,), 1e-14),
    "k0e": Row(lambda x: mp.besselk(0, x) * mp.exp(x), (POSITIVE,), 1e-14),
    "k1e": Row(lambda x: mp.besselk(1, x) * mp.exp(x), (POSITIVE,), 1e-14),
    "jv": Row(mp.besselj, (ORDER, POSITIVE), 1e-12, wave),
    "yv": Row(mp.bessely, (ORDER, POSITIVE), 1e-12, wave),
    "iv": Row(mp.besseli, (ORDER, POSITIVE), 1e-12),
    "kv": Row(mp.besselk, (ORDER, POSITIVE), 1e-12),
    "ive": Row(lambda v, x: mp.besseli(v, x) / mp.exp(x), (ORDER, decades(-2, 6)), 1e-12),
    "kve": Row(lambda v, x: mp.besselk(v, x) * mp.exp(x), (ORDER, decades(-2, 6)), 1e-12),
    "exp1": Row(mp.e1, (POSITIVE,), 4e-15),
    "expi": Row(mp.ei, (mixed(SIGNED, between(30, 50)),), 4e-15, lambda x: 0 < x < 1),
    "expn": Row(mp.expint, (whole(0, 40), POSITIVE), 1e-14),
    "exprel": Row(lambda x: mp.expm1(x) / x, (SIGNED,), 4e-15),
    "sici": Row(lambda x: (mp.si(x), mp.ci(x)), (POSITIVE,), 4e-15, lambda x: x > 0.3 and 1 / x),
    "fresnel": Row(lambda x: (mp.fresnels(x), mp.fresnelc(x)), (between(-20, 20),), 1e-14),
    "dawsn": Row(lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x), (SIGNED,), 4e-15),
    "spence": Row(lambda x: mp.polylog(2, 1 - x).real, (POSITIVE,), 4e-15),
    "ellipk": Row(mp.ellipk, (mixed(between(0, 1), decades(-9, 9, -1)),), 4e-15),
    "ellipe": Row(mp.ellipe, (mixed(between(0, 1), decades(-9, 9, -1)),), 1e-14),
    "voigt_profile": Row(voigt, (between(-9, 9), decades(-1, 1), decades(-6, 2)), 1e-13),
    "boxcox": Row(lambda x, p: mp.powm1(x, p) / p, (POSITIVE, between(-2, 2)), 1e-14),
    "stdtr": Row(student, (SHAPE, between(-12, 12)), 1e-11),
    "gammaincinv": Row(
        root_of(lambda a, x: mp.gammainc(a, 0, x, regularized=True), "gammaincinv"),
        (SHAPE, CHANCE),
        1e-11,
    ),
    "gammainccinv": Row(
        root_of(lambda a, x: mp.gammainc(a, x, regularized=True), "gammainccinv"),
        (SHAPE, CHANCE),
        1e-11,
    ),
    "betaincinv": Row(
        root_of(lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True), "betaincinv"),
        (SHAPE, SHAPE, CHANCE),
        1e-11,
    ),
    "ndtri_exp": Row(
        lambda y: mp.findroot(
            lambda x: mp.log(mp.ncdf(x)) / y - 1, scipy.special.ndtri_exp(float(y))
        ),
        (decades(-9, 9, -1),),
        1e-14,
        lambda y: 1,
    ),
    "owens_t": Row(owens_t, (mixed(between(-4, 4), between(0, 30)), decades(-3, 3)), 1e-12),
    "hyp1f1": Row(mp.hyp1f1, (PARAMETER, between(0.1, 9), mixed(SIGNED, decades(2, 6, -1))), 1e-10),
    "hyp2f1": Row(
        mp.hyp2f1,
        (
            PARAMETER,
            PARAMETER,
            mixed(between(0.1, 9), whole(1, 9)),
            mixed(between(-1, 1), between(0.9, 1), decades(0, 6, -1)),
        ),
        1e-9,
    ),
}


def in_the_plane(sizes):
    """A third of the points lie close to an axis."""

    def draw(random, count):
        turns = mixed(between(0, 4), between(0, 4), whole(0, 4))(random, count)
        return sizes(random, count) * np.exp(0.5j * np.pi * (turns + random.normal(0, 1e-3, count)))

    return draw


PLANE = in_the_plane(mixed(decades(-6, 2.5), between(0, 6)))
OF_COMPLEX = {
    "erf": Row(mp.erf, (PLANE,), 1e-12),
    "gamma": Row(mp.gamma, (PLANE,), 1e-12),
    "psi": Row(mp.digamma, (PLANE,), 1e-12),
    "jv": Row(mp.besselj, (ORDER, PLANE), 1e-11),
    "ive": Row(lambda v, z: mp.besseli(v, z) / mp.exp(abs(z.real)), (ORDER, PLANE), 1e-11),
    "kve": Row(lambda v, z: mp.besselk(v, z) * mp.exp(z), (ORDER, PLANE), 1e-11),
    "hyp2f1": Row(mp.hyp2f1, (*ROWS["hyp2f1"].domains[:3], PLANE), 1e-9),
}
# How many of the first operands have no derivative.
FIXED = dict.fromkeys("jv yv iv kv ive kve expn polygamma".split(), 1) | {"hyp1f1": 2, "hyp2f1": 3}


def function_of(name):
    return getattr(scipy.special, name.split()[0])


def largest_error(name, count, device):
    row, random = ROWS[name], np.random.default_rng(0)
    operands = [domain(random, count) for domain in row.domains]
    found = np.reshape(on_host(kiln.jit(function_of(name), device=device)(*operands)), (-1, count))
    errors = []
    with mp.workdps(60):
        for point, values in zip(np.transpose(operands).tolist(), found.T, strict=True):
            for value, exact in zip(values, np.ravel(row.exact(*map(mp.mpf, point))), strict=True):
                if 1e-290 < abs(exact) < 1e290:
                    error = abs(value - exact) / max(abs(exact), row.floor(*point))
                    errors.append((float(error) if value == value else np.inf, point))
    assert len(errors) > count / 2
    return max(errors)


@pytest.mark.parametrize("name", sliced(ROWS, 3))
def test_error(device, name):
    error, point = largest_error(name, 40, device)
    assert error <= ROWS[name].bound, point


@pytest.mark.large
@pytest.mark.parametrize("name", ROWS)
def test_error_at_many_points(name):
    error, point = largest_error(name, 1000, "cpu")
    assert error <= ROWS[name].bound, point


@pytest.mark.large
@pytest.mark.parametrize("name", complex_plane.FUNCTIONS)
def test_error_in_the_complex_plane(name):
    row, random = OF_COMPLEX[name], np.random.default_rng(0)
    operands = [domain(random, 300) for domain in row.domains]
    found = kiln.jit(complex_plane.FUNCTIONS[name])(*operands)
    with mp.workdps(30):
        exact = np.array(
            [complex(row.exact(*map(mp.mpmathify, x))) for x in zip(*operands, strict=True)]
        )
    counts = (1e-290 < abs(exact)) & (abs(exact) < 1e290)
    assert counts.mean() > 0.5
    np.testing.assert_allclose(found[counts], exact[counts], row.bound)


@pytest.mark.parametrize(
    "name",
    sliced(ROWS, 8),
)
def test_derivatives(name):
    """Beside differences of SciPy's function, for each operand that has one."""
    function, count, fixed = function_of(name), len(ROWS[name].domains), FIXED.get(name, 0)
    points = [np.array([2.0, 3.0]), np.array([1.25, 0.5]), np.array([2.5, 1.5])][: count - 1]
    is_unit = "inv" in name or "ellip" in name or name == "hyp2f1"
    points.append(np.array([0.3, 0.95] if is_unit else [0.7, 2.6]) * (-1) ** (name == "ndtri_exp"))

    def total(*operands):
        results = function(*points[:fixed], *operands)
        return sum(map(np.sum, results)) if isinstance(results, tuple) else np.sum(results)

    free = points[fixed:]
    gradients = kiln.jit(kiln.grad(total, range(len(free))))(*free)
    for i, j in np.ndindex(len(free), 2):
        step = 1e-6 * (np.arange(2 * len(free)) == 2 * i + j).reshape(-1, 2)
        slope = (total(*(free + step)) - total(*(free - step))) / 2e-6
        np.testing.assert_allclose(gradients[i][j], slope, 1e-6, 1e-7)


@pytest.mark.parametrize(
    "name", sliced("jv yv iv kv ive kve expn boxcox stdtr gammaincinv gammainccinv".split(), 4)
)
def test_the_edges_of_a_domain(name):
    function, x = function_of(name), np.array([-1.5, 0, 1, np.inf, np.nan])
    first = np.array([[1.0], [2.5]])
    np.testing.assert_allclose(kiln.jit(function)(first, x), function(first, x), 1e-13)


def test_the_edges_of_the_bessel_functions_of_one_operand(like_numpy):
    functions = [getattr(scipy.special, name) for name in "j0 j1 y0 y1".split()]
    like_numpy(lambda x: [f(x) for f in functions], np.array([-1.5, 0, -np.inf, np.inf, np.nan]))


def test_a_second_derivative_satisfies_bessels_equation():
    def residual(x):
        y = lambda x: scipy.special.jv(1.5, x)  # noqa: E731
        return x * x * kiln.hessian(y)(x) + x * kiln.grad(y)(x) + (x * x - 2.25) * y(x)

    assert abs(kiln.jit(residual)(3.0)) < 1e-14


def test_a_derivative_in_the_order_is_refused():
    with pytest.raises(kiln.TracingError, match="kv has no derivative in its order"):
        kiln.grad(scipy.special.kv)(1.5, 2.0)


def test_a_series_that_cancels_is_an_error():
    with pytest.raises(ValueError, match="lose its accuracy"):
        kiln.jit(scipy.special.hyp1f1)(-80.5, 1.0, 30.0)


def test_factorials_and_binomials_are_exact():
    n = np.arange(17.0)
    found = kiln.jit(lambda n: (scipy.special.gamma(n[1:]), scipy.special.binom(2 * n, n)))(n)
    assert list(found[0]) == [mp.factorial(k) for k in range(16)]
    assert list(found[1]) == [mp.binomial(2 * k, k) for k in range(17)]
