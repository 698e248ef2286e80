"""Runs the formatters and linters, on the given files or on all that git does not ignore."""

import argparse
import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

Command = list[str]


def project_files(roots: list[str]) -> list[str]:
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *roots]
    names = subprocess.run(listing, check=True, capture_output=True, text=True).stdout
    return sorted(name for name in names.split("\0") if Path(name).is_file())


def compiler_flags() -> list[str]:
    """One set serves every file. It is Bazel that enforces who may include what."""
    toolchain = Path(os.environ["CONDA_PREFIX"])
    system = [
        toolchain / "include",
        *toolchain.glob("targets/*-linux/include"),
        Path(sysconfig.get_path("include")),
        Path(sysconfig.get_path("purelib")) / "nanobind/include",
        Path(sysconfig.get_path("purelib")) / "numpy/_core/include",
    ]
    return [
        *"-std=c++20 -Wall -Wextra -Wno-missing-field-initializers -I.".split(),
        *(f"-I{folder}" for folder in Path().glob("*/include") if folder.parts[0][0] != "."),
        *(f"-isystem{folder}" for folder in system),
    ]


def commands(files: list[str], fix: bool) -> list[Command]:
    def matching(*patterns: str) -> list[str]:
        return [name for name in files if any(fnmatch(name, pattern) for pattern in patterns)]

    cpp = matching("*.cc", "*.c", "*.h")
    bazel = matching("*BUILD.bazel", "*.BUILD", "*.bzl", "WORKSPACE")
    python = matching("*.py", "*.pyi")
    if fix:
        runs = [("clang-format -i", cpp), ("buildifier", bazel), ("ruff format", python)]
    else:
        runs = [
            ("clang-format --dry-run --Werror", cpp),
            ("buildifier -mode=check -lint=warn -warnings=" + BUILDIFIER_EXCEPTIONS, bazel),
            ("ruff format --check", python),
            ("ruff check", python),
            ("mypy", [name for name in python if not name.startswith("tests/")]),
        ]
    whole = [program.split() + names for program, names in runs if names]
    flags = compiler_flags()
    # That example includes a header that only the build makes.
    sources = [name for name in matching("*.cc") if name != "examples/sdk/embedded.cc"]
    tidy = [["clang-tidy", "--quiet", name, "--", *flags] for name in sources]
    return whole if fix else whole + tidy


# The build is offline, so it uses Bazel's built-in C++ and shell rules.
BUILDIFIER_EXCEPTIONS = ",".join(
    f"-native-{rule}" for rule in "cc-binary cc-import cc-info cc-library cc-test sh-test".split()
)


def passes(command: Command) -> bool:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        print(f"{command[0]} failed:\n{result.stdout}", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("paths", nargs="*", help="files or folders")
    parser.add_argument("--fix", action="store_true", help="only rewrite the layout")
    arguments = parser.parse_args()
    files = project_files(arguments.paths)
    if not files:
        parser.error("no such files")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, commands(files, arguments.fix)))
    print(f"lint: {results.count(False)} of {len(results)} checks failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
