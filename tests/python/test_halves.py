"""float16 and bfloat16, which are stored in 16 bits and computed in float32."""

import kiln
import numpy as np
import pytest
from library_checks import on_host

ml_dtypes = pytest.importorskip("ml_dtypes")
pytestmark = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])


def normal(dtype, *shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(*(np.asarray(x).astype(float) for x in (actual, expected)))


def assert_rounded(actual, exact, dtype, ulps=1):
    assert actual.dtype == dtype
    tolerance = ulps * float(ml_dtypes.finfo(dtype).eps)
    np.testing.assert_allclose(np.asarray(actual).astype(float), exact, tolerance, tolerance / 8)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_value_widens_and_every_tie_rounds_to_even(every_device, dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    wide = every.astype(np.float32)
    ties = wide[:-1] / 2 + wide[1:] / 2
    near = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), wide * 1.1])
    convert = kiln.jit(lambda x, y: (x.astype(np.float32), y.astype(dtype)), device=every_device)
    widened, rounded = convert(every, near)
    assert_same(widened, wide)
    assert_same(rounded, near.astype(dtype))


def test_each_operation_rounds_as_numpys_does(device, dtype):
    def formula(x, y):
        return (
            np.where(x > y, (x * y + x) / y, np.sqrt(abs(x)) - dtype(0.1)),
            np.sort(x),
            np.spacing(x),
            x[::-1].max(),
        )

    x, y = normal(dtype, 500), normal(dtype, 500, seed=1)
    for actual, expected in zip(kiln.jit(formula, device=device)(x, y), formula(x, y), strict=True):
        assert_same(actual, expected)


def test_sums_accumulate_in_float32(device, dtype):
    def sums(x, ones):
        return ones.sum(0), ones.cumsum(0)[-1], (x + 100).mean(), x.var(), ones.T @ ones

    x, ones = normal(dtype, 100_000), np.ones((5000, 2), dtype)
    found = kiln.jit(sums, device=device)(x, ones)
    for actual, exact in zip(found, sums(x.astype(float), ones.astype(float)), strict=True):
        assert_rounded(actual, exact, dtype)


@pytest.mark.parametrize(("m", "k", "n"), [(3, 4, 2), (1, 300, 70), (128, 256, 96), (65, 131, 67)])
def test_products(device, dtype, m, k, n):
    a, b = normal(dtype, 2, m, k), normal(dtype, n, k, seed=1)
    found = kiln.jit(lambda a, b: a @ b.T, device=device)(a, b)
    assert_rounded(found, a.astype(float) @ b.astype(float).T, dtype)


def test_a_gradient_has_the_dtype_of_its_argument(device, dtype):
    def loss(w, x):
        return np.tanh(x @ w.astype(x.dtype)).astype(np.float32).sum()

    w, x = normal(dtype, 8, 4) / 4, normal(dtype, 3, 8, seed=1)
    own, master = on_host(
        kiln.jit(
            lambda w, x: (kiln.grad(loss)(w, x), kiln.grad(loss)(w.astype(np.float32), x)),
            device=device,
        )(w, x)
    )
    exact = x.astype(float).T @ np.cosh(x.astype(float) @ w.astype(float)) ** -2
    assert (own.dtype, master.dtype) == (dtype, np.float32)
    np.testing.assert_allclose(
        [own.astype(float), master], [exact] * 2, 0, 4 * float(ml_dtypes.finfo(dtype).eps)
    )


def test_state_and_dlpack(device, dtype):
    x = normal(dtype, 2, 3)
    state = kiln.State(x, device)

    @kiln.jit
    def double():
        state.value *= 2

    double()
    assert_same(state.value, x * 2)

    class Foreign:
        array = kiln.asarray(x, device="cuda" if device == "cuda" else "cpu")
        dtype, __dlpack__, __dlpack_device__ = x.dtype, array.__dlpack__, array.__dlpack_device__

    assert_same(kiln.jit(lambda x: -x)(Foreign()), -x)
