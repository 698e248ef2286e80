"""numpy.fft, and the convolutions and spectra of scipy.signal."""

import itertools
import re

import kiln
import numpy as np
import pytest
import scipy.fft
import scipy.signal
from library_checks import check_derivatives, on_host, sliced


def normal(*shape, dtype=float, seed=0):
    parts = 4 * np.random.default_rng(seed).normal(size=(2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def check(function, *arguments, device, ulps=16):
    """Errors are relative to the largest element, as those of a transform are."""
    found = on_host(kiln.jit(function, device=device)(*arguments))
    for i, (actual, expected) in enumerate(zip(found, function(*arguments), strict=True)):
        eps = np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
        tolerance = ulps * eps * np.max(abs(expected), initial=0)
        np.testing.assert_allclose(actual, expected, 0, tolerance, err_msg=str(i), strict=True)


def all_four(z, n):
    return np.fft.fft(z, n), np.fft.ifft(z, n), np.fft.rfft(z.real, n), np.fft.irfft(z, n)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("n", sliced([60, 1, 2, 97, 9, 16, 1024, 77, 1009, 6000, 2**16, 10007], 3))
def test_any_length(device, dtype, n):
    check(lambda z: all_four(z, n) + all_four(z[0], n), normal(19, n, dtype=dtype), device=device)


def test_several_axes(every_device):
    def transforms(z):
        return (
            np.fft.fftn(z),
            np.fft.irfft2(z, axes=(2, 0), norm="ortho"),
            scipy.fft.rfftn(z.imag, (9, 4, 11), (1, 0, 3), workers=2),
            scipy.fft.ifftn(z, 4, 1),
            np.fft.fftshift(np.fft.hfft(z, axis=0)),
        )

    check(transforms, normal(5, 12, 3, 10, dtype=complex), device=every_device)


def test_a_length_that_varies(device):
    transform = kiln.jit(
        lambda x: np.fft.irfft(np.fft.rfft(x) ** 2), dynamic_argnums=0, device=device
    )
    for n in (12, 31):
        x = normal(n)
        np.testing.assert_allclose(transform(x), np.fft.irfft(np.fft.rfft(x) ** 2), 1e-10)


@pytest.mark.parametrize("n", [10, 11])
def test_derivatives_and_rows(device, n):
    def mixed(x, y):
        z = np.fft.ifft(np.fft.fft2(x + 1j * y) ** 2, norm="ortho")
        return np.fft.irfft2(np.fft.rfft2(x) * z[:, : n // 2 + 1], x.shape) / 1e3

    x, y = normal(2, 9, n), normal(2, 9, n, seed=1)
    check_derivatives(mixed, x[0], y[0], device=device, order=2)
    found = kiln.jit(kiln.vmap(mixed), device=device)(x, y)
    np.testing.assert_allclose(found, list(map(mixed, x, y)), 1e-9)


PAIRS = [((7, 6), (2, 3)), ((9,), (4,)), ((3, 2), (4, 5)), ((3,), (8,)), ((4, 1, 5), (2, 1, 2))]
PAIRS += [((3, 3, 2, 3), (2, 2, 2, 1)), ((900,), (400,)), ((5, 4), (1, 4))]
MODES = ("full", "same", "valid")


@pytest.mark.parametrize("dtype", sliced([complex, np.int16, np.float32, float], 4))
@pytest.mark.parametrize("shapes", sliced(PAIRS, 2), ids=str)
def test_scipys_convolutions(device, shapes, dtype):
    names = ["convolve", "correlate", "fftconvolve"]
    names += ["convolve2d", "correlate2d"] * (len(shapes[0]) == 2)

    def convolutions(x, y):
        return [getattr(scipy.signal, n)(x, y, mode) for n, mode in itertools.product(names, MODES)]

    x, y = (normal(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes))
    check(convolutions, x, y, device=device)


def test_boundaries_and_axes(device):
    def convolutions(x, y):
        return (
            scipy.signal.convolve2d(x, y, "same", "wrap"),
            scipy.signal.correlate2d(x, y, "full", "symm"),
            scipy.signal.convolve2d(x, y, fillvalue=2.5),
            scipy.signal.fftconvolve(x, y[:1], "same", axes=1),
            scipy.signal.oaconvolve(x[:2], y, "valid", axes=-1),
            scipy.signal.convolve(x, y, method="fft"),
        )

    x, y = normal(6, 7), normal(2, 3, seed=1)
    check(convolutions, x, y, device=device)
    check_derivatives(lambda x, y: convolutions(x, y)[0], x, y, device=device)


def test_dropped_windows_leave_no_nan_in_a_gradient(device):
    def total(x, taps, is_known):
        return np.where(is_known, scipy.signal.convolve2d(np.sqrt(x), taps, "same"), 0).sum()

    x, taps = abs(normal(6, 7)) + 1, normal(2, 3, seed=1)
    is_missing = np.arange(x.size).reshape(x.shape) == 17
    is_known = scipy.signal.convolve2d(is_missing * 1, np.ones((2, 3)), "same") == 0
    gradient = kiln.jit(kiln.grad(total, (0, 1)), device=device)
    found = on_host(gradient(np.where(is_missing, np.nan, x), taps, is_known))
    units = (np.eye(a.size).reshape(-1, *a.shape) for a in (x, taps))
    slopes = [total(unit, taps, is_known) for unit in next(units)] / (2 * np.sqrt(x.ravel()))
    np.testing.assert_allclose(found[0].ravel(), slopes, atol=1e-12)
    np.testing.assert_allclose(found[1].ravel(), [total(x, unit, is_known) for unit in next(units)])


def test_welch(device):
    def spectra(x):
        return (
            *scipy.signal.welch(x, 10.0),
            *scipy.signal.welch(x.T, nperseg=33, nfft=41, axis=0, detrend="linear"),
            *scipy.signal.welch(x + 1j, 2, np.ones(20), None, 5, None, False, False, "spectrum"),
            *scipy.signal.welch(x[0], nperseg=64, average="median"),
        )

    check(spectra, normal(2, 600), device=device, ulps=64)


@pytest.mark.parametrize("taps", [5, 43, 301, 701])
def test_numpys_convolution_of_each_length_is_exact(device, taps):
    x, v = normal(max(403, taps + 102)).round(), normal(taps, seed=1).round()
    check(lambda x, v: [np.convolve(x, v, mode) for mode in MODES], x, v, device=device, ulps=0)


@pytest.mark.parametrize("arch", ["x86-64-v3", "x86-64-v4", "aarch64"])
def test_vectors_go_across_the_windows_of_a_filter(arch):
    """Along a window, each vector would be put together from every twelfth element."""
    source = kiln.jit(np.convolve, arch=arch).dump(np.ones(10_000), np.ones(101), emit="source")
    assert "12 * column" in source and not re.search(r"\[0\], p\d+\[12\]", source)
