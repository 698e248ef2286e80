"""ir-compile, ir-run and ir-dump, as a user meets them."""

import os
import re

import numpy as np
import pytest
from kiln_tools import BIN, EXAMPLES, Runner, device_lines, run, tool, type_of

INTERCEPTS = EXAMPLES / "intercepts.kiln"
DIMS = ["--dim", "groups=5", "--dim", "n=100"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pick.kiln").write_text(
        "graph pick(x: f32[n], i: i64[]) {\n  return y=x[i] * 2\n}\n"
    )
    np.save("x.npy", np.float32([1, 2, 3]))


def refusal(name, *arguments, status=1):
    result = tool(name, *arguments, status=status)
    assert result.stdout == ""
    return result.stderr


@pytest.mark.parametrize("name", ["ir-compile", "ir-run", "ir-dump"])
def test_usage(name):
    assert "--cache" in tool(name, "--help").stdout
    assert re.fullmatch(rf"{name} \d+\.\d+\.\d+\n", tool(name, "--version").stdout)
    assert "--help" in refusal(name, status=2)
    assert "--wrong" in refusal(name, "pick.kiln", "--wrong", status=2)
    for dim in ["n", "n=", "n=-1", "n=1.5"]:
        assert "--dim" in refusal(name, "pick.kiln", "--dim", dim, status=2)
    assert '"m"' in refusal(name, "pick.kiln", "--dim", "m=1")
    assert "absent.kiln" in refusal(name, "absent.kiln")


def test_compile_misses_then_hits():
    def compile(*flags):
        line = tool("ir-compile", INTERCEPTS, *DIMS, *flags).stdout
        return re.fullmatch(r"([0-9a-f]{32}) (hit|miss) [0-9.]+ ms\n", line).groups()

    key, first = compile()
    assert (first, compile()) == ("miss", (key, "hit"))
    assert compile("--cache", "off") == (key, "miss")
    for flag in ["--relaxed", "--no-optimize"]:
        assert compile(flag)[0] != key


def test_modules_run_from_a_file_or_by_name():
    targets = ["--arch", "sm_90", "--arch", "x86-64", "--arch", "aarch64"]
    lines = tool("ir-compile", "pick.kiln", *targets, "-o", "pick.kmod", "--name", "pick").stdout
    assert [line.split()[-1] for line in lines.splitlines()] == targets[1::2]
    for source in [["pick.kiln"], ["pick.kiln", "--dynamic"], ["pick.kmod"], ["--name", "pick"]]:
        inputs = ["--device", "cpu", "--input", "x=x.npy", "--input"]
        assert tool("ir-run", *source, *inputs, "i=-1").stdout == "y: f32[] = 6.0\n"
        assert re.search(
            r"pick.kiln:2:13: index 3 .*axis 0.*size 3\n +return y=x\[i\] \* 2\n",
            refusal("ir-run", *source, *inputs, "i=3"),
        )


def test_random_inputs_are_seeded_and_timed():
    first, second = (tool("ir-run", INTERCEPTS, *DIMS, "--random").stdout for _ in range(2))
    assert first == second and "d_a: f64[5] = [" in first
    assert "--dim groups=" in refusal("ir-run", INTERCEPTS, "--random")
    table = tool("ir-run", INTERCEPTS, *DIMS, "--random", "--time").stdout
    kernels = tool("ir-dump", INTERCEPTS, *DIMS, "--emit", "kernels").stdout.count(": for row <")
    assert table.startswith(first) and kernels > 1
    assert re.findall(r"_kernel(\d+) +1 ", table) == [str(i) for i in range(kernels)]
    assert re.search(rf"\ntotal +{table.count('launch')} +[0-9.]+ +\d+ ", table)


def test_states_give_their_next_values(runner):
    graph = "graph f(state s: i32[2]) { s.value = s * 3; return s }"
    outputs = runner.run(graph, {"s": np.int32([1, 2])})
    assert {name: list(value) for name, value in outputs.items()} == {
        "s": [1, 2],
        "s.value": [3, 6],
    }


def test_an_output_cannot_leave_its_folder(tmp_path):
    (tmp_path / "f.kiln").write_text("graph f() { return `../y`=1 }")
    assert "../y" in refusal("ir-run", "f.kiln", "--output-dir", "out")
    assert not (tmp_path / "y.npy").exists()


def test_bad_inputs_are_named():
    np.save("wide.npy", np.zeros(3))
    np.save("matrix.npy", np.zeros((2, 2), np.float32))
    for flags, cause in [
        (["x=x.npy"], "input 'i' is missing"),
        (["z=x.npy"], "the inputs are: x, i"),
        (["x=wide.npy"], ".astype(np.float32)"),
        (["x=matrix.npy"], "is f32[n], but was given the shape [2, 2]"),
        (["x=1.5"], "is f32[n], but was given the shape []"),
        (["x=absent.npy"], "absent.npy"),
        (["i=0.5"], "nor a number that i64 can hold"),
        (["x=x.npy", "--dim", "n=4"], "n is 4, from --dim"),
    ]:
        assert cause in refusal("ir-run", "pick.kiln", "--input", *flags)


def test_an_absent_device_is_an_error():
    assert device_lines()[0].startswith("cpu ")
    assert {line.split()[0].split(":")[0] for line in device_lines()} == {"cpu", "cuda", "opencl"}
    for device in ["cuda:99", "opencl:9:9", "gpu"]:
        error = refusal("ir-run", INTERCEPTS, *DIMS, "--random", "--device", device)
        assert device.split(":")[0] in error.lower()


def test_npy_files_of_every_dtype_order_and_version(tmp_path):
    arrays = {}
    for code in "b1 i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split():
        values = (np.arange(24).reshape(2, 3, 4) % 7 * 9).astype(code)
        arrays |= {f"c_{code}": values, f"f_{code}": np.asfortranarray(values.astype(">" + code))}
    arrays |= {"scalar": np.float64(0.5), "empty": np.zeros((0, 3), order="F")}
    for i, (name, array) in enumerate(arrays.items()):
        with open(f"{name}.npy", "wb") as file:
            np.lib.format.write_array(file, np.asarray(array), version=(1 + i % 3, 0))
    signature = ", ".join(f"{name}: {type_of(array)}" for name, array in arrays.items())
    flags = [f"--input={name}={name}.npy" for name in arrays]
    graph = f"graph f({signature}) {{ return {', '.join(arrays)} }}"
    outputs = Runner("cpu", tmp_path).run(graph, {}, *flags)
    for name, array in arrays.items():
        np.testing.assert_array_equal(
            outputs[name], array.astype(array.dtype.newbyteorder("=")), strict=True
        )


def test_wrong_and_damaged_npy_files(tmp_path):
    good = (tmp_path / "x.npy").read_bytes()
    np.savez("archive.npz", x=np.zeros(3))
    saved = {}
    for dtype in ["f16", "c32", "O", "U3", "f4,f4"]:
        np.save("other.npy", np.zeros(3, dtype))
        saved[(tmp_path / "other.npy").read_bytes()] = "convert the array"
    for contents, cause in {
        b"": "not a .npy file",
        b"1,2,3\n": "not a .npy file",
        (tmp_path / "archive.npz").read_bytes(): ".npz archive",
        good[:40]: "ends inside its header",
        good[:-1]: "takes 12 bytes, but 11 follow",
        good + b"\0": "takes 12 bytes, but 13 follow",
        good.replace(b"NUMPY\x01", b"NUMPY\x09"): "version 9",
        good.replace(b"shape", b"shade"): "header is damaged",
        good.replace(b"(3,), }" + b" " * 12, b"(9999999999999,), }"): "but 12 follow",
        good.replace(b"(3,), }" + b" " * 20, b"(4294967296, 4294967296), }"): "too large",
        **saved,
    }.items():
        (tmp_path / "bad.npy").write_bytes(contents)
        error = refusal("ir-run", "pick.kiln", "--input", "i=0", "--input", "x=bad.npy")
        assert "bad.npy: " in error and cause in error


def test_a_huge_file_is_judged_by_its_start(tmp_path):
    (tmp_path / "text.npy").write_text("1,2,3\n")
    for name, cause in [("text.npy", "not a .npy file"), ("x.npy", "takes 12 bytes")]:
        os.truncate(name, 1 << 40)
        assert cause in refusal("ir-run", "pick.kiln", "--input", "i=0", "--input", f"x={name}")
        os.remove(name)


def test_an_array_may_come_through_a_pipe():
    script = 'cat x.npy | "$0" pick.kiln --input i=2 --input x=/dev/stdin'
    assert run("sh", "-c", script, BIN / "tools/ir-run").stdout == "y: f32[] = 6.0\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_names_in_any_script_are_shown_as_they_are(tmp_path, encoding):
    text = "\ufeffgraph g(`价格𝒙`: f32[], `a\u202eb`: f32[]) { return `价格𝒙` + `a\u202eb` }"
    (tmp_path / "g.kiln").write_text(text, encoding)
    for form in ["ir", "tree", "dot"]:
        shown = tool("ir-dump", "g.kiln", "--emit", form).stdout
        assert "价格𝒙" in shown and "\u202e" not in shown


def test_broken_utf16_is_refused(tmp_path):
    (tmp_path / "g.kiln").write_text("#\n# \ud800 \n", "utf-16", "surrogatepass")
    assert "g.kiln:2: this is not valid UTF-16" in refusal("ir-dump", "g.kiln")


def test_a_mix_up_gets_advice():
    tool("ir-compile", "pick.kiln", "--dim", "n=3", "-o", "pick.kmod")
    for name in ["ir-compile", "ir-dump"]:
        assert "a compiled module, not a graph file" in refusal(name, "pick.kmod")
    assert "fixed in the module" in refusal("ir-run", "pick.kmod", "--dim", "n=3", "--random")
    assert "--arch sm_90" in refusal("ir-compile", "pick.kiln", "--device", "cuda:99")
    assert refusal("ir-run", "pick.kiln", "another", status=2).count("ir-run") == 1


def test_each_pass_dumps_a_graph_that_runs(tmp_path):
    dump = tool("ir-dump", INTERCEPTS, *DIMS, "--after", "all").stdout
    stages = dict(re.findall(r"# after (\w+)\n([^#]*)", dump))
    assert (
        len(stages) > 5 and list(stages.values())[-1] == tool("ir-dump", INTERCEPTS, *DIMS).stdout
    )
    assert stages["indexing"] == tool("ir-dump", INTERCEPTS, *DIMS, "--after", "indexing").stdout
    assert "index(" in stages["parse"] and "index(" not in stages["indexing"]
    results = [Runner("cpu", tmp_path).run(text, {}, "--random") for text in set(stages.values())]
    for result in results[1:]:
        for name, value in result.items():
            np.testing.assert_allclose(value, results[0][name], rtol=1e-12)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--emit tree", "output y\n"),
        ("--emit dot", "digraph"),
        ("--emit kernels", "kernel"),
        ("--emit source", "__global__"),
        ("--emit source --arch sm_80", "__global__"),
        ("--emit plan", "cuda:0"),
    ],
)
def test_dump_needs_no_device(flags, expected):
    assert expected in tool("ir-dump", EXAMPLES / "permute.kiln", *flags.split()).stdout


def test_the_output_may_not_be_the_graph_file(tmp_path):
    source = (tmp_path / "pick.kiln").read_text()
    assert "itself" in refusal("ir-compile", "pick.kiln", "-o", "./pick.kiln", status=2)
    assert (tmp_path / "pick.kiln").read_text() == source


def test_timing_counts_the_bytes_of_every_dynamic_dim():
    tool("ir-compile", INTERCEPTS, "-o", "dynamic.kmod")
    report = tool("ir-run", "dynamic.kmod", *DIMS, "--random", "--time").stdout
    total = int(report.splitlines()[-1].split()[-2])
    assert 100 * 12 + 5 * 16 <= total < 1500
