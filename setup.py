"""Builds the wheel. The native parts come from Bazel, through ./dev and its toolchain."""

import os
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import IO

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.absolute()
CROSS = os.environ.get("KILN_CROSS")  # `./dev arm wheel` sets it.
MACHINE = "aarch64" if CROSS else platform.machine()
BUILT = Path(CROSS or ROOT, "bazel-bin")
PREFIX = Path(CROSS, "prefix") if CROSS else ROOT / ".toolchain"
# They all go in the package's folder, where each finds the Clang plugin beside itself.
TARGETS = [
    "python:_native.abi3.so",
    "runtime/compile:libkiln_clang.so",
    *(f"tools:ir-{tool}" for tool in ("cache", "compile", "dump", "run")),
]
# What the plugin needs and a bare system may lack.
LIBRARIES = ["libz.so.1", "libzstd.so.1"]


def dev(*command: str | Path, stdout: IO[str] | None = None) -> None:
    # pip isolates a build through these, which would hide the toolchain's own packages from it.
    hidden = ("PYTHONPATH", "PYTHONNOUSERSITE", "PIP_BUILD_TRACKER")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    subprocess.run([ROOT / "dev", *command], env=environment, stdout=stdout, check=True)


class BuildWithBazel(build_ext):  # type: ignore[misc]
    def run(self) -> None:
        dev("build", *(f"//{target}" for target in TARGETS))
        package = Path(self.build_lib, "kiln").absolute()
        package.mkdir(parents=True, exist_ok=True)
        for target in TARGETS:
            file = package / target.partition(":")[2]
            dev("llvm-strip", BUILT / target.replace(":", "/"), "-o", file)
            file.chmod(0o755)
            dev("patchelf", "--set-rpath", "$ORIGIN", file)
        for name in LIBRARIES:
            # Under a name of Kiln's own, it cannot take the place of another package's copy.
            private = package / name.replace("lib", "libkiln_", 1)
            shutil.copy(PREFIX / "lib" / name, private)
            dev("patchelf", "--set-soname", private.name, private)
            dev("patchelf", "--replace-needed", name, private.name, package / "libkiln_clang.so")
        with (package / "THIRD_PARTY_NOTICES.txt").open("w") as notices:
            dev("python", "tools/dev/notices.py", stdout=notices)


with tempfile.TemporaryDirectory() as scratch:
    setup(
        version=re.findall(r'"([\d.]+)"', (ROOT / "base/version.h").read_text())[0],
        ext_modules=[Extension("kiln._native", [], py_limited_api=True)],
        cmdclass={"build_ext": BuildWithBazel},
        options={
            "build": {"build_base": scratch},
            "bdist_wheel": {"py_limited_api": "cp312", "plat_name": f"manylinux_2_34_{MACHINE}"},
        },
    )
