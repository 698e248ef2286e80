"""Apps built outside the checkout against the installed SDK, and one built by the Bazel rule."""

import os
import re
import shutil

import pytest
from kiln_tools import EXAMPLES, program, run, sdk_variables

ANSWER = "5 (0.6, 0.8)\n"


@pytest.fixture(scope="module")
def apps(sdk, tmp_path_factory):
    folder = shutil.copytree(EXAMPLES / "sdk", tmp_path_factory.mktemp("apps") / "source")
    variables = os.environ | sdk_variables(sdk) | {"KILN_CACHE": "off"}
    for command in [
        f"cmake -B . -DCMAKE_PREFIX_PATH={sdk}",
        "cmake --build .",
        "$CC -std=c99 -pedantic -Werror from_c.c $(pkg-config --cflags --libs kiln-load) -o from_c",
    ]:
        run("sh", "-c", command, cwd=folder, env=variables)
    return folder


@pytest.mark.parametrize("app", ["from_c", "from_cpp"])
def test_an_app_runs_a_module_and_maps_no_compiler(sdk, apps, app, device, tmp_path):
    module = tmp_path / "norm.kmod"
    run(sdk / "bin/ir-compile", apps / "norm.kiln", "--device", device, "-o", module)
    ran = run(apps / app, module, env=os.environ | {"LD_DEBUG": "files"})
    assert ran.stdout == ANSWER
    assert "libkiln_load" in ran.stderr
    # An OpenCL driver may bring a compiler of its own.
    assert not re.search(
        "libkiln_clang|nvrtc" + ("" if device == "opencl" else "|LLVM"), ran.stderr
    )


@pytest.mark.parametrize("app", ["from_c", "from_cpp"])
def test_an_app_needs_no_environment_and_gets_errors(apps, app):
    assert run(apps / app, cwd=apps, env={}).stdout == ANSWER
    assert "not a Kiln module" in run(apps / app, apps / "norm.kiln", status=1).stderr


def test_an_app_compiles_with_no_compiler_on_its_path(apps):
    assert run(apps / "with_jit", env={"KILN_CACHE": "off"}).stdout == ANSWER


def test_the_libraries_are_small_self_contained_and_export_only_the_public_names(sdk):
    assert (sdk / "lib/libkiln_load.so").stat().st_size < 3_000_000
    for name in ["libkiln_load.so", "libkiln.so"]:
        assert not re.search(
            r"libstdc\+\+|RUNPATH", run("llvm-readelf", "-d", sdk / "lib" / name).stdout
        )
        listing = run("llvm-nm", "-DCj", "--defined-only", sdk / "lib" / name).stdout
        assert "kiln_call\n" in listing
        for symbol in listing.splitlines():
            assert re.match(r"kiln_|kiln::([A-Z]|operator|(random|nn|fft)::|\w+[(\[])", symbol)
            assert not re.match(r"kiln::(Symbols|SharedLibrary|fail_with|read_file)", symbol)


def test_every_function_that_a_header_declares_is_exported(sdk):
    listing = run("llvm-nm", "-DCj", "--defined-only", sdk / "lib/libkiln.so").stdout
    headers = "".join(path.read_text() for path in (sdk / "include/kiln").iterdir())
    declared = re.findall(
        r"^(?!using|inline|constexpr)\w[^(\n]* ([a-z][^ (]*)\(", headers, re.MULTILINE
    )
    assert {"kiln_load", "compile", "operator+", "normal"} < set(declared)
    assert not set(declared) - set(re.findall(r"([^:(\[\n]+)(?:[(\[].*|$)", listing, re.MULTILINE))


def test_bazel_compiles_a_graph_into_an_app():
    assert program("examples/sdk/embedded").stdout == ANSWER
