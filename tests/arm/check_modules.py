"""Modules that are compiled here for Arm, run there under QEMU, beside NumPy and SciPy.

`./dev arm check` builds Arm's loader and runs this file. Pytest alone does not collect it.
"""

import os
import re

import kiln
import numpy as np
import pytest
from kiln_tools import run
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal, special

FLOATS = [np.float32, np.float64]
EDGES = [0.0, -0.0, 1e-40, 5e-324, 1.0, -1.0, 65519.9, 65520.0, np.inf, -np.inf, np.nan]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def on_arm(tmp_path):
    def call(function, *arguments, arch="aarch64", status=0):
        kiln.jit(function, arch=arch).save(tmp_path / "module.kmod", *arguments)
        for i, argument in enumerate(arguments):
            np.save(tmp_path / f"in{i}", argument)
        command = "qemu-execve-aarch64", os.environ["KILN_ARM_LOADER"], tmp_path
        done = run(*command, status=status, env=os.environ | {"KILN_THREADS": "3"})
        count = len(list(tmp_path.glob("out*.npy")))
        return done.stderr if status else [np.load(tmp_path / f"out{i}.npy") for i in range(count)]

    return call


def drawn(dtype, *shape):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def assert_identical(results, expected):
    for i, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        np.testing.assert_array_equal(result, wanted, f"result {i}", strict=True)
        assert (np.signbit(result) == np.signbit(wanted))[wanted == 0].all(), i


def assert_close(results, expected, dtype):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, 0, 32 * np.finfo(dtype).eps * abs(wanted).max())


def inner_loops(module):
    """The text of each loop of the module's Arm code that holds no other."""
    stored = module.read_bytes()
    start = re.search(rb"\x7fELF.{14}\xb7\x00", stored, re.DOTALL).start()
    module.with_suffix(".so").write_bytes(stored[start:])
    listing = run("llvm-objdump", "-d", "--no-show-raw-insn", module.with_suffix(".so")).stdout
    code = {int(at, 16): text for at, text in re.findall(r"(?m)^ +(\w+):\s+(.*)", listing)}
    jumps = {at: re.match(r"(?:b\.\w+|[ct]bn?z)\s.*0x(\w+) <", text) for at, text in code.items()}
    loops = [(int(to[1], 16), at) for at, to in jumps.items() if to and int(to[1], 16) <= at]
    return [
        "\n".join(code[at] for at in range(first, last + 1, 4))
        for first, last in loops
        if not any(first <= end < last for _, end in loops)
    ]


def test_one_module_serves_both_processors(on_arm, tmp_path):
    x = drawn(np.float32, 1001)
    assert_identical(on_arm(lambda x: x * x - 1, x, arch=["x86-64", "aarch64"]), [x * x - 1])
    np.testing.assert_array_equal(kiln.load(tmp_path / "module.kmod")(x), x * x - 1)


def test_each_processor_refuses_the_others_code(on_arm, tmp_path):
    message = on_arm(lambda x: x + 1, np.ones(3), arch="x86-64", status=1)
    assert "the code is for x86-64, but this processor is aarch64" in message
    on_arm(lambda x: x + 1, np.ones(3))
    with pytest.raises(kiln.DeviceError, match="the code is for aarch64"):
        kiln.load(tmp_path / "module.kmod")


@pytest.mark.parametrize("dtype, lanes", [(np.float32, "4s"), (np.float64, "2d")])
@pytest.mark.parametrize(
    "function, instruction",
    [
        (lambda x: x * 3 + x, "fmul"),
        (lambda x: x.sum(1), "fadd"),
        (lambda x: special.softmax(x, 1), "fmla"),
        (lambda x: np.square(x[:, None] - x[:16]).sum(2).max(1), "fsub"),
    ],
)
def test_inner_loops_are_of_neon_vectors(on_arm, tmp_path, dtype, lanes, function, instruction):
    x = drawn(dtype, 512, 256)
    assert_close(on_arm(function, x), [function(x.astype(np.float64))], dtype)
    loops = inner_loops(tmp_path / "module.kmod")
    assert any(re.search(rf"{instruction}\s+v\d+\.{lanes}", loop) for loop in loops), loops


@pytest.mark.parametrize("dtype", FLOATS)
def test_arithmetic_and_conversions_keep_every_bit(on_arm, dtype):
    def exact(x, y, small):
        rounded = np.floor(x), np.ceil(x), np.rint(x), np.trunc(x)
        whole = [small.astype(each) for each in (np.int8, np.int32, np.int64)]
        half = x.astype(np.float16)
        return (
            *(x * y + x, x / y, np.sqrt(x), np.fmod(x, y), x < y, *rounded, *whole),
            *(half, half.astype(dtype), whole[0] >> 1, whole[1] // 7, whole[0].astype(dtype)),
        )

    x = np.concatenate([np.array(EDGES, dtype), drawn(dtype, 1000) * 100])
    arguments = x, x[::-1].copy(), drawn(dtype, 203) * 30
    assert_identical(on_arm(exact, *arguments), exact(*arguments))


@pytest.mark.parametrize("dtype", FLOATS)
def test_library_functions_are_within_their_bounds(on_arm, dtype):
    names = "exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan arcsin arccos arctan sinh cosh"
    names += " tanh arcsinh arccosh arctanh"

    def each(x, y):
        pairs = np.arctan2(x, y), np.hypot(x, y), np.power(x, y)
        return *(getattr(np, name)(x) for name in names.split()), *pairs

    x = np.concatenate([np.array(EDGES, dtype), drawn(dtype, 200) * 2])
    y = np.roll(x, 5)
    expected = each(x.astype(np.longdouble), y.astype(np.longdouble))
    for i, (result, wanted) in enumerate(zip(on_arm(each, x, y), expected, strict=True)):
        limits = np.finfo(dtype)
        bounds = 4 * limits.eps, 4 * limits.smallest_subnormal
        np.testing.assert_allclose(result, wanted.astype(dtype), *bounds, err_msg=f"result {i}")


def test_the_cosine_of_zero_is_one(on_arm):
    zeros = [np.zeros(9, dtype) for dtype in FLOATS]
    assert_identical(on_arm(lambda x, y: (np.cos(x), np.cos(y)), *zeros), [x + 1 for x in zeros])


def test_an_index_from_a_float_that_is_out_of_range_is_refused(on_arm):
    """Arm's own conversion would make an index of zero from a NaN."""
    message = on_arm(lambda x, i: x[i.astype(int)], np.ones(5), np.full(64, np.nan), status=1)
    assert f"index {-(2**63)} " in message


@pytest.mark.parametrize("dtype", [np.int32, np.int64, *FLOATS])
def test_sorts(on_arm, dtype):
    x = (drawn(np.float64, 3, 3000) * 1000).astype(dtype)
    x[:, ::97] = np.nan if dtype in FLOATS else 0
    results = on_arm(lambda x: (np.sort(x), np.argsort(x, stable=True)), x)
    assert_identical(results, [np.sort(x, stable=True), np.argsort(x, stable=True)])


@pytest.mark.parametrize("dtype", FLOATS)
def test_transforms_and_convolutions(on_arm, dtype):
    x, w = drawn(dtype, 2, 6, 12, 40), drawn(dtype, 20, 6, 3, 3)
    results = on_arm(lambda x, w: (np.fft.rfft(x), kiln.nn.conv(x, w)), x, w)
    windows = sliding_window_view(x.astype(np.float64), (3, 3), (2, 3))
    expected = np.fft.rfft(x.astype(np.float64)), np.einsum("ncxyuv,ocuv->noxy", windows, w)
    assert_close(results, expected, dtype)


def test_a_loop_and_its_gradient(on_arm):
    def filtered(x):
        y = 0.0
        for i in range(len(x)):
            y = 0.5 * y + x[i]
        return y

    x = drawn(np.float64, 300)
    expected = signal.lfilter([1], [1, -0.5], x)[-1], 0.5 ** np.arange(300.0)[::-1]
    assert_close(on_arm(kiln.value_and_grad(filtered), x), expected, np.float64)
