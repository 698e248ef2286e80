"""Seeded random indexing and scans, with empty and out-of-range cases, against the Python mode."""

import kiln.pytensor
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from kiln_tools import seeds
from pytensor.compile.mode import Mode
from pytensor.scan.utils import until

# PyTensor's rewrites change what some slices of a scan that stops early give, in every mode.
ORACLE = Mode("py", "fast_run").excluding("fusion")


class Case:
    def __init__(self, seed):
        self.rng, self.inputs, self.values = np.random.default_rng(seed), [], []

    def passed(self, value):
        value = np.asarray(value)
        self.inputs.append(pt.tensor(dtype=value.dtype.name, shape=[None] * value.ndim))
        self.values.append(value)
        return self.inputs[-1]

    def either_way(self, value):
        return self.passed(value) if self.rng.random() < 0.5 else value

    def bound(self):
        return None if self.rng.random() < 0.4 else self.either_way(int(self.rng.integers(-6, 7)))

    def index(self, length):
        rng, kind = self.rng, self.rng.integers(6)
        if kind < 3:
            return slice(self.bound(), self.bound(), [None, 2, -1, -3][rng.integers(4)])
        if kind == 3:
            return self.either_way(rng.random(length) < 0.5)
        return self.either_way(rng.integers(-length, max(length, 1), size=[(), 2][kind - 4]))

    def indexing(self):
        shape = self.rng.choice([0, 1, 3, 4, 5, 5], self.rng.integers(1, 4))
        x = self.passed(self.rng.normal(size=shape))
        part = x[tuple(map(self.index, shape[: self.rng.integers(1, 4)]))]
        return [part, part.set(7.0), part.inc(part * 2)]

    def scan(self):
        rng = self.rng
        steps, reach, limit = int(rng.integers(1, 7)), int(rng.integers(2, 4)), rng.uniform(0, 3)
        xs, start = self.passed(rng.random((7, 2))), self.passed(rng.random((reach, 2)))

        def step(x, old, recent):
            results = [0.5 * old + recent * x + 0.3, (x * old).sum()]
            return (results, until(results[0][0] > limit)) if limit < 1.5 else results

        initial = [{"initial": start, "taps": [-reach, -1]}, None]
        steps = self.either_way(steps)
        traces = pytensor.scan(step, [xs], initial, n_steps=steps, return_updates=False)
        parts = [trace[-1] if rng.random() < 0.3 else trace[self.bound() :] for trace in traces]
        return parts + pt.grad(parts[0].sum(), [xs, start]) if rng.random() < 0.3 else parts


@pytest.mark.parametrize("seed", seeds(15))
def test_agrees_or_fails_alike(seed):
    case = Case(seed)
    try:
        outputs = case.scan() if seed % 4 == 0 else case.indexing()
    except (IndexError, ValueError):
        pytest.skip("PyTensor refuses to build this graph")

    def run(mode):
        return pytensor.function(case.inputs, outputs, mode)(*case.values)

    try:
        expected = run(ORACLE)
    except IndexError:
        with pytest.raises((IndexError, ValueError)):
            run("KILN")
        return
    for have, want in zip(run(kiln.pytensor.mode("cpu", strict=True)), expected, strict=True):
        np.testing.assert_allclose(have, want, rtol=1e-12, strict=True)
