"""Seeded programs on arrays large enough for the rules that depend on size, against NumPy."""

import kiln
import numpy as np
import pytest
from kiln_tools import seeds


def whole_numbers(random, shape):
    """Their sums are exact in any order."""
    return random.integers(-9, 10, shape).astype(random.choice(["float32", "float64", "int32"]))


def random_shift(random, rank):
    """The leading axis may be dynamic, so only a slice moves along it."""
    axis, by = int(random.integers(1, rank)), int(random.choice([-19, -2, -1, 1, 3]))
    widths = [(0, 0), *random.integers(0, 4, (rank - 1, 2)).tolist()]
    before = (slice(None),) * axis
    return random.choice(
        [
            lambda x: np.roll(x, by, axis) - x,
            lambda x: np.pad(x, widths, constant_values=by),
            lambda x: np.concatenate([x[*before, :2], x, x[*before, ::-2]], axis),
            lambda x: np.diff(x, axis=axis),
            lambda x: np.repeat(x, abs(by) % 5, axis),
            lambda x: np.flip(x, axis)[1:],
            lambda x: np.swapaxes(x, 1, axis) + 1,
            lambda x: x - x.max(axis, keepdims=True),
        ]
    )


@pytest.mark.parametrize("seed", seeds(12))
def test_chains_of_shifts(device, like_numpy, seed):
    random = np.random.default_rng(seed)
    x = whole_numbers(random, random.choice([7, 18, 33, 64, 131], random.integers(2, 4)))
    steps = [random_shift(random, x.ndim) for _ in range(4)]

    def chain(x):
        for step in steps:
            x = step(x)
        return x * 2, x.sum(-1, dtype=x.dtype)

    like_numpy(chain, x, device=device, dynamic_argnums=[0][: seed % 2])


@pytest.mark.parametrize("seed", seeds(12))
def test_reductions_over_any_axes(device, like_numpy, seed):
    random = np.random.default_rng(seed)
    shape = [*random.choice([1, 2, 3, 5, 32], 3), random.choice([67, 196, 515, 2048, 17001])]
    x = whole_numbers(random, random.permutation(shape))
    choices = [tuple(np.flatnonzero(random.random(4) < 0.5).tolist()) for _ in range(3)]

    def reductions(x):
        return [((x - x.min(a, keepdims=True)).max(a), x.sum(a, x.dtype)) for a in choices]

    like_numpy(reductions, x, device=device, dynamic_argnums=[0][: seed % 2])


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "uint64", "float32"])
def test_sorts_of_any_length(device, dtype):
    random = np.random.default_rng(0)
    order = kiln.jit(lambda x: np.argsort(x, 0), device=device, dynamic_argnums=0)
    for n in (2, 2048, 2049, 8193):
        x = random.integers(-150, 150, (n, 3)).astype(dtype)
        if x.dtype.kind == "f":
            x[::3] = random.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0, 1e-42], x[::3].shape)
        np.testing.assert_array_equal(order(x), np.argsort(x, 0, stable=True))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: np.append(0, x[:-1]),
        lambda x: np.tile(x[:2500], 2),
        lambda x: np.repeat(x[:2500], 2),
    ],
)
def test_a_view_still_checks_the_index_that_it_drops(device, view):
    table, index = np.arange(5.0), np.append(np.zeros(4999, int), 9)
    with pytest.raises(IndexError, match="index 9 is out of bounds"):
        np.asarray(kiln.jit(lambda t, i: view(t[i]) * 2, device=device)(table, index))


def test_a_sum_over_pairs_stores_no_pairs():
    total = kiln.jit(lambda a: np.exp(a[:, None] - a).sum((0, 2)))
    assert "temporary, 64000000" not in total.dump(np.zeros((4000, 35), "float32"), emit="plan")


def test_an_empty_axis_can_be_indexed_by_a_selection_that_is_empty(like_numpy, device):
    def read(x, flags):
        return x[:, np.flatnonzero(flags)]

    def write(x, flags):
        x[:, np.flatnonzero(flags)] = 1
        return x

    x = np.ones((2, 0))
    like_numpy(lambda x, counts: np.repeat(x, counts, 1), x, np.ones(0, int), device=device)
    for function in (read, write):
        like_numpy(function, x, np.zeros(3), device=device)
    with pytest.raises(IndexError, match="out of range"):
        np.asarray(kiln.jit(read, device=device)(x, np.ones(3)))
