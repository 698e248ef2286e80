"""Rewrites the list at the end of docs/library.md from the tables of functions."""

import importlib
import inspect
import textwrap
from collections import defaultdict
from pathlib import Path

import numpy as np
from kiln._imperative import creation
from kiln._library.table import rows_of
from kiln._tracing import functions, ufuncs

PAGE = Path(__file__).parents[2] / "docs/library.md"
HEADING = "## Every function\n"


def traceable_names() -> set[str]:
    names = {*rows_of("numpy"), *rows_of("scipy"), "numpy.vectorize", "numpy.r_", "numpy.c_"}
    for module in ("numpy", "numpy.linalg", "scipy.special"):
        for name, item in vars(importlib.import_module(module)).items():
            if isinstance(item, np.ufunc):
                is_ours = ufuncs.is_traceable(item)
            else:
                is_ours = type(item) is type(np.sum) and functions.is_traceable(item)
                is_ours |= inspect.isroutine(item) and item in creation.ON_TRACERS
            if is_ours and not name.startswith("_"):
                names.add(f"{module}.{name}")
    return names


def listing() -> str:
    by_module = defaultdict(list)
    for name in sorted(traceable_names()):
        module, _, own = name.rpartition(".")
        if not module.startswith("scipy.stats."):  # The page describes the methods.
            by_module[module].append(f"`{own}`")
    paragraphs = (
        f"**{module}:** {', '.join(names)}" for module, names in sorted(by_module.items())
    )
    return "\n" + "\n\n".join(textwrap.fill(text, 100) for text in paragraphs) + "\n"


def current_page() -> str:
    return PAGE.read_text().partition(HEADING)[0] + HEADING + listing()


if __name__ == "__main__":
    PAGE.write_text(current_page())
