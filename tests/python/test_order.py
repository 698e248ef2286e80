"""Sorts, selections and running reductions, at the lengths where their methods change."""

import kiln
import numpy as np
import pytest


def tied(rng, dtype, shape):
    """Many equal elements, and of floats both zeros, infinities and NaNs of either sign."""
    if np.dtype(dtype).kind != "f":
        wide = rng.integers(0, 2**64, shape, np.uint64)
        return np.where(rng.random(shape) < 0.5, wide, wide % 5).astype(dtype)
    odd = rng.choice([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1, 1 + 2**-50, 5e-324], shape)
    return np.where(rng.random(shape) < 0.3, odd, rng.normal(size=shape)).astype(dtype)


def assert_same_bits(actual, expected):
    actual = np.asarray(actual)
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(*(x.view(f"u{x.itemsize}") for x in (actual, expected)))


def check_sorts(device, x, **options):
    values = kiln.jit(lambda x: np.sort(x), device=device, **options)
    order = kiln.jit(lambda x: np.argsort(x), device=device, **options)
    expected = np.argsort(x, stable=True)
    np.testing.assert_array_equal(order(x), expected)
    assert_same_bits(values(x), np.take_along_axis(x, expected, -1))


def test_a_long_row_is_sorted_stably(every_device):
    check_sorts(every_device, tied(np.random.default_rng(0), np.float32, (2, 9001)))


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        ("f8", (300, 9)),
        ("f4", (7, 16)),
        ("i2", (5, 25)),
        ("f8", (30, 100)),
        ("u4", (3, 2048)),
        ("f8", (150_001,)),
        ("i8", (3, 5000)),
        ("u8", (4097,)),
        ("i1", (2, 6000)),
        ("u2", (6000,)),
        ("?", (5000,)),
    ],
)
def test_sorts_of_every_length_and_dtype(device, dtype, shape):
    check_sorts(device, tied(np.random.default_rng(1), dtype, shape))


@pytest.mark.large
@pytest.mark.parametrize("shape", [(5_000_003,), (1500, 5000)])
def test_sorts_in_which_a_block_takes_many_tiles(every_device, shape):
    check_sorts(every_device, tied(np.random.default_rng(2), np.float32, shape))


def test_keys_that_differ_only_in_their_last_bits():
    rng = np.random.default_rng(3)
    x = rng.choice([-1e300, 1.0, 1e300], 5000) * (1 + rng.integers(50, size=5000) * 2.0**-52)
    check_sorts("cpu", x)


def ends(x):
    first = np.sort(x, stable=True)[..., :3], np.argsort(x, stable=True)[..., :3]
    other = x[..., 1:]
    last = np.sort(other, stable=True)[..., -5:], np.argsort(other, stable=True)[..., ::-1][..., :4]
    return *first, *last


@pytest.mark.parametrize("shape", [(200, 300), (3, 20_000), (70_001,)])
def test_the_ends_of_a_sort_are_selected(device, shape):
    x = tied(np.random.default_rng(4), np.float32, shape)
    function = kiln.jit(ends, device=device)
    assert "sort" not in function.dump(x, emit="kernels")
    for actual, expected in zip(function(x), ends(x), strict=True):
        assert_same_bits(actual, np.ascontiguousarray(expected))


def test_a_length_that_only_the_call_knows(device):
    def everything(x):
        return *ends(x), np.sort(x[::-1]), np.cumsum(x > 0), np.maximum.accumulate(x)

    function = kiln.jit(everything, device=device, dynamic_argnums=0)
    for length in (0, 1, 2, 40, 2049, 30_000):
        x = np.random.default_rng(length).normal(size=length)
        for actual, expected in zip(function(x), everything(x), strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_top_k(device):
    x = np.random.default_rng(5).integers(40, size=(6, 500)).astype(float)
    x[0, 7] = np.nan
    values, positions = kiln.jit(lambda x: kiln.top_k(x, 20), device=device)(x)
    expected = np.argsort(-np.nan_to_num(x, nan=99), stable=True)[:, :20]
    np.testing.assert_array_equal(positions, expected)
    np.testing.assert_array_equal(values, np.take_along_axis(x, expected, 1))

    slopes = kiln.jit(kiln.grad(lambda x: kiln.top_k(x, 20)[0][1:].sum()), device=device)(x)
    chosen = np.zeros_like(x)
    np.put_along_axis(chosen[1:], expected[1:], 1, 1)
    np.testing.assert_array_equal(slopes, chosen)


def test_the_best_are_kept_from_tile_to_tile(every_device):
    x = np.random.default_rng(9).normal(size=(400, 200))
    positions = kiln.jit(lambda x: kiln.top_k(x, 3)[1], device=every_device)(x)
    assert np.array_equal(np.asarray(positions), np.argsort(-x)[:, :3])


def test_top_k_outside_a_trace_and_its_refusals():
    values, positions = kiln.top_k(np.array([1, 5, 3, 5]), 3)
    assert (values.tolist(), positions.tolist()) == ([5, 5, 3], [1, 3, 2])
    assert kiln.top_k(np.ones((2, 3)), 0)[0].shape == (2, 0)
    with pytest.raises(ValueError, match="more than the last axis has"):
        kiln.top_k(np.ones(3), 4)
    with pytest.raises(ValueError, match="not negative"):
        kiln.top_k(np.ones(3), -1)


@pytest.mark.parametrize("shape", [(50_001,), (3, 20_000), (37, 100), (2, 5, 1024)])
def test_running_reductions_along_the_last_axis(every_device, shape):
    def drawdown(x):
        level = np.cumsum(x, -1)
        return level, (np.maximum.accumulate(level, -1) - level).max(-1)

    x = np.random.default_rng(6).integers(-3, 4, shape).astype(np.float32)
    for actual, expected in zip(
        kiln.jit(drawdown, device=every_device)(x), drawdown(x), strict=True
    ):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_the_position_of_the_maximum_of_a_long_row(device):
    x = np.random.default_rng(7).integers(1000, size=(4, 300_001)).astype(float)
    x[1, -1], x[2, [9000, 200_000]], x[3] = 2000, np.nan, -np.inf
    both = kiln.jit(lambda x: (np.argmax(x, 1), np.argmin(x, 1), np.argmax(x[:2])), device=device)
    expected = np.argmax(x, 1), np.argmin(x, 1), np.argmax(x[:2])
    for actual, wanted in zip(both(x), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)
