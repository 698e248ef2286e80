"""Which of NVIDIA's libraries Kiln takes for a driver and a GPU, and what it asks of them.

The driver and CUDA 12's libraries are stand-ins, which print what is asked of them and run no
kernel. NVRTC 13 is the toolchain's.
"""

import os
import re
import subprocess

import kiln
import ml_dtypes
import numpy as np
import pytest
from kiln_tools import ROOT, sdk_variables

# From the headers of those releases.
FIRST_DRIVERS = {
    "cuGraphAddNode": 12020,
    "cuGraphAddNode_v2": 12030,
    "cuGraphConditionalHandleCreate": 12030,
    "cuStreamBeginCaptureToGraph": 12030,
    "cuEventElapsedTime_v2": 12080,
}
DRIVER = {
    "cuDriverGetVersion": "(int* version) { *version = VERSION",
    "cuInit": '() { puts("cuInit")',
    "cuDeviceGetCount": "(int* count) { *count = 1",
    "cuDeviceGetAttribute": """(int* value, int which) {
        *value = which == 75 ? SM / 10 : which == 76 ? SM % 10 : which == 16 ? 80 : 0""",
    "cuStreamCreate": "(void** stream) { *stream = malloc(1)",
    "cuMemAlloc_v2": "(void** block, size_t bytes) { *block = aligned_alloc(256, bytes + 256)",
    "cuMemHostAlloc": "(void** block, size_t bytes) { *block = calloc(1, bytes)",
    "cuModuleLoadData": r"""(void** module, const char* code) {
        printf("loaded %s\n", *code == 127 ? "a real cubin" : *code == '\n' ? "PTX" : code)""",
    # A loop's condition holds for 20 trips.
    "cuMemcpyDtoHAsync_v2": """(char* to, void* from, size_t bytes) {
        static int trips; memset(to, bytes == 1 && trips++ < 20, bytes)""",
    "cuGraphConditionalHandleCreate": '() { puts("a conditional node"); return 801',
}
NVRTC = {
    "nvrtcVersion": "(int* major, int* minor) { *major = 12, *minor = MINOR",
    "nvrtcCompileProgram": r"""(void* program, int count, char** options) {
        for (int i = 0; i < count; ++i) printf("%s%c", options[i], i + 1 < count ? ' ' : '\n')""",
    "nvrtcGetCUBINSize": "(void* program, size_t* size) { *size = 15",
    "nvrtcGetCUBIN": '(void* program, char* code) { strcpy(code, "NVRTC 12 cubin")',
}
BLAS = ["Create_v2", "Destroy_v2", "SetStream_v2", "SetWorkspace_v2", "SetMathMode"]
BLAS += ["GemmStridedBatchedEx"] + [
    precision + name
    for precision in "SD"
    for name in "gemm_v2 gemmStridedBatched trsm_v2 trsv_v2 trsmBatched getrfBatched".split()
]


def imports_of(source):
    return re.findall(r"KILN_IMPORT\((\w+)", (ROOT / source).read_text())


class Machine:
    """Runs Python with a driver, and with packages laid out as PyPI's for CUDA 12 are."""

    def __init__(self, folder, python):
        self.folder, self.python = folder, python

    def build(self, path, names, bodies, **numbers):
        """A function without a body only succeeds."""
        bodies = dict.fromkeys(names, "() {") | bodies
        source = "".join(f"#include <{header}.h>\n" for header in ("stdio", "stdlib", "string"))
        source += "".join(f"int {name}{body}; return 0; }}\n" for name, body in bodies.items())
        path = self.folder / path
        path.parent.mkdir(parents=True, exist_ok=True)
        flags = ["-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, "-x", "c", "-"]
        flags += [f"-D{name}={number}" for name, number in numbers.items()]
        subprocess.run([sdk_variables(path)["CC"], *flags], input=source, text=True, check=True)

    def with_driver(self, version, capability):
        stems = [*imports_of("runtime/cuda/driver.h"), "cuEventElapsedTime"]
        names = [stem + suffix for stem in stems for suffix in ("", "_v2", "WithFlags")]
        names = [name for name in names if FIRST_DRIVERS.get(name, 0) <= version]
        bodies = {name: DRIVER[name] for name in DRIVER if FIRST_DRIVERS.get(name, 0) <= version}
        self.build("libcuda.so.1", names, bodies, VERSION=version, SM=capability)
        return self

    def with_nvrtc12(self, minor=9):
        names = imports_of("runtime/compile/nvrtc.cc")
        self.build("nvidia/cuda_nvrtc/lib/libnvrtc.so.12", names, NVRTC, MINOR=minor)
        return self

    def with_cublas12(self):
        names = ["cublas" + name for name in BLAS]
        bodies = {"cublasCreate_v2": '(void** handle) { *handle = malloc(1), puts("cuBLAS 12")'}
        self.build("nvidia/cublas/lib/libcublas.so.12", names, bodies)
        return self

    def with_cudnn(self, version):
        bodies = {"cudnnGetCudartVersion": f"() {{ return {version}"}
        self.build("nvidia/cudnn/lib/libcudnn.so.9", [], bodies)
        return self

    def run(self, *lines):
        """What the stand-ins and the lines print. An error of Kiln's ends only its own line."""
        script = f"import ctypes\nctypes.CDLL({str(self.folder / 'libcuda.so.1')!r})\n"
        for line in lines:
            script += f"try: {line}\nexcept (kiln.DeviceError, ValueError) as error: print(error)\n"
        return self.python(script)


@pytest.fixture
def machine(tmp_path, python, monkeypatch):
    """The script's folder is on its path, and hides any real packages of NVIDIA's."""
    (tmp_path / "nvidia").mkdir()
    (tmp_path / "nvidia/__init__.py").touch()
    for name in ("KILN_NVRTC", "CUDA_HOME"):
        monkeypatch.delenv(name, raising=False)
    return Machine(tmp_path, python)


def has_cuda12(name):
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":") + ["/usr/local/cuda/lib64"]
    listed = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True).stdout
    return name in listed or any(os.path.exists(f"{folder}/{name}") for folder in folders)


CALL = "kiln.jit(np.exp, device='cuda')(np.ones(3))"
SQUARE = "kiln.jit(lambda a: a @ a, device='cuda')(np.ones((999, 999)))"


@pytest.mark.parametrize(
    ("version", "capability", "reason"),
    [(11080, 80, "CUDA 11.8.*driver 525"), (12040, 61, "sm_61.*sm_70")],
)
def test_only_a_driver_and_gpu_that_can_work_are_offered(machine, version, capability, reason):
    printed = machine.with_driver(version, capability).run(
        "print([device.name for device in kiln.devices() if 'cuda' in device.name])", CALL
    )
    assert "[]" in printed and re.search(reason, printed), printed


@pytest.mark.parametrize(
    ("version", "capability", "code"),
    [(12000, 90, "NVRTC 12"), (13000, 70, "NVRTC 12"), (13000, 75, "a real")],
)
def test_the_newest_nvrtc_that_suits_driver_and_gpu_compiles(machine, version, capability, code):
    printed = machine.with_driver(version, capability).with_nvrtc12().run(CALL)
    assert f"loaded {code} cubin" in printed, printed


@pytest.mark.parametrize(
    ("minor", "options"),
    [
        (0, "--fmad=false --std=c++20 -w"),
        (8, "--fmad=false --std=c++20 --minimal -w --split-compile=4"),
    ],
)
def test_a_named_architecture_follows_the_driver_without_starting_it(machine, minor, options):
    save = "kiln.jit(np.exp, device='cuda', arch='sm_80').save_named('exp', 1.0)"
    printed = machine.with_driver(12040, 90).with_nvrtc12(minor).run(save)
    assert printed == f"--gpu-architecture=sm_80 {options}\n"


def test_the_cache_keeps_the_compilers_apart(machine):
    choose = "import os; os.environ['KILN_NVRTC'] = '{}'; " + CALL
    machine.with_driver(13000, 90).with_nvrtc12()
    printed = machine.run(*map(choose.format, (13, 12, 13, 12, 11)), "print(kiln.stats())")
    assert re.findall("loaded (.*) cubin", printed) == ["a real", "NVRTC 12"] * 2
    assert "'compiles': 2, 'cache_hits': 2" in printed and "only be 13 or 12" in printed, printed


@pytest.mark.skipif(has_cuda12("libnvrtc.so.12"), reason="CUDA 12 is installed")
def test_errors_name_the_extra_to_install(machine, tmp_path):
    module = tmp_path / "exp.kmod"
    kiln.jit(np.exp, device="cuda", arch="sm_90").save(module, np.ones(3))
    extra = r".*pip install 'tensorkiln\[cuda12\]'"
    printed = machine.with_driver(12040, 90).run(CALL, f"kiln.load({str(module)!r})")
    assert re.search("needs NVRTC 12" + extra, printed), printed
    assert re.search("driver for CUDA 13.0, but this one is for 12.4" + extra, printed), printed
    printed = machine.with_nvrtc12().run(
        SQUARE, "kiln.jit(np.fft.fft, device='cuda')(np.ones(64, complex))"
    )
    assert re.search("libcublas.so.12.*cuBLAS" + extra, printed), printed
    assert re.search("libcufft.so.11.*cuFFT" + extra, printed), printed


@pytest.mark.parametrize(("version", "capability"), [(12000, 90), (12030, 80), (13000, 70)])
def test_a_loop_of_products_needs_no_conditional_nodes(machine, version, capability):
    loop = "lambda a: kiln.while_loop(lambda x: x.sum() > 0, lambda x: x @ a, a)"
    machine.with_driver(version, capability).with_nvrtc12().with_cublas12()
    printed = machine.run(f"kiln.jit({loop}, device='cuda')(np.ones((999, 999))); print('done')")
    assert "cuBLAS 12" in printed and "done" in printed, printed
    assert ("a conditional node" in printed) == (version >= 12040)


@pytest.mark.parametrize(
    ("version", "capability", "built_for", "is_used"),
    [(12040, 80, 12090, True), (12040, 80, 13000, False), (12040, 70, 12090, False)],
)
def test_cudnn_is_used_only_where_it_runs(machine, version, capability, built_for, is_used):
    machine.with_driver(version, capability).with_nvrtc12().with_cudnn(built_for)
    arguments = "np.ones((8, 64, 32, 32), 'f'), np.ones((64, 64, 3, 3), 'f')"
    printed = machine.run(
        f"print(kiln.jit(kiln.nn.conv, device='cuda').save_named('f', {arguments}))"
    )
    assert ("cuDNN" in printed) == is_used and "[" in printed, printed


@pytest.mark.parametrize(("arch", "dtype"), [("sm_70", "f32"), ("sm_80", "bf16")])
def test_bfloat16_is_multiplied_in_float32_without_tensor_cores_for_it(arch, dtype):
    a = np.ones((512, 512), ml_dtypes.bfloat16)
    graph = kiln.jit(np.matmul, device="cuda", arch=arch).dump(a, a)
    assert re.findall(r": (\w+)\[.*= matmul", graph) == [dtype]
