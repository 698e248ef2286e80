"""What the sweep does not reach: derivatives, maps, long and dynamic axes, and last bits."""

import kiln
import numpy as np
import pytest
from library_checks import check_derivatives, on_host, sliced
from numpy.lib.stride_tricks import sliding_window_view

RANDOM = np.random.default_rng(0)
GRID = np.array([-2.0, -0.5, 0.1, 1, 3])


def flat(*results):
    return np.concatenate([np.ravel(x) for x in results])


def with_nan(x):
    return np.where(np.arange(x.shape[-1]) == 1, np.nan, x)


# Each takes a matrix of 4 rows and 5 columns.
SMOOTH = {
    "order": lambda x: flat(
        np.median(x, 0), np.quantile(x, [0.2, 0.7], 1), np.partition(x, 2)[:, 2]
    ),
    "nan": lambda x: flat(
        *(f(with_nan(x), 1) for f in (np.nanmean, np.nanstd, np.nanmax, np.nanmedian, np.nanprod))
    ),
    "masks": lambda x: flat(x.mean(1, where=GRID > 0), x.max(0, initial=0.1), np.hypot.reduce(x)),
    "covariance": lambda x: flat(np.corrcoef(x), np.cov(x[:3], aweights=x[3] ** 2)),
    "interp": lambda x: np.interp(2 * x[:2], GRID + x[2] / 20, x[3]),
    "calculus": lambda x: flat(
        *np.gradient(x, 0.5, GRID, edge_order=2), np.trapezoid(x, x[0]), np.sinc(x)
    ),
    "histogram": lambda x: np.histogram(x[:2], GRID, weights=x[2:])[0],
    "polynomials": lambda x: flat(
        np.polyfit(x[0], x[1], 2), np.poly(x[2]), np.polyint(x[3]), np.vander(x[0])
    ),
    "arranging": lambda x: flat(
        np.kron(x[:2], x[2]),
        np.insert(x, [1, 3], x[:, :2], 1),
        np.pad(x, 1, "mean"),
        sliding_window_view(x, (2, 3)),
    ),
    "applying": lambda x: np.apply_along_axis(lambda row: row / row.max(), 0, x),
    "floats": lambda x: flat(
        np.frexp(x)[0], np.ldexp(x, 3), np.modf(x)[0], np.add.reduceat(x, [0, 3, 1])
    ),
}


@pytest.mark.parametrize("name", sliced(SMOOTH, 2))
def test_derivatives_and_maps(device, name):
    function, x = SMOOTH[name], np.random.default_rng(1).normal(size=(3, 4, 5))
    check_derivatives(function, x[0], device=device)
    mapped = kiln.jit(kiln.vmap(function), device=device)(x)
    np.testing.assert_allclose(mapped, [function(one) for one in x], 1e-11, 1e-13)


def test_long_arrays(device, like_numpy):
    def summary(x, k):
        counts = np.histogram(x, 50), np.histogram(k / 10, 30, (0, 3)), np.histogram2d(x, k, 7)
        order = np.median(x), np.percentile(x, [1, 50, 99.9]), np.lexsort((x, k))
        return counts, order, np.unique_all(k), np.isin(k, k[:50] * 2), np.digitize(x, GRID)

    like_numpy(summary, RANDOM.normal(size=5000), RANDOM.integers(0, 40, 5000), device=device)


@pytest.mark.parametrize("limit", [0.0, 9.0])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_lengths_that_depend_on_data(like_numpy, limit):
    def summary(x, limit):
        kept = x[x > limit]
        return (
            np.median(kept),
            np.nanmean(kept),
            kept.max(initial=-1),
            np.unique(kept),
            np.isin(x, kept),
        )

    like_numpy(summary, RANDOM.normal(size=40).round(1), limit)


def test_one_module_serves_every_row_count(counted):
    def summary(x):
        return flat(np.quantile(x, 0.3, 0), np.cov(x.T), np.nanstd(x, 0), np.histogram(x, 4)[0])

    jitted = kiln.jit(summary, dynamic_argnums=0)
    for rows in (5, 12, 40):
        x = RANDOM.normal(size=(rows, 3))
        np.testing.assert_allclose(jitted(x), summary(x), 1e-12)
    assert counted("compiles") == 1


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_parts_of_floats_are_exact(device, dtype):
    size = np.dtype(dtype).itemsize
    bits = RANDOM.integers(0, 256, 4000 * size, np.uint8).view(f"u{size}")
    x = np.append(bits, bits >> (2 * size + 3)).view(dtype)  # The second half is subnormal.
    n = (RANDOM.normal(size=x.size) * np.finfo(dtype).maxexp).astype(np.int32)

    def parts(x, n):
        return *np.frexp(x), *np.modf(x), np.ldexp(x, n), np.spacing(x)

    for found, expected in zip(
        on_host(kiln.jit(parts, device=device)(x, n)), parts(x, n), strict=True
    ):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_forms_that_the_sweep_does_not_draw(like_numpy):
    def forms(x):
        rows = np.vectorize(lambda row, k: (row.sum() * k, row[::-1]), signature="(n),()->(),(n)")
        y = x.copy()
        y.flat[::3] = [1, 2]
        return (
            rows(x, x[:, :1].T),
            np.vectorize(lambda a, b: a * b, otypes=[np.float32])(x, b=2),
            (np.r_[0, x[0], 1:3, x[1, 1]], np.c_[x, x[:, 0], [1, 2]]),
            np.vectorize(lambda a: a if a > 0 else -2 * a)(x),
            np.einsum(x, [0, 30], x, [1, 30], [1, 0]),
            np.quantile(x, [0, 0.4], 1, method="inverted_cdf", weights=[0, 1, 2]),
            np.pad(x, 1, "reflect", reflect_type="odd"),
            np.linalg.multi_dot([x[0], x.T, x, x[1]]),
            (y, x.flat[4], x.imag, x.compress([0, 1], 0)),
        )

    like_numpy(forms, RANDOM.normal(size=(2, 3)))


def test_a_window_follows_its_array_and_cannot_be_written(like_numpy):
    def shifted(x):
        y = x.copy()
        windows = sliding_window_view(y, 2)
        y += 1
        return windows

    like_numpy(shifted, GRID)
    with pytest.raises(ValueError, match="read-only"):
        kiln.jit(lambda x: sliding_window_view(x, 2).fill(0))(GRID)
