"""Kernels as nodes of a graph: one that multiplies 400 doubles, and -x² with its gradient, -2x.

python custom_ops.py [DEVICE]
"""

import sys
from typing import Any

import kiln
import numpy as np

multiply = kiln.kernel(
    "multiply",
    cuda="""
    __global__ void multiply(double *product, double *a, double *b) {
      product[threadIdx.x] = a[threadIdx.x] * b[threadIdx.x];
    }""",
    opencl="""
    __kernel void multiply(__global double *product, __global double *a, __global double *b) {
      product[get_local_id(0)] = a[get_local_id(0)] * b[get_local_id(0)];
    }""",
    cpu="""
    void multiply(double *product, double *a, double *b) {
      for (int i = 0; i < 400; ++i) product[i] = a[i] * b[i];
    }""",
)

minus_square_kernel = kiln.kernel(
    "minus_square",
    cuda="""
    __global__ void minus_square(const double *x, int n, double *y) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n) y[i] = -x[i] * x[i];
    }""",
    opencl="""
    __kernel void minus_square(__global const double *x, int n, __global double *y) {
      int i = get_global_id(0);
      if (i < n) y[i] = -x[i] * x[i];
    }""",
    cpu="""
    void minus_square(const double *x, int n, double *y) {
      for (int i = 0; i < n; ++i) y[i] = -x[i] * x[i];
    }""",
)


@kiln.custom_vjp
def minus_square(x: Any) -> Any:
    return minus_square_kernel(x, x.size, outputs=x, grid=(x.size + 127) // 128, block=128)


minus_square.defvjp(lambda x: (minus_square(x), x), lambda x, g: (-2 * x * g,))


@kiln.jit(device=sys.argv[1] if len(sys.argv) > 1 else "cpu")
def both(a: Any, b: Any) -> Any:
    product = multiply(..., a, b, outputs=a, block=400)  # `...` is where the outputs go.
    return product, kiln.value_and_grad(lambda x: minus_square(x).sum())(product)


a, b = np.random.default_rng(0).normal(size=(2, 400))
product, (total, gradient) = both(a, b)
np.testing.assert_array_equal(np.asarray(product), a * b)
np.testing.assert_allclose(float(total), -np.sum((a * b) ** 2), rtol=1e-13)
np.testing.assert_array_equal(np.asarray(gradient), -2 * a * b)
print(both.dump(a, b, emit="plan"))
