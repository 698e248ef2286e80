"""Kiln beside other CUDA libraries. What depends on the state of a process has one of its own."""

import itertools

import kiln
import numpy as np
import pytest

pytestmark = [
    pytest.mark.parametrize("device", ["cuda"], indirect=True),
    pytest.mark.usefixtures("device"),
]

STARTS = {
    "kiln": "add_one = kiln.jit(lambda x: x + 1, device='cuda'); add_one(np.ones(4))",
    "pycuda": "import pycuda.{context} as started; from pycuda import gpuarray",
    "torch": "import torch; torch.ones(1, device='cuda')",
}
# PyTorch works in whichever context is current, so its calls get the primary one.
TAKING_TURNS = """
import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

driver = ctypes.CDLL("libcuda.so.1")

def current():
    context = ctypes.c_void_p()
    driver.cuCtxGetCurrent(ctypes.byref(context))
    return context.value

@contextmanager
def inside(context):
    driver.cuCtxPushCurrent_v2(ctypes.c_void_p(context))
    yield
    driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))

def by_kiln(x):
    before = current()
    result = np.asarray(add_one(x))
    assert current() == before
    return result

def take_turns():
    x = by_kiln(np.zeros(4))
    for _ in range(3):
        started.context.push()
        x = by_kiln(gpuarray.to_gpu(x) + 1)
        started.context.pop()
        with inside(kiln.device("cuda").context):
            x = by_kiln(torch.as_tensor(x, device="cuda") + 1)
    assert x.tolist() == [13] * 4

take_turns()
ThreadPoolExecutor().submit(take_turns).result()
"""


@pytest.mark.parametrize(
    ("context", "order"),
    [*(("autoinit", o) for o in itertools.permutations(STARTS)), ("autoprimaryctx", tuple(STARTS))],
    ids=str,
)
def test_any_order_and_any_thread(python, library, context, order):
    library("pycuda"), library("torch")
    python("\n".join(STARTS[name].format(context=context) for name in order) + TAKING_TURNS)


@pytest.mark.parametrize("context", ["autoinit", "autoprimaryctx"])
def test_arrays_cross_to_pycuda_and_a_callback_calls_it(python, library, context):
    library("pycuda")
    python(f"""
        import pycuda.{context}
        from pycuda import gpuarray

        def to_pycuda(x):
            address = x.__cuda_array_interface__["data"][0]
            return gpuarray.GPUArray(x.shape, x.dtype, gpudata=address, base=x)

        x = gpuarray.zeros(1 << 24, np.float32)
        for _ in range(100):
            x += 1
        shared = kiln.asarray(x)
        assert shared.__cuda_array_interface__["data"][0] == x.ptr
        assert (to_pycuda(shared * 2).get() == 200).all()

        @kiln.jit
        def triple(x):
            return kiln.callback(lambda y: to_pycuda(y) * 3, x, x + 1, on_device=True)

        result = triple(x)
        assert kiln.stats()["transfers"] == 0
        assert (np.asarray(result) == 303).all()
    """)


def test_forks(python):
    python("""
        import multiprocessing

        def on(device):
            try:
                return float(kiln.jit(lambda x: x + 1, device=device)(1.0))
            except kiln.DeviceError as error:
                return str(error)

        def in_child(device):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.apply(on, [device])

        assert on("cpu") == 2
        kiln.jit(np.exp, device="cuda", arch="sm_90").save_named("exp", 1.0)
        assert in_child("cuda") == 2
        held = kiln.asarray([1.0], device="cuda")
        assert "spawn" in in_child("cuda") and in_child("cpu") == 2
        assert on("cuda") == 2 and np.asarray(held) == 1
    """)


@pytest.mark.parametrize("convert", ["from_dlpack", "asarray"])
def test_exported_memory_outlasts_the_consumers_kernels(library, convert):
    cupy = library("cupy")
    fill = kiln.jit(lambda v: np.broadcast_to(v, 1 << 18), device="cuda")
    slow_copy = cupy.ElementwiseKernel(
        "raw float64 x",
        "float64 y",
        "for (long t = clock64(); clock64() - t < 20000000;) {} y = ((volatile double*)&x[i])[0]",
    )
    for value in (1.0, 2.0, 3.0):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            seen = slow_copy(getattr(cupy, convert)(fill(value)), size=1 << 10)
        fill(-1.0).block_until_ready()
        stream.synchronize()
        assert bool((seen == value).all())


class OnlyInterface:
    def __init__(self, array):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__


@pytest.mark.parametrize("wrap", [lambda x: x, OnlyInterface], ids=["dlpack", "interface"])
def test_imports_wait_for_the_producer_and_take_any_strides(library, wrap, counted):
    cupy = library("cupy")
    negative = kiln.jit(np.negative)
    views = [
        lambda x: x,
        lambda x: x.T,
        lambda x: x[::-2, 1:],
        lambda x: x.ravel()[1:],
        lambda x: x[:0],
    ]
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.arange(1 << 24, dtype=np.float32).reshape(4096, -1)
        for view in views * 2:
            for _ in range(51):
                x *= -1
            assert bool((cupy.from_dlpack(negative(wrap(view(x)))) == -view(x)).all())
    assert counted("transfers") == 0


def test_torch_both_ways(library):
    torch = library("torch")
    tensor = torch.arange(6.0, device="cuda")
    assert torch.from_dlpack(kiln.asarray(tensor)).data_ptr() == tensor.data_ptr()
    state = kiln.State(tensor)
    kiln.jit(lambda: setattr(state, "value", state.value + 1))()
    assert (torch.as_tensor(state.value, device="cuda") - tensor).tolist() == [1] * 6
    with pytest.raises(IndexError):
        torch.from_dlpack(kiln.jit(lambda x, i: x[i])(tensor, 6))


def test_a_kernel_with_shared_memory_and_a_launch_that_is_too_large():
    reverse = kiln.kernel(
        "reverse",
        cuda="""__global__ void reverse(const float *x, float *y) {
          extern __shared__ float held[];
          held[threadIdx.x] = x[threadIdx.x];
          __syncthreads();
          y[threadIdx.x] = held[blockDim.x - 1 - threadIdx.x];
        }""",
    )
    x = kiln.asarray(np.arange(64, dtype=np.float32), device="cuda")
    with pytest.raises(kiln.DeviceError, match=r"reverse.*4096"):
        reverse(x, outputs=x, block=4096)
    assert np.asarray(reverse(x, outputs=x, block=64, shared=256)).tolist() == list(
        range(63, -1, -1)
    )
