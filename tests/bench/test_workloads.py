"""What the speed of the benchmark workloads rests on, checked without a GPU or a clock."""

import ctypes
import re
import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))
import tensor_suite
from libraries import kiln_function

LAUNCHES = {
    "exp_vector": 1,
    "gather": 1,
    "gather_gradient": 1,
    "adam_update": 1,
    "softmax": 1,
    "layernorm_gradient": 2,
    "transpose_add": 1,
    "hierarchical_large": 7,
    "hierarchical_small": 1,
    "logistic_regression": 4,
    "mixture": 3,
    "mlp_adam_step": 3,
}


@pytest.fixture(scope="module", params=tensor_suite.SUITE)
def workload(request):
    """At full size. Only the shapes matter, so the data are pages that nothing touches."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tensor_suite, "normal", lambda _, *shape: np.zeros(shape, np.float32))
        patch.setattr(tensor_suite, "normal64", lambda _, *shape: np.zeros(shape))
        patch.setattr(tensor_suite, "indices", lambda _, __, *shape: np.zeros(shape, np.int32))
        work = tensor_suite.SUITE[request.param](1)
    function = kiln_function(work, "cuda", arch="sm_90")
    plan, source = (function.dump(*work.inputs, emit=emit) for emit in ("plan", "source"))
    return request.param, work.floor_bytes, plan, source


def assembler_report(source):
    nvrtc = ctypes.CDLL(f"{sys.prefix}/lib/libnvrtc.so.13")
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"module.cu", 0, None, None)
    options = [b"-arch=sm_90", b"--no-cache", b"--minimal", b"--fmad=false", b"--ptxas-options=-v"]
    options.append(b"--split-compile=4")
    status = nvrtc.nvrtcCompileProgram(program, 6, (ctypes.c_char_p * 6)(*options))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert status == 0, log.value
    return log.value.decode()


def test_launches_and_bytes(workload):
    name, floor, plan, _ = workload
    moved = [int(count) for count in re.findall(r"launch .* moving (\d+) bytes", plan)]
    assert 0 < len(moved) <= LAUNCHES[name], plan
    assert "copy" not in plan
    if floor:
        assert floor <= sum(moved) <= 1.08 * floor, plan


def test_no_kernel_spills(workload):
    spills = re.findall(r"(\d+) bytes spill stores", assembler_report(workload[3]))
    assert set(spills) == {"0"}
