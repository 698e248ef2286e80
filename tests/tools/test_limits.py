"""Input past each limit that the manual states is refused, in little time and memory."""

import resource

import numpy as np
import pytest
from kiln_tools import tool

MEMORY = 1 << 30
# Of processor time, which other processes do not use up. The kernel counts it in whole seconds.
SECONDS = 1


def refusal(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))

    return tool(*arguments, status=1, preexec_fn=cap).stderr


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


TWICE = "twice = lambda g: lambda a: g(g(a))\n"
BODIES = {
    "tokens in a list": (lambda: "return [" + "1," * 10_000_000 + "]", "2000000 tokens"),
    "tokens in a sum": (lambda: "return x" + "+x" * 10_000_000, "2000000 tokens"),
    "tokens in statements": (lambda: "x=x\n" * 5_000_000, "2000000 tokens"),
    "brackets": (lambda: "return " + "(" * 1_000_000, "nested more than 100"),
    "lists": (lambda: "x = [x]\n" * 65 + "return x", "nested 64 deep"),
    "items": (lambda: "x = [x, x]\n" * 23 + "return x", "items in all"),
    "recursion": (lambda: "def g(a) { return g(a) }\nreturn g(x)", "too deeply"),
    "calls": (
        lambda: TWICE + "return twice(twice)(twice)(twice)(twice)(lambda a: a)(x)",
        "too often",
    ),
    "calls after a long comment": (
        lambda: "#" * 30_000_000 + "\n" + BODIES["calls"][0](),
        "too often",
    ),
    "loops": (lambda: "return " + "cond(x[0] > 0, lambda: " * 33 + "x" + ", lambda: x)" * 33, "32"),
    "axes": (lambda: "return x[" + "None, " * 32 + "]", "at most 32 axes"),
    "elements": (lambda: "return zeros((2 ** 24, 2 ** 24 + 1))", "2^48"),
    "ops from split": (lambda: "return split(zeros(9000000), 9000000)[0]", "ops"),
    "ops from diff": (lambda: "return diff(zeros(2 ** 40), 2000000000)", "ops"),
    "ops from gradients": (
        lambda: "y = sum(tanh(x))\n" + "y = sum(sin(grad(y, x)))\n" * 40 + "return y",
        "ops",
    ),
}


@pytest.mark.parametrize("limit", BODIES)
def test_graph_files(limit, tmp_path):
    body, cause = BODIES[limit]
    (tmp_path / "f.kiln").write_text(f"graph f(x: f64[3]) {{\n{body()}\n}}\n")
    assert cause in refusal("ir-compile", "f.kiln").splitlines()[0]


@pytest.mark.parametrize(("name", "size"), [("f.kiln", (32 << 20) + 1), ("f.kmod", 900_000_001)])
def test_file_sizes(name, size):
    for excess in (0, 1 << 40):
        with open(name, "wb") as file:
            file.truncate(size + excess)
        assert "larger than the limit" in refusal("ir-run", name)


def test_arguments(tmp_path):
    (tmp_path / "f.kiln").write_text("graph f(x: u8[n]) { return sum(x) }")
    tool("ir-compile", "f.kiln", "-o", "f.kmod")
    for source in ["f.kiln", "f.kmod"]:
        assert "elements" in refusal("ir-run", source, "--random", "--dim", f"n={2**48 + 1}")
    assert "1024 bytes" in refusal("ir-run", "--name", "x" * 1025)
    for shape, cause in [
        ((2**48 + 1,), "too large"),
        ((2**48,), "0 follow"),
        ((1,) * 65, "damaged"),
    ]:
        with open("x.npy", "wb") as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
        assert cause in refusal("ir-run", "f.kmod", "--input", "x=x.npy")
