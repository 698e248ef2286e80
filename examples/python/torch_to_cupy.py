"""A PyTorch tensor goes through Kiln to CuPy, each on a stream of its own, and is never copied."""

import cupy
import kiln
import torch

double = kiln.jit(lambda x: 2 * x)

with torch.cuda.stream(torch.cuda.Stream()):
    tensor = torch.zeros(1 << 26, device="cuda")
    double(tensor)  # Compiles now, so that the work below is still under way when Kiln starts.
    for _ in range(200):
        tensor += 1
    shared = kiln.asarray(tensor)  # Kiln's stream waits for the one that is current in PyTorch.
    result = double(shared)

with cupy.cuda.Stream(non_blocking=True):
    array = cupy.from_dlpack(result)  # And CuPy's waits for Kiln's.
    assert bool((array == 400).all())

assert shared.__cuda_array_interface__["data"][0] == tensor.data_ptr()
assert result.__cuda_array_interface__["data"][0] == array.data.ptr
assert kiln.stats()["transfers"] == 0
print("PyTorch, Kiln and CuPy agreed on", array[0], "with no copy.")
