"""What the sdist and the SDK must hold."""

import shutil
import sys
import tarfile

import pytest
from kiln_tools import ROOT, run


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a checkout")
def test_the_sdist_holds_every_source(tmp_path):
    listing = run("git", "ls-files", "-z", cwd=ROOT).stdout.split("\0")
    sources = {name for name in listing if (ROOT / name).is_file() and not name.endswith(".so")}
    copy = tmp_path / "checkout"
    for name in sources:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    run(sys.executable, "-c", "from setuptools.build_meta import *; build_sdist('..')", cwd=copy)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as archive:
        modes = {member.name.partition("/")[2]: member.mode for member in archive}
    assert sources - modes.keys() == {".ci/run", ".gitignore"}
    assert modes["dev"] & 0o100


def test_the_sdk_has_the_licences_of_what_it_holds(sdk):
    text = (sdk / "share/doc/kiln/THIRD_PARTY_NOTICES.txt").read_text()
    for words in ["LLVM Exceptions", "Yann Collet", "Victor Zverovich", "Mark Adler", "CLI11"]:
        assert words in text
