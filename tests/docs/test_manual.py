"""The code blocks of the README and of every page under docs/ work as written.

docs/development.md says how each kind of block is run, and how to mark one that cannot be.
"""

import os
import re
import runpy
import shlex
import sys
from dataclasses import dataclass

import pytest
from kiln_tools import BIN, EXAMPLES, ROOT, run, sdk_variables

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)```(.*)\n((?s:.*?))^ *```$", re.MULTILINE)


@dataclass
class Block:
    page: str
    line: int
    language: str
    marks: dict
    code: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def blocks_of(page):
    text = page.read_text()
    for match in FENCE.finditer(text):
        language, *marks = shlex.split(match[2]) or [""]
        line = text.count("\n", 0, match.start()) + 1
        code = re.sub(rf"(?m)^{match[1]}", "", match[3])
        yield Block(page.name, line, language, dict(mark.split("=", 1) for mark in marks), code)


BLOCKS = [block for page in PAGES for block in blocks_of(page) if block.language != "text"]


class Reader:
    """Follows one page from its top, in a folder that stands for the root of a checkout."""

    def __init__(self, folder, sdk):
        self.folder = folder
        self.python_source = ""
        (folder / "examples").symlink_to(EXAMPLES)
        (folder / "bazel-bin").symlink_to(BIN)
        (ROOT / "dist").mkdir(exist_ok=True)
        (folder / "dist").symlink_to(ROOT / "dist")
        (folder / "dev").write_text(f'#!/bin/sh\nexec {shlex.quote(str(ROOT / "dev"))} "$@"\n')
        (folder / "dev").chmod(0o755)
        self.variables = os.environ | sdk_variables(sdk)
        self.variables["PATH"] = f"{BIN / 'tools'}:{os.environ['PATH']}"
        self.variables["PYTHONPATH"] = str(ROOT / "python")

    def shell(self, script):
        return run("bash", "-euo", "pipefail", "-c", script, cwd=self.folder, env=self.variables)

    def sh(self, block):
        self.shell(block.code)

    def kiln(self, block):
        (self.folder / "block.kiln").write_text(block.code)
        shapes = re.findall(r"\[(.*?)\]", re.search(r"graph \w+\((.*)\) \{", block.code)[1])
        dims = "".join(f" --dim {dim}=6" for dim in set(re.findall(r"[a-z]\w*", " ".join(shapes))))
        assert " = " in self.shell(f"ir-run block.kiln --random{dims}").stdout

    def c(self, block):
        named = re.match(r"/\* (\w+\.c) \*/", block.code)
        self.build_and_run(block, named[1] if named else "block.c", "$CC -std=c99")

    def cpp(self, block):
        self.build_and_run(block, "block.cc", "$CXX -std=c++20")

    def build_and_run(self, block, file, compiler):
        (self.folder / file).write_text(f'#line {block.line + 1} "{block.page}"\n{block.code}')
        package = "kiln" if "kiln/jit.h" in block.code else "kiln-load"
        self.shell(f"{compiler} {file} $(pkg-config --cflags --libs {package}) -o block; ./block")

    def python(self, block):
        """Each keeps its line numbers, and sees what those above it defined."""
        self.python_source += "\n" * (block.line - self.python_source.count("\n")) + block.code

    def run_python(self):
        (self.folder / "page.py").write_text(self.python_source)
        self.shell(f"{shlex.quote(sys.executable)} page.py")


RUN = [block for block in BLOCKS if not block.marks]


@pytest.mark.parametrize("page", sorted({block.page for block in RUN}))
def test_a_page_can_be_followed(page, tmp_path, sdk):
    reader = Reader(tmp_path, sdk)
    blocks = [block for block in RUN if block.page == page]
    last_of_python = [block for block in blocks if block.language == "python"][-1:]
    for block in blocks:
        assert block.language in ("sh", "kiln", "c", "cpp", "python"), f"{block} cannot be run"
        getattr(reader, block.language)(block)
        if block in last_of_python:
            reader.run_python()


@pytest.mark.parametrize("block", [block for block in BLOCKS if block.marks], ids=str)
def test_a_marked_block(block):
    ((mark, value),) = block.marks.items()
    if mark == "skip":
        pytest.skip(f"{block} {value}")
    assert mark == "from"
    assert " ".join(block.code.split()) in " ".join((ROOT / value).read_text().split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_chart_shows_the_figures_of_the_manual():
    chart = runpy.run_path(ROOT / "bench/draw_summary.py")["chart"]
    drawn = chart((ROOT / "docs/performance.md").read_text())
    assert drawn == (ROOT / "docs/speed.svg").read_text(), "run bench/draw_summary.py"
