"""Arrays made of many parts, whose time to compile must grow no faster than their number."""

import re

import numpy as np
import pytest
from kiln_tools import Runner, tool

X = np.arange(12.0).reshape(3, 4)


def listed(form, count):
    return ", ".join(form.format(i=i + 2) for i in range(count))


def written(count):
    steps = "".join(f"y = y.at[{i}].set(y[{i - 1}] + x[1, 1])\n" for i in range(1, count))
    return f"y = zeros({count})\n{steps}"


def scaled(count):
    return [X * (i + 2) for i in range(count)]


FORMS = {
    "rows": (
        lambda n: f"y = concatenate([{listed('x * {i}', n)}])",
        lambda n: np.vstack(scaled(n)),
    ),
    "columns": (
        lambda n: f"y = concatenate([{listed('x * {i}', n)}], axis=1)",
        lambda n: np.hstack(scaled(n)),
    ),
    "scalars": (
        lambda n: f"y = stack([{listed('x[0, 3] * {i}', n)}])",
        lambda n: 3.0 * np.arange(2, n + 2),
    ),
    "writes": (written, lambda n: 5.0 * np.arange(n)),
}


def graph(form, count):
    return f"graph f(x: f64[3, 4]) {{\n{FORMS[form][0](count)}\nreturn y\n}}\n"


@pytest.mark.parametrize("form", FORMS)
def test_many_parts_land_in_their_places(device, form, tmp_path):
    found = Runner(device, tmp_path).run(graph(form, 70), {"x": X})["y"]
    np.testing.assert_array_equal(found, FORMS[form][1](70))


@pytest.mark.parametrize("form", FORMS)
def test_no_function_grows_with_the_number_of_parts(form, tmp_path):
    """The compilers' time is linear in the number of functions, but not in their length."""

    def longest_kernel(count):
        (tmp_path / "f.kiln").write_text(graph(form, count))
        source = tool("ir-dump", tmp_path / "f.kiln", "--emit", "source").stdout
        return max(body.count("\n") for body in re.findall(r"(?s)void kernel.*?\n}\n", source))

    assert longest_kernel(1500) < 2 * longest_kernel(150)
