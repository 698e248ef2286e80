"""A graph as a picture, for notebooks."""

import shutil
import subprocess
import textwrap

from kiln import _native

_MOST_LINES = 2000


def _note(text: str) -> str:
    lines = textwrap.wrap(text, 90)
    spans = "".join(f'<text x="4" y="{16 + 18 * i}">{line}</text>' for i, line in enumerate(lines))
    size = f'width="700" height="{6 + 18 * len(lines)}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-size="14">{spans}</svg>'


def picture(graph: _native.Graph | None) -> str:
    if graph is None:
        return _note("A jitted function. Once it has been called, it shows its graph here.")
    program = shutil.which("dot")
    if program is None:
        return _note("Install Graphviz to see this function's graph. dump() gives it as text.")
    source = _native.dump(graph, _native.Options(), "dot", "trace")
    if source.count("\n") > _MOST_LINES:
        return _note("This function's graph is too large to draw. dump() gives it as text.")
    command = [program, "-Tsvg"]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
