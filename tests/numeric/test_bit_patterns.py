"""Values that a shortcut or another library would change: quotients, bools, NaN and subnormals."""

import kiln
import numpy as np
import pytest
from kiln_tools import Runner, seeds


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_relaxed_quotient_is_correctly_rounded(device, dtype, seed):
    random, limits = np.random.default_rng(seed), np.finfo(dtype)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal]

    def numbers(count, lowest, highest):
        # Mantissas next to a power of two give the worst reciprocals and the nearest ties.
        steps = random.integers(0, 64, count) * limits.eps
        mantissas = np.choose(
            random.integers(0, 3, count), [1 + steps, 2 - steps, 1 + random.random(count)]
        )
        exponents = np.sort(random.integers(lowest, highest, count))
        return np.ldexp(mantissas * random.choice([-1, 1], count), exponents).astype(dtype)

    whole = (limits.minexp - limits.nmant, limits.maxexp - 1)
    y = np.concatenate([numbers(500, -20, 20), numbers(500, *whole), dtype(edges)])[:, None]
    x = np.concatenate([numbers(2048, -20, 20), numbers(2048, *whole), y[:, 0]])

    def quotients(x, y):
        return x / y, x / 49, x / y[7, 0]

    with np.errstate(all="ignore"):
        expected = quotients(x, y)
    for found, wanted in zip(
        kiln.jit(quotients, device=device, relaxed=True)(x, y), expected, strict=True
    ):
        found, is_number = np.asarray(found), ~np.isnan(wanted)
        np.testing.assert_array_equal(found, wanted)
        np.testing.assert_array_equal(np.signbit(found[is_number]), np.signbit(wanted[is_number]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_summed_quotients_are_exact_where_they_can_be(device, dtype):
    limits = np.finfo(dtype)
    y = np.concatenate([np.arange(1, 200) / 7, [limits.smallest_subnormal, limits.max / 4]])
    x = np.outer(y, np.tile([0, 1, 2, -0.0], 16)).astype(dtype)
    x[0, 0], x[1, 0], y[2] = np.inf, -np.inf, 0
    totals = kiln.jit(lambda x, y: (x / y[:, None]).sum(1), device=device, relaxed=True)
    np.testing.assert_array_equal(
        totals(x, y.astype(dtype)), [np.inf, -np.inf, np.nan] + [48] * 198
    )


def odd_bools(*shape):
    return np.random.default_rng(0).choice(np.uint8([0, 0, 1, 2, 128, 255]), shape).view(bool)


def uses_of_a_mask(m):
    counts = m.sum(), (~m).sum(0), np.cumsum(m), m * 2.0, m.astype(np.int8), np.argmax(m, 1)
    return m, m.T, m[1:], m & m[::-1], m == m[0], m @ m.T, np.sort(m), np.nonzero(m)[0], *counts


def expect_plain_bytes(results, mask):
    for found, wanted in zip(results, uses_of_a_mask(mask.view(np.uint8) != 0), strict=True):
        assert np.asarray(found).tobytes() == wanted.tobytes()


@pytest.mark.parametrize("source", ["argument", "constant", "callback"])
def test_any_byte_but_zero_is_true(device, source):
    mask = odd_bools(5, 40)
    entries = {
        "argument": lambda m: m,
        "constant": lambda m: kiln.asarray(mask),
        "callback": lambda m: kiln.callback(lambda _: mask, m, m),
    }
    function = kiln.jit(lambda m: uses_of_a_mask(entries[source](m)), device=device)
    expect_plain_bytes(function(mask), mask)


def test_an_odd_bool_as_a_condition_and_in_a_file(device, tmp_path):
    inputs = {"m": odd_bools(3, 4), "c": np.array(2, np.uint8).view(bool)}
    texts = [
        "m",
        "cond(c, lambda: 1 + c, lambda: 0)",
        "scan(lambda n, r: (n + r, r), zeros(4), m)[0]",
    ]
    same, chosen, counted = Runner(device, tmp_path).evaluate(texts, inputs)
    plain = inputs["m"].view(np.uint8) != 0
    assert (same.tobytes(), chosen, list(counted)) == (plain.tobytes(), 2, list(plain.sum(0)))
    with_bytes = kiln.jit(lambda c: kiln.cond(c, lambda: 1 + c, lambda: 0), device=device)
    assert int(with_bytes(inputs["c"])) == 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [4, 20, 600])
def test_a_nan_anywhere_reaches_the_determinant(device, dtype, n):
    n = min(n, 40) if device == "opencl" else n  # It factorises all large matrices in one way.
    places = [(0, 0), (n - 1, 0), (0, n - 1)]
    a = np.random.default_rng(0).normal(size=(len(places) + 1, n, n)).astype(dtype) / n + np.eye(
        n, dtype=dtype
    )
    for matrix, place in zip(a, places, strict=False):
        matrix[place] = np.nan
    function = kiln.jit(lambda a: (np.linalg.slogdet(a)[1], np.linalg.det(a)), device=device)
    for result in function(a):
        assert np.isnan(np.asarray(result)).tolist() == [True] * len(places) + [False]


@pytest.mark.parametrize("slots, updates", [(8, 64), (100_000, 200_000), (4096, 300_000)])
def test_a_scatter_keeps_subnormals(device, slots, updates):
    index = np.random.default_rng(0).integers(0, slots, updates)
    add = kiln.jit(lambda x, i, v: x.at[i].add(v), device=device)
    # Each partial sum is exact, so the order does not matter.
    for start, step in [(0, 2.0**-145), (2.0**-135, 0), (2.0**-126, -(2.0**-140)), (2.0**-140, 1)]:
        x = np.full(slots, start, np.float32)
        expected = (start + step * np.bincount(index, minlength=slots)).astype(np.float32)
        np.testing.assert_array_equal(add(x, index, np.full(updates, step, np.float32)), expected)
