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


def test_a_kernel_can_have_all_of_a_blocks_shared_memory():
    total = kiln.kernel(
        "total",
        cuda="""__global__ void total(const int *x, int n, int *y) {
          extern __shared__ int held[];
          for (int i = 0; i < n; ++i) held[i] = x[i];
          *y = 0;
          for (int i = 0; i < n; ++i) *y += ((volatile int *)held)[i];
        }""",
    )
    x = kiln.asarray(np.arange(15_000, dtype=np.int32), device="cuda")
    assert int(total(x, x.size, outputs=x[0], shared=x.nbytes)) == sum(range(15_000))
    with pytest.raises(kiln.DeviceError, match="9000000 bytes of shared memory"):
        total(x, x.size, outputs=x[0], shared=9_000_000)


def test_torch_imported_later_shares_kilns_cublas(python, library):
    library("torch")
    python("""
        a = np.ones((600, 600))
        assert np.asarray(kiln.jit(lambda a: a @ a, device="cuda")(a))[0, 0] == 600
        import torch

        assert (torch.as_tensor(a, device="cuda") @ torch.as_tensor(a, device="cuda"))[0, 0] == 600
        paths = {line.split()[-1] for line in open("/proc/self/maps") if "libcublas.so" in line}
        assert len(paths) == 1, paths
    """)


def test_torch_takes_a_copy_or_a_host_copy(library):
    torch = library("torch")
    array = kiln.asarray([1.0, 2.0], device="cuda")
    for options in ({"copy": True}, {"device": "cpu"}):
        tensor = torch.from_dlpack(array, **options)
        tensor += 1
        assert (tensor.tolist(), tensor.is_cuda) == ([2, 3], "copy" in options)
    assert np.asarray(array).tolist() == [1, 2]


def test_donation_spares_memory_that_is_read_only_or_exported(library):
    cupy = library("cupy")
    step = kiln.jit(lambda x: x + 1, donate_argnums=0)
    original = cupy.zeros(64)
    frozen = OnlyInterface(original)
    frozen.__cuda_array_interface__["data"] = (original.data.ptr, True)
    assert kiln.asarray(frozen).__cuda_array_interface__["data"][1]

    class ByDlpack:
        array = kiln.asarray(frozen)
        __dlpack__, __dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    for source in (frozen, ByDlpack()):
        assert (np.asarray(step(source)) == 1).all() and not original.any()
    first = step(original)
    exported = cupy.from_dlpack(first)
    assert (np.asarray(step(first)) == 2).all() and (exported == 1).all()


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_a_capture_is_refused_and_left_whole(python, library, name):
    library(name)
    python(f"""
        import {name} as library
        from concurrent.futures import ThreadPoolExecutor
        from contextlib import contextmanager

        @contextmanager
        def capture(replays):
            if library.__name__ == "torch":
                graph = library.cuda.CUDAGraph()
                with library.cuda.graph(graph):
                    yield
                replays.append(graph.replay)
            else:
                with library.cuda.Stream(non_blocking=True) as stream:
                    stream.begin_capture(library.cuda.runtime.streamCaptureModeGlobal)
                    yield
                    replays.append(stream.end_capture().launch)

        def in_use():
            return kiln.device("cuda").memory()["in_use"]

        add_one = kiln.jit(lambda x: x + 1, device="cuda")
        count = library.from_dlpack(add_one(np.zeros(4)))
        count += 1
        converted, replays = kiln.asarray(count), []
        before = in_use()
        dropped = [library.from_dlpack(add_one(np.zeros(100_000)))]
        with capture(replays):
            count += 1
            for argument in (count, converted, np.zeros(4)):
                try:
                    add_one(argument)
                    raise AssertionError("the call was left out of the graph")
                except kiln.DeviceError as error:
                    assert "captured" in str(error)
            dropped.clear()
            other = ThreadPoolExecutor().submit(lambda: np.asarray(add_one(np.zeros(100_000))))
            assert other.result().all()
        replays[0]()
        assert count.tolist() == [3] * 4
        assert np.asarray(add_one(converted)).tolist() == [4] * 4
        assert in_use() < before + 800_000
    """)


def test_the_pool_counts_and_limits_large_blocks_and_gives_up_after_a_failure(python):
    python("""
        GIB, pool = 1 << 30, kiln.device("cuda")
        total = int(kiln._native.list_devices()[1][2].split()[-2]) << 20

        def fill(*sizes):
            def arrays(v):
                return [np.broadcast_to(v + i, n) for i, n in enumerate(sizes)]

            for array in kiln.jit(arrays, device="cuda")(np.int8(1)):
                array.block_until_ready()

        fill(GIB)
        assert pool.memory()["cached"] > 0.9 * GIB
        pool.pool_limit = GIB // 4
        assert pool.memory()["cached"] <= GIB // 4
        pool.pool_limit = None
        try:
            fill(GIB, total + GIB)
            raise AssertionError("the GPU gave more than it has")
        except MemoryError:
            assert pool.memory()["cached"] == 0
    """)
