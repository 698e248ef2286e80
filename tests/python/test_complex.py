"""Complex numbers: hard values, views, Python's own, and derivatives."""

import cmath
import itertools

import kiln
import numpy as np
import pytest
import scipy.linalg
from library_checks import check_derivatives, on_host, sliced

FUNCTIONS = """sqrt exp log sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh
    log2 log10 log1p exp2 expm1 square reciprocal abs angle sign""".split()
ELEMENTARY = FUNCTIONS[:15]


def normal(*shape, dtype=complex, seed=0):
    parts = np.random.default_rng(seed).normal(size=(2, *shape))
    return (parts[0] + 1j * parts[1]).astype(dtype)


def grid(parts, dtype):
    both = [sign * x for x in parts for sign in (1, -1)]
    return np.array([complex(*pair) for pair in itertools.product(both, both)], dtype)


def of_each(names, z, device):
    return on_host(kiln.jit(lambda z: [getattr(np, n)(z) for n in names], device=device)(z))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_functions_on_both_sides_of_their_cuts_and_at_the_ends_of_the_range(device, dtype):
    limits = np.finfo(dtype)
    parts = [0.0, limits.tiny**0.75, 1e-5, 0.3, 1, 1.0001, 2.5, 40, limits.max**0.75]
    z = grid([*parts, limits.max / 2], dtype)
    for name, actual in zip(FUNCTIONS, of_each(FUNCTIONS, z, device), strict=True):
        with np.errstate(all="ignore"):
            wide = z.astype(np.clongdouble)
            exact = getattr(np, name)(wide)
            if name == "log1p":  # NumPy adds 1 first.
                exact = np.where(
                    abs(z) < 1e-4, sum(-((-wide) ** k) / k for k in range(1, 6)), exact
                )
            is_met = abs(exact) < limits.max / 4
            is_met &= abs(z.imag) < 3 if name == "exp2" else True
            is_met &= (abs(z) > limits.tiny**0.5) if name == "square" else True
            error = abs(actual - exact) / (abs(exact) + limits.tiny)
        worst = np.argmax(np.where(is_met, np.nan_to_num(error, nan=np.inf), 0))
        assert error[worst] < 16 * limits.eps, (name, z[worst], actual[worst], exact[worst])


def test_infinities_and_nan_are_those_of_c(device):
    z = grid([0.0, 0.5, 2, 1e300, np.inf, np.nan], complex)
    names = [*ELEMENTARY, "abs"]
    for name, actual in zip(names, of_each(names, z, device), strict=True):
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(z)
        for part in (np.real, np.imag):
            # C leaves some signs open: those beside a NaN, and of an infinity from another.
            ours, theirs = (
                np.where(np.isnan(expected), abs(part(x)), part(x)) for x in (actual, expected)
            )
            wrong = ~np.isclose(ours, theirs, equal_nan=True)
            # The standard has changed its mind on this one.
            wrong &= ~((name == "arccosh") & (z.real == 0) & np.isnan(z.imag))
            assert not wrong.any(), (name, z[wrong], actual[wrong], expected[wrong])


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_quotient_does_not_overflow_needlessly(every_device, dtype):
    limits = np.finfo(dtype)
    scales = np.array([1, limits.max / 16, limits.tiny * 2**10], limits.dtype)[:, None]
    x, y = normal(20, dtype=dtype), normal(20, dtype=dtype, seed=1)
    found = kiln.jit(np.divide, device=every_device)(x * scales, y * scales)
    np.testing.assert_allclose(found, np.tile(x / y, (3, 1)), 32 * limits.eps)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_whole_exponents_that_arrive_with_the_call_are_multiplied_out(device, dtype):
    power = kiln.jit(np.power, device=device)
    z, n = np.array([[1j], [-1], [1 - 1j], [2]], dtype), np.arange(-99, 100, dtype=np.int8)
    np.testing.assert_array_equal(power(z, n), z**n, strict=True)
    w = np.array([100, 2.5, 2 + 1j, -0.5, 0], dtype)
    np.testing.assert_allclose(power(z, w), z**w, 256 * np.finfo(dtype).eps)


def test_sign_and_isclose_at_the_ends_of_the_range(device):
    z = grid([0.0, np.finfo(float).max], complex)
    (signs,) = of_each(["sign"], z, device)
    expected = np.sign(z / 4)
    np.testing.assert_allclose(signs, expected, 1e-15)
    assert not np.signbit(signs[z == 0].view(float)).any()
    z = grid([1.0, np.inf], complex)
    found = kiln.jit(np.isclose, device=device)(z[:, None], z)
    np.testing.assert_array_equal(found, z[:, None] == z)


def test_the_parts_are_views(like_numpy, device):
    def change(z):
        z = z.copy()
        real, pairs = z.real, z.view(np.float64)
        z.imag = real * 2
        real[0] += 1
        z[:, 1:].imag *= -1
        pairs[1, 1] = 7
        z.real.ravel()[0] = 9  # That is a copy.
        return z, real, pairs, pairs[:, 2:].view(complex), z.conj().T

    like_numpy(change, normal(2, 3), device=device)


def test_the_parts_of_a_device_array_are_views(device):
    z, expected = kiln.asarray(normal(3), device=device), normal(3)
    for array in (z, expected):
        imag = array.imag
        array.real += imag
        array *= 1j
        imag[0] = 5
    np.testing.assert_allclose(z, expected)
    np.testing.assert_allclose(z.conj().real, expected.real)


def test_pythons_complex_numbers_are_weak_inputs(counted):
    scaled = kiln.jit(lambda x, c: (x * c, c.conjugate() * c.real + c.imag, complex(x[0], 2)))
    for c in (1j, 2 - 3j):
        array, number, made = scaled(np.ones(2, np.float32), c)
        np.testing.assert_array_equal(array, np.full(2, c, np.complex64), strict=True)
        assert (type(number), number, made) == (complex, c.conjugate() * c.real + c.imag, 1 + 2j)
    assert counted("compiles") + counted("cache_hits") == 1


def test_a_loop_on_complex_scalars():
    def escape(c):
        z, count = 0j, 0
        while abs(z) < 2 and count < 50:
            z, count = z * z + cmath.exp(c), count + 1
        return count, z, cmath.phase(z)

    assert kiln.jit(escape)(-0.9 + 0.3j) == pytest.approx(escape(-0.9 + 0.3j))
    with pytest.raises(ValueError, match="math domain"):
        kiln.jit(lambda z: cmath.log(z))(0j)
    with pytest.raises(TypeError, match="complex"):
        kiln.jit(lambda z: float(z))(1j)


def test_a_gradient_is_the_conjugate_of_the_direction_of_ascent():
    assert kiln.grad(lambda z: abs(z) ** 2)(3 + 4j) == pytest.approx(6 - 8j)
    assert kiln.jvp(np.sin, (1j,), (1 + 1j,))[1] == pytest.approx(np.cos(1j) * (1 + 1j))
    with pytest.raises(TypeError, match="float scalar"):
        kiln.grad(np.sin)(1j)


def hermitian(z):
    return z @ z.conj().T + np.eye(len(z))


def rebuilt(values, vectors):
    return vectors * np.exp(values / 9) @ np.linalg.inv(vectors)


DIFFERENTIATED = {
    **{name: getattr(np, name) for name in FUNCTIONS},
    "arithmetic": lambda z: z ** z[0] / z.conj() * z.T - z**3,
    "reductions": lambda z: z.prod(0) + z.var(1) + z.cumprod(1) + z.max() + np.sort(z),
    "indexing": lambda z: np.where(z.real > 0, z, z[[0, 0, 1]]) @ z,
    "solve": lambda z: np.linalg.solve(z, z.T) + np.linalg.det(z) + np.linalg.slogdet(z)[0],
    "cholesky": lambda z: np.linalg.cholesky(hermitian(z)),
    "eigh": lambda z: rebuilt(*np.linalg.eigh(hermitian(z))),
    "eig": lambda z: np.linalg.eig(z)[1] * np.linalg.eigvals(z),
    "eig of real": lambda z: rebuilt(*np.linalg.eig(z.real - z.real.T + z.imag / 4)),
    "svd": lambda z: (f := np.linalg.svd(z[:, :2], False))[0] * f[1] ** 2 @ f[2],
    "qr": lambda z: np.concatenate(np.linalg.qr(z[:, :2])),
    "pinv": lambda z: np.linalg.pinv(z[:2]),
    "expm": lambda z: scipy.linalg.expm(z),
}


@pytest.mark.parametrize("name", sliced(DIFFERENTIATED, 3))
def test_derivatives(device, name):
    def in_parts(x, y):
        result = DIFFERENTIATED[name](x + 1j * y)
        return np.stack([result.real, result.imag])

    z = normal(3, 3)
    check_derivatives(in_parts, z.real.copy(), z.imag.copy(), device=device)


def test_rows_of_control_flow(every_device):
    def one(c):
        z = kiln.while_loop(lambda z: abs(z) < 9, lambda z: 1.5 * z * c / abs(c), c)
        return kiln.cond(z.real > 0, lambda: z.conj(), lambda: z * z)

    z = normal(5)
    found = kiln.jit(kiln.vmap(one), device=every_device)(z)
    with kiln.disable_jit():
        np.testing.assert_allclose(found, [one(c) for c in z])


def test_state_callbacks_and_saved_modules(device, tmp_path):
    total = kiln.State(np.zeros(3, np.complex64), device)

    def add(z):
        total.value += kiln.callback(np.conj, z, z)

    z = normal(3, dtype=np.complex64)
    kiln.jit(add, device=device)(z)
    np.testing.assert_array_equal(total.value, z.conj(), strict=True)
    kiln.jit(lambda z: np.fft.fft(z * z), device=device).save(tmp_path / "m.kmod", z)
    np.testing.assert_allclose(kiln.load(tmp_path / "m.kmod")(z), np.fft.fft(z * z), 1e-5)
    np.testing.assert_array_equal(np.from_dlpack(kiln.asarray(z, device="cpu")), z, strict=True)


@pytest.mark.parametrize("side", ["left", "right"])
def test_searching_follows_the_order_of_sorting(device, side):
    z = np.sort(grid([0, 1, np.inf, np.nan], complex))

    def places(z):
        pairs = (z, z), (z, z.real), (np.sort(z.real), z), (z, 1), (z, 1j)
        return [np.searchsorted(*pair, side) for pair in pairs]

    np.testing.assert_equal([*on_host(kiln.jit(places, device=device)(z))], places(z))


def test_roots():
    found = kiln.jit(np.roots)(np.array([2.0, -2, 2, -2]))
    np.testing.assert_allclose(np.sort(found.round(12)), [-1j, 1j, 1], atol=1e-12)
    with pytest.raises(ValueError, match="leading zero"):
        kiln.jit(np.roots)(np.array([0.0, 1, 2]))


@pytest.mark.filterwarnings("ignore:Setting the shape")
def test_arrays_that_shrink_in_a_loop_until_they_are_empty(like_numpy):
    def escapes(c):
        c, counts, places = c + 0, np.zeros(c.size, int, like=c), np.arange(c.size)
        c.shape = c.size
        z = 0 * c
        for trip in range(12):
            if not len(z):
                break
            z = z * z + c
            is_out = abs(z) > 2
            counts[places[is_out]] = trip + 1
            z, c, places = z[~is_out], c[~is_out], np.asarray(places, like=c)[~is_out]
        return counts

    like_numpy(escapes, normal(3, 4) / 2)
    like_numpy(escapes, normal(3, 4) + 5)
