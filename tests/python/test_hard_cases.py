"""Inputs on which the plain formula for one of NumPy's or SciPy's functions goes wrong."""

import kiln
import ml_dtypes
import numpy as np
import pytest
from scipy import linalg, ndimage, signal, sparse, stats

RANDOM = np.random.default_rng(0)
WAVES = RANDOM.normal(size=(5, 6)) + 1j * RANDOM.normal(size=(5, 6))
SPOILT = np.where(np.arange(10_000) == 77, np.nan, 1.0)
CHAIN = np.array([[-1e14, 1e14, 0], [0, -0.3, 0.3], [0, 0, 0]])
POINTS = np.array([-np.inf, -30, -2, 0, 1e-7, 3, np.inf])[:, None]

CASES = {
    "pinv": (np.linalg.pinv, [np.arange(1, 10, dtype="f4").reshape(3, 3)], 1e-6),
    "sqrtm": (linalg.sqrtm, [np.diag([1e20, 1e9, 1])], 1e-13),
    "stiff expm": (linalg.expm, [CHAIN], 1e-12),
    "tiny expm": (linalg.expm, [np.diag([-100, 1e-3, 5])], 1e-12),
    "convolve": (signal.convolve, [SPOILT, np.ones(200)], 1e-13),
    "complex blur": (
        lambda z: ndimage.gaussian_filter(z, 1, cval=2j, mode="constant"),
        [WAVES],
        1e-12,
    ),
    "complex spline": (ndimage.map_coordinates, [WAVES, np.array([[1.5], [2.25]])], 1e-12),
    "one row": (ndimage.map_coordinates, [WAVES[:1].real, np.array([[0], [1.5]])], 1e-12),
    "polyfit": (lambda y: np.polyfit(np.arange(6.0), y, 1, cov=True)[1], [WAVES[0]], 1e-12),
    "beta": (stats.beta.sf, [1e-20, 0.01, 1.0], 1e-12),
    "nbinom": (stats.nbinom.sf, [0.0, 0.01, 1e-20], 1e-12),
    "t": (stats.t.cdf, [POINTS, np.array([1.1e5, 1e12, 1e17, np.inf])], 1e-11),
    "median": (np.median, [np.array([40_000, 50_000], "f2")], 0),
}


@pytest.mark.parametrize("name", CASES)
def test_values(device, name):
    function, arguments, tolerance = CASES[name]
    actual = np.asarray(kiln.jit(lambda *given: function(*given), device=device)(*arguments))
    expected = function(*arguments)
    floor = tolerance * (name == "pinv")  # One of its elements is zero but for rounding.
    np.testing.assert_allclose(actual, expected, tolerance, floor, strict=True)


def test_the_limits_of_bfloat16():
    x = np.array([np.nan, np.inf, 12], ml_dtypes.bfloat16)
    finite = np.asarray(kiln.jit(np.nan_to_num)(x))
    assert list(finite) == [0, ml_dtypes.finfo(x.dtype).max, 12]
    assert np.array_equal(np.asarray(kiln.jit(lambda x: np.ldexp(*np.frexp(x)))(finite)), finite)


@pytest.mark.parametrize("shape", [(3, 3), (4, 2), (2, 4)])
def test_polar_has_a_derivative_where_singular_values_are_equal(shape):
    a, step = np.eye(*shape), RANDOM.normal(size=shape)
    slopes = kiln.jit(lambda a: kiln.jvp(linalg.polar, (a,), (step,))[1])(a)
    above, below = linalg.polar(a + 1e-6 * step), linalg.polar(a - 1e-6 * step)
    for slope, high, low in zip(slopes, above, below, strict=True):
        np.testing.assert_allclose(slope, (high - low) / 2e-6, atol=1e-8)


def test_positions_of_narrow_dtypes_and_out_of_range():
    def below(rows, columns):
        return sparse.coo_array((np.ones(2), (rows, columns)), shape=(3, 3)).diagonal(-1)

    assert list(np.asarray(kiln.jit(below)(*np.array([[1, 2], [0, 1]], "u4")))) == [1, 1]
    with pytest.raises(ValueError, match="do not fit"):
        kiln.jit(below)(*np.array([[1, 5], [0, 1]]))


def test_refusals():
    with pytest.raises(ValueError, match="zero or negative"):
        kiln.jit(linalg.sqrtm)(np.diag([1e8, -1]).astype("f4"))
    with pytest.raises(TypeError, match="complex"):
        kiln.jit(np.bincount)(np.arange(6), WAVES[0])
