"""The graphs and commands in the manual work as written."""

import re
import shlex

import pytest
from kiln_tools import EXAMPLES, ROOT, tool


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert found
    return found


@pytest.mark.parametrize("graph", blocks("docs/graph-language.md", "kiln"), ids=lambda _: "")
def test_graphs(graph, tmp_path):
    (tmp_path / "graph.kiln").write_text(graph)
    dims = [f"--dim={name}=6" for name in ("n", "groups") if f"[{name}" in graph]
    assert " = " in tool("ir-run", tmp_path / "graph.kiln", "--random", *dims).stdout


def test_commands(tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    for line in "".join(blocks("docs/tools.md", "sh")).splitlines():
        tool(*shlex.split(line), cwd=tmp_path)
    assert (tmp_path / "results/d_a.npy").exists()
