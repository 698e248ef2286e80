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
    )
    return kiln.jit(
        lambda *inputs: work.function(xp, *inputs), device=device, relaxed=True, **settings
    )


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
    )
    inputs = jax.block_until_ready(jax.device_put(work.inputs, jax.devices(device)[0]))
    function = jax.jit(partial(work.function, xp))

    def peak_bytes() -> int | None:
        if device == "cpu":
            return None
        use = function.lower(*inputs).compile().memory_analysis()
        # XLA leaves out an argument that the program does not read, but it is on the device too.
        held = sum(x.nbytes for x in jax.tree.leaves(inputs))
        return int(held + use.output_size_in_bytes + use.temp_size_in_bytes)

    return Prepared(partial(function, *inputs), jax.block_until_ready, np.asarray, peak_bytes)


def prepare_inductor(work: Workload, device: str, mode: str = "default") -> Prepared:
    if "KILN_BENCH_SCRATCH" not in os.environ:
        scratch = os.environ["KILN_BENCH_SCRATCH"] = tempfile.mkdtemp()
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=scratch, TRITON_CACHE_DIR=scratch)
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    import torch

    xp = SimpleNamespace(
        **{
            name: getattr(torch, name)
            for name in ("exp", "log", "sqrt", "tanh", "erf", "relu", "logsumexp")
        },
        max=torch.amax,
        arange=lambda n: torch.arange(n, device=device),
        softplus=torch.nn.functional.softplus,
        grad=torch.func.grad,
        grad_and_value=torch.func.grad_and_value,
    )
    inputs = [torch.from_numpy(x).to(device) for x in work.inputs]
    for tensor in inputs:
        torch._dynamo.mark_static_address(tensor)
    torch._dynamo.reset()
    function = torch.compile(
        lambda *a: work.function(xp, *a), mode=mode, fullgraph=True, dynamic=False
    )

    def wait(_: Any) -> None:
        if device == "cuda":
            torch.cuda.synchronize()

    def peak_bytes() -> int | None:
        if device == "cpu" or mode != "default":  # A CUDA graph's pool is not counted.
            return None
        others = torch.cuda.memory_allocated() - sum(x.nbytes for x in inputs)
        torch.cuda.reset_peak_memory_stats()
        wait(function(*inputs))
        return int(torch.cuda.max_memory_allocated() - others)

    wait(None)
    return Prepared(partial(function, *inputs), wait, lambda x: x.cpu().numpy(), peak_bytes)


LIBRARIES: dict[str, Callable[[Workload, str], Prepared]] = {
    "kiln": prepare_kiln,
    "jax": prepare_jax,
    "inductor": prepare_inductor,
    "inductor-graphs": partial(prepare_inductor, mode="reduce-overhead"),
}
