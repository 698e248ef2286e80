"""Kiln and its peers behind one interface. Each starts with an empty compile cache."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from workload import Workload


@dataclass(frozen=True)
class Prepared:
    """A workload whose inputs are on the device, and which has not yet been compiled."""

    call: Callable[[], Any]
    wait: Callable[[Any], Any]
    read: Callable[[Any], np.ndarray]
    peak_bytes: Callable[[], int | None]  # Of one call, inputs included.


def _namespace(library: ModuleType, **more: Any) -> SimpleNamespace:
    return SimpleNamespace(**(vars(library) | more))


def _each_array(function: Callable[[Any], Any], inputs: Any) -> Any:
    if isinstance(inputs, (list, tuple)):
        return tuple(_each_array(function, x) for x in inputs)
    return function(inputs)


def _gradient_first(value_and_grad: Any) -> Any:
    return lambda function: lambda x: value_and_grad(function)(x)[::-1]


def _batch_norm(x: Any, gain: Any, bias: Any) -> Any:
    centred = x - x.mean((0, 2, 3), keepdims=True)
    scale = gain * ((centred * centred).mean((0, 2, 3)) + 1e-5) ** -0.5
    return centred * scale[:, None, None] + bias[:, None, None]


def _attention(q: Any, k: Any, v: Any) -> Any:
    scores = q @ k.mT / q.shape[-1] ** 0.5
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True) @ v


def _store(array: Any, index: Any, values: Any) -> Any:
    array[index] = values
    return array


def _in_place(work: Workload, xp: Any) -> Callable[..., Any]:
    """The function, for a library whose arrays can be written."""
    if work.updates_last:
        return lambda *inputs: work.function(xp, *inputs)[:-1]
    return lambda *inputs: work.function(xp, *inputs)


def kiln_function(work: Workload, device: str, **settings: Any) -> Any:
    import kiln
    import scipy.special

    xp = _namespace(
        np,
        **{name: getattr(kiln, name) for name in ("asarray", "grad", "scan", "vmap", "while_loop")},
        running_max=np.maximum.accumulate,
        solve_triangular=kiln.special.solve_triangular,
        erf=scipy.special.erf,
        relu=lambda x: np.maximum(x, 0),
        softplus=kiln.special.softplus,
        logsumexp=kiln.special.logsumexp,
        grad_and_value=_gradient_first(kiln.value_and_grad),
        conv=kiln.nn.conv,
        max_pool=kiln.nn.max_pool,
        batch_norm=_batch_norm,
        attention=_attention,
        store=_store,
        fft=np.fft,
        sparse=lambda matrix: matrix,
    )
    return kiln.jit(_in_place(work, xp), device=device, relaxed=True, **settings)


def prepare_kiln(work: Workload, device: str, **settings: Any) -> Prepared:
    os.environ["KILN_CACHE"] = "off"
    import kiln

    on_host = device == "cpu"
    inputs = _each_array(lambda x: x if on_host else kiln.asarray(x, device=device), work.inputs)
    call = partial(kiln_function(work, device, **settings), *inputs)

    def wait(result: Any) -> None:
        if not on_host:
            (result[-1] if isinstance(result, tuple) else result).block_until_ready()

    def peak_bytes() -> int | None:
        if on_host:
            return None
        kiln.device(device).trim()
        wait(call())
        return kiln.device(device).memory()["peak"]

    _each_array(wait, inputs)
    return Prepared(call, wait, np.asarray, peak_bytes)


def _jax_layers() -> dict[str, Any]:
    import jax
    from jax.experimental.sparse import BCSR

    def conv(x: Any, weight: Any, stride: int, padding: int) -> Any:
        return jax.lax.conv_general_dilated(x, weight, (stride,) * 2, [(padding,) * 2] * 2)

    def max_pool(x: Any, size: int, stride: int, padding: int) -> Any:
        window = (1, 1, size, size), (1, 1, stride, stride), [(0, 0)] * 2 + [(padding,) * 2] * 2
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, *window)

    def attention(*qkv: Any) -> Any:
        return jax.nn.dot_product_attention(*(x.swapaxes(1, 2) for x in qkv)).swapaxes(1, 2)

    def sparse(matrix: Any) -> Any:
        """Behind a barrier, or XLA spends minutes on folding its constants."""
        return jax.lax.optimization_barrier(BCSR.from_scipy_sparse(matrix))

    layers = {"conv": conv, "max_pool": max_pool, "attention": attention, "batch_norm": _batch_norm}
    return layers | {"sparse": sparse}


def prepare_jax(work: Workload, device: str) -> Prepared:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")
    xp = _namespace(
        jnp,
        **{name: getattr(jax.lax, name) for name in ("erf", "scan", "while_loop")},
        **{name: getattr(jax.nn, name) for name in ("relu", "softplus", "logsumexp")},
        running_max=jax.lax.cummax,
        solve_triangular=jax.scipy.linalg.solve_triangular,
        vmap=jax.vmap,
        grad=jax.grad,
        grad_and_value=_gradient_first(jax.value_and_grad),
        store=lambda array, index, values: array.at[index].set(values),
        **_jax_layers(),
    )
    inputs = jax.block_until_ready(jax.device_put(work.inputs, jax.devices(device)[0]))
    donated = [len(inputs) - 1] * work.updates_last
    function = jax.jit(partial(work.function, xp), donate_argnums=donated)

    def call() -> Any:
        results = function(*inputs)
        if not work.updates_last:
            return results
        inputs[-1] = results[-1]
        return results[:-1]

    def peak_bytes() -> int | None:
        if device == "cpu":
            return None
        use = function.lower(*inputs).compile().memory_analysis()
        # XLA leaves out an argument that the program does not read, but it is on the device too.
        held = sum(x.nbytes for x in jax.tree.leaves(inputs))
        return int(held + use.output_size_in_bytes + use.temp_size_in_bytes)

    return Prepared(call, jax.block_until_ready, np.asarray, peak_bytes)


def _torch_namespace(device: str) -> SimpleNamespace:
    import torch

    functional = torch.nn.functional
    torch.backends.cudnn.allow_tf32 = False  # The others keep all the digits of a float32.
    torch.backends.cudnn.benchmark = True
    names = "exp log sqrt tanh erf relu logsumexp where fft".split()
    return SimpleNamespace(
        **{name: getattr(torch, name) for name in names},
        max=torch.amax,
        arange=lambda n: torch.arange(n, device=device),
        softplus=functional.softplus,
        grad=torch.func.grad,
        grad_and_value=torch.func.grad_and_value,
        conv=functional.conv2d,
        max_pool=functional.max_pool2d,
        batch_norm=lambda x, gain, bias: functional.batch_norm(x, None, None, gain, bias, True),
        attention=functional.scaled_dot_product_attention,
        store=_store,
    )


def prepare_inductor(work: Workload, device: str, mode: str = "default") -> Prepared:
    if "KILN_BENCH_SCRATCH" not in os.environ:
        scratch = os.environ["KILN_BENCH_SCRATCH"] = tempfile.mkdtemp()
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=scratch, TRITON_CACHE_DIR=scratch)
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    import torch

    def place(x: np.ndarray) -> Any:
        is_bfloat = x.dtype.name == "bfloat16"
        tensor = torch.from_numpy(x.astype(np.float32)).bfloat16() if is_bfloat else torch.tensor(x)
        torch._dynamo.mark_static_address(tensor := tensor.to(device))
        sizes.append(x.nbytes)
        return tensor

    def read(x: Any) -> Any:
        return (x.float() if x.dtype == torch.bfloat16 else x).cpu().numpy()

    sizes: list[int] = []
    inputs = _each_array(place, work.inputs)
    torch._dynamo.reset()
    function = torch.compile(
        _in_place(work, _torch_namespace(device)), mode=mode, fullgraph=True, dynamic=False
    )

    def wait(_: Any) -> None:
        if device == "cuda":
            torch.cuda.synchronize()

    def peak_bytes() -> int | None:
        if device == "cpu" or mode != "default":  # A CUDA graph's pool is not counted.
            return None
        others = torch.cuda.memory_allocated() - sum(sizes)
        torch.cuda.reset_peak_memory_stats()
        wait(function(*inputs))
        return int(torch.cuda.max_memory_allocated() - others)

    wait(None)
    return Prepared(partial(function, *inputs), wait, read, peak_bytes)


def prepare_numpy(work: Workload, device: str) -> Prepared:
    """For a workload that needs only NumPy's own functions, on the CPU."""
    return Prepared(partial(work.function, np, *work.inputs), id, np.asarray, lambda: None)


LIBRARIES: dict[str, Callable[[Workload, str], Prepared]] = {
    "kiln": prepare_kiln,
    "jax": prepare_jax,
    "inductor": prepare_inductor,
    "inductor-graphs": partial(prepare_inductor, mode="reduce-overhead"),
    "numpy": prepare_numpy,
}
