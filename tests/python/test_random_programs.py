"""Random imperative programs, against plain Python and finite differences."""

import runpy

import kiln
import numpy as np
import pytest

from python import random_programs

QUICK, ALL = 12, 150


def seeds(quick, every):
    return [pytest.param(i, marks=[pytest.mark.large] * (i >= quick)) for i in range(every)]


def program(folder, seed, is_smooth=False):
    path = folder / "program.py"
    path.write_text(random_programs.source(seed, is_smooth))
    return runpy.run_path(path)["program"]


def check_values(function, seed, device):
    theirs, ours = random_programs.inputs(seed), random_programs.inputs(seed)
    expected, actual = function(*theirs), kiln.jit(function, device=device)(*ours)
    for got, wanted in zip((*actual, *ours), (*expected, *theirs), strict=True):
        np.testing.assert_array_equal(np.asarray(got), wanted)


@pytest.mark.parametrize("seed", seeds(QUICK, ALL))
def test_values(device, seed, tmp_path):
    check_values(program(tmp_path, seed), seed, device)


@pytest.mark.parametrize("seed", range(ALL, ALL + 3))
def test_values_on_every_device(every_device, seed, tmp_path):
    check_values(program(tmp_path, seed), seed, every_device)


@pytest.mark.parametrize("seed", seeds(4, 40))
def test_gradients(device, seed, tmp_path):
    function = program(tmp_path, seed, is_smooth=True)
    *arrays, k, n = random_programs.inputs(seed)

    def loss(a, b, m, k, n):
        a, b, m = a.copy(), b.copy(), m.copy()
        return sum(np.sin(part).sum() for part in (*function(a, b, m, k, n), a, b, m))

    rng = np.random.default_rng(seed)
    directions = [rng.normal(size=x.shape) for x in arrays]

    def difference(step):
        ahead, behind = (
            loss(*(x + sign * step * d for x, d in zip(arrays, directions, strict=True)), k, n)
            for sign in (1, -1)
        )
        return (ahead - behind) / (2 * step)

    expected = difference(1e-7)
    if difference(1e-6) != pytest.approx(expected, 1e-5, 1e-5):
        pytest.skip("the program is too chaotic for finite differences")
    gradients = kiln.jit(kiln.grad(loss, (0, 1, 2)), device=device)(*arrays, k, n)
    slope = sum(np.vdot(np.asarray(g), d) for g, d in zip(gradients, directions, strict=True))
    assert slope == pytest.approx(expected, 1e-4, 1e-4)
