"""A user's kernel in a PyMC model."""

import kiln
import kiln.pytensor
import numpy as np
import pymc as pm
import pytensor
import pytest
from pytensor.graph.op import Op

BODY = "if (i < 2) y[i] = -x[i] * x[i];"
CUDA = f"__global__ void fall(const double* x, double* y) {{ int i = threadIdx.x; {BODY} }}"
OPENCL = (
    f"kernel void fall(global double* x, global double* y) {{ int i = get_local_id(0); {BODY} }}"
)
CPU = f"void fall(const double* x, double* y) {{ for (int i = 0; i < 2; ++i) {BODY} }}"
kernel = kiln.kernel("fall", cuda=CUDA, opencl=OPENCL, cpu=CPU)


@kiln.custom_vjp
def negative_square(x):
    return kernel(x, outputs=x, block=2)


negative_square.defvjp(lambda x: (negative_square(x), x), lambda x, slope: (-2 * x * slope,))


class ThroughPyCuda(Op):
    __props__ = ()
    itypes = otypes = [pytensor.tensor.TensorType("float64", (2,))]

    def __init__(self):
        from pycuda.compiler import SourceModule

        self.launch = SourceModule(CUDA).get_function("fall")

    def perform(self, node, inputs, outputs):
        from pycuda.driver import In, Out

        outputs[0][0] = np.empty(2)
        self.launch(In(np.ascontiguousarray(inputs[0])), Out(outputs[0][0]), block=(2, 1, 1))

    def pullback(self, inputs, outputs, cotangents):
        return [-2 * inputs[0] * cotangents[0]]


def assert_samples_a_normal(op, mode, **options):
    """The density exp(-x^2) has variance 1/2."""
    with pytensor.config.change_flags(mode=mode), pm.Model():
        pm.Potential("fall", op(pm.Flat("x", shape=2)).sum())
        trace = pm.sample(400, tune=200, chains=2, cores=1, random_seed=1, quiet=True, **options)
    draws = trace.posterior["x"].values
    assert abs(draws.mean()) < 0.08 and abs(draws.var() - 0.5) < 0.08


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("opencl", marks=pytest.mark.large), "cuda"], indirect=True
)
def test_a_kernel_as_a_potential(device):
    op = kiln.pytensor.as_op(negative_square)
    assert_samples_a_normal(op, kiln.pytensor.mode(device, strict=True))


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_an_op_that_calls_pycuda(device):
    pytest.importorskip("pycuda.autoinit")
    with pytest.warns(kiln.pytensor.FallbackWarning, match="ThroughPyCuda"):
        assert_samples_a_normal(ThroughPyCuda(), kiln.pytensor.mode(device), nuts_sampler="pymc")
