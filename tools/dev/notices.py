"""Prints the licences of others' code in the wheel and the SDK, from the toolchain's packages."""

import json
import shutil
import sys
from pathlib import Path

TOOLCHAIN = Path(sys.prefix)
# What is linked in, compiled in or shipped alongside, by its conda package.
SHIPPED = {
    "llvmdev": "LLVM",
    "clangdev": "Clang",
    "lld": "LLD",
    "libzlib": "zlib",
    "zstd": "Zstandard",
    "fmt": "{fmt}",
    "cli11": "CLI11",
    "xxhash": "xxHash",
    "libhwy": "Highway",
    "dlpack": "DLPack",
    "nanobind": "nanobind, with robin-map",
    "numpy": "NumPy's headers",
    "gcc_impl": "GCC's runtime libraries",
}


def licences(record: Path) -> list[Path]:
    """Conda leaves most of them in its download cache, so a copy is kept with the toolchain."""
    package = json.loads(record.read_text())
    kept = TOOLCHAIN / "share/kiln-licenses" / record.stem
    downloaded = Path(package.get("extracted_package_dir", ""), "info/licenses")
    if not kept.exists() and downloaded.is_dir():
        shutil.copytree(downloaded, kept, dirs_exist_ok=True)
    installed = [
        TOOLCHAIN / name for name in package["files"] if name.startswith("share/licenses/")
    ]
    return sorted(path for path in kept.rglob("*") if path.is_file()) or installed


def main() -> None:
    print("Kiln's binaries hold, or come with, the following work by others.")
    records = {
        path.stem.rsplit("-", 2)[0].partition("_linux-")[0]: path  # Less the processor's name.
        for path in TOOLCHAIN.glob("conda-meta/*.json")
    }
    for name, title in SHIPPED.items():
        files = licences(records[name])
        if not files:
            sys.exit(f"The licence of {title} is gone from conda's cache. Delete .toolchain/.")
        print(f"\n{'=' * 80}\n{title} {records[name].stem.rsplit('-', 2)[1]}\n{'=' * 80}")
        for file in files:
            print(f"\n{file.read_text(encoding='utf-8').strip()}")


if __name__ == "__main__":
    main()
