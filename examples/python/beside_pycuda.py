"""A PyCUDA kernel, in PyCUDA's own context, takes turns with the training steps of network.py."""

import numpy as np
import pycuda.autoinit  # noqa: F401
import pycuda.driver as cuda
from network import make_trainer
from pycuda.compiler import SourceModule

multiply = SourceModule("""
__global__ void multiply(double *product, double *a, double *b) {
  product[threadIdx.x] = a[threadIdx.x] * b[threadIdx.x];
}
""").get_function("multiply")

train = make_trainer("cuda")
random = np.random.default_rng(1)
losses = []
for _ in range(300):
    a, b, product = random.normal(size=(3, 400))
    multiply(cuda.Out(product), cuda.In(a), cuda.In(b), block=(400, 1, 1))
    assert np.array_equal(product, a * b)
    losses.append(train())

print(f"300 exact products, while the loss fell from {losses[0]:.3g} to {losses[-1]:.3g}.")
assert losses[-1] < losses[0] / 100
