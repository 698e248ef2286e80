"""Terms of a PyMC model that fail at some points, for the tests of each sampler."""

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.raise_op import Assert


def bounded(x):
    return Assert("x is too large")(0.1 * x, x < 0.5)


def in_a_scan(x):
    return pytensor.scan(bounded, x + np.array([0.0, -1.0]), return_updates=False).sum()


def invertible(x):
    return 1e-3 * pt.linalg.inv(pt.eye(2) * (x < 0.5)).sum()


def before_an_index(x):
    return pt.arange(1.0, 4)[pt.switch(bounded(x) < 0.05, 0, 9)] * x / 10


class Raising(pytensor.graph.Op):
    itypes, otypes = [pt.lscalar], [pt.dscalar]

    def perform(self, node, inputs, outputs):
        if inputs[0]:
            raise KeyError("too far")
        outputs[0][0] = np.array(0.0)

    def pullback(self, inputs, outputs, cotangents):
        return [pt.zeros(())]


def with_a_users_op(x):
    return bounded(x) + Raising()(pt.cast(x > 99, "int64"))
