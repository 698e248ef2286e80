"""Graphs that build, but ask at run time for what no machine may do."""

import numpy as np
import pytest
from kiln_tools import Runner, tool

TOO_MANY = "at most 2^48 elements"
# Each is sound when n is 5. The rest of a row is an n for which it is not, and the error.
SIZES = {
    "negative": ("return concatenate([x, zeros(n - 3)])", 2, "negative length -1"),
    "negative, in a sum that is right": (
        "return concatenate([zeros(10**6 * (n - 5)), x, zeros(10**6 * (5 - n))])",
        2,
        "negative length -3000000",
    ),
    "negative, and folded away": ("return sum(ones(n - 5))", 2, "negative length -3"),
    "trips": ("return scan(lambda c, _: (c + x, None), x, length=n - 5)[0]", 2, "negative"),
    "from data": ("return concatenate([x, zeros(len(x[x > 0]) - 3)])", 2, "negative length -1"),
    "from data in a loop": (
        "return scan(lambda c, r: (sum(ones(len(x[x > r]) + n - 5)), None), 0.0, x)[0]",
        2,
        "negative length",
    ),
    "2^64 elements": ("return sum(ones((n, n, 2**40)))", 2**12, "too large"),
    "2^52 elements": ("return sum(ones((n, 2**40)))", 2**12, TOO_MANY),
    "a product": ("return n * 2**60", 8, "too large"),
    "a slice": ("y: f64[3] = slice(x, start=[2], step=[1]); return y", 4, "slice is out of range"),
    "a slice backwards": (
        "y: f64[n] = slice(x, start=[4], step=[-1]); return y",
        6,
        "slice is out of range",
    ),
}


@pytest.mark.parametrize("case", SIZES)
@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)  # The host makes these checks.
def test_a_dynamic_size_obeys_the_rules_of_a_fixed_one(device, tmp_path, case):
    body, n, cause = SIZES[case]
    graph, module, x = (tmp_path / name for name in ("f.kiln", "f.kmod", "x.npy"))
    graph.write_text(f"graph f(x: f64[n]) {{ {body} }}")
    tool("ir-compile", graph, "--device", device, "-o", module)
    inputs = {"x": np.ones(5)}
    expected = Runner("cpu", tmp_path).run(graph, inputs)
    np.testing.assert_equal(Runner(device, tmp_path).run(module, inputs), expected)
    np.save(x, np.ones(n))
    assert cause in tool("ir-run", module, "--input", f"x={x}", status=1).stderr
    tuned = ["--device", device, "--dynamic", "--tune", "--input", f"x={x}"]
    assert cause in tool("ir-run", graph, *tuned, status=1).stderr


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64, np.uint64])
def test_division_and_shift_primitives_take_any_operands(runner, dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.max, 0, 1, 3, 100, *([-1, -7] if limits.min else [])]
    pairs = [(x, y) for x in values for y in values]

    def quotient(x, y):
        return x if y in (0, -1) else abs(x) // abs(y) * (-1 if (x < 0) != (y < 0) else 1)

    rules = {
        "truncated_quotient": quotient,
        "truncated_remainder": lambda x, y: 0 if y in (0, -1) else x - quotient(x, y) * y,
        "narrow_left_shift": lambda x, y: x << y % limits.bits,
        "narrow_right_shift": lambda x, y: x >> y % limits.bits,
    }
    kind = f"{np.dtype(dtype).kind}{limits.bits}[{len(pairs)}]"
    statements = "".join(f"{name}: {kind} = {name}(x, y)\n" for name in rules)
    graph = f"graph f(x: {kind}, y: {kind}) {{\n{statements}return {', '.join(rules)} }}"
    outputs = runner.run(graph, dict(zip("xy", np.array(pairs, dtype).T.copy(), strict=True)))
    for name, rule in rules.items():
        expected = np.array([rule(*pair) % 2**64 for pair in pairs], np.uint64).astype(dtype)
        np.testing.assert_array_equal(outputs[name], expected, err_msg=name)


def test_a_float_out_of_range_becomes_one_integer_for_all_its_uses(device, tmp_path):
    huge = "i64(arange(1, 5) * 1e300)"
    graph = tmp_path / "f.kiln"
    for use in [f"x[{huge}]", f"x.at[{huge}].set(1)"]:
        graph.write_text(f"graph f(x: i64[4]) {{ return {use} }}")
        assert (
            "out of bounds"
            in tool("ir-run", graph, "--random", "--device", device, status=1).stderr
        )
    x = np.arange(4)
    divisors, quotients = Runner(device, tmp_path).evaluate([huge, f"x // {huge}"], {"x": x})
    np.testing.assert_array_equal(quotients, x // divisors)


def test_a_float_at_the_end_of_a_range_keeps_its_value(device, tmp_path):
    inputs = {}
    for code in "i1 i2 i4 i8 u1 u2 u4 u8".split():
        for real in (np.float32, np.float64):
            limits = np.iinfo(code)
            ends = [limits.min, limits.min - 0.5, np.nextafter(real(limits.max + 1), real(0)), 2.5]
            inputs[f"{code[0]}{limits.bits}_{len(inputs)}"] = np.array(ends * 9, real)
    casts = [f"{name.split('_')[0]}({name})" for name in inputs]
    results = Runner(device, tmp_path).evaluate(casts, inputs)
    for (name, x), result in zip(inputs.items(), results, strict=True):
        assert result.tolist() == [int(value) for value in x], name


@pytest.mark.parametrize("device", ["cpu", "cuda", "opencl"])
def test_no_name_or_message_reaches_the_generated_source(device, tmp_path):
    (tmp_path / "f.kiln").write_text(
        """graph `*/ SECRET`(`"; SECRET`: f64[SECRET]) {
          return `\\n#error SECRET`=check(`"; SECRET` * 2, `"; SECRET` > 0, "SECRET")
        }"""
    )
    source = tool("ir-dump", tmp_path / "f.kiln", "--device", device, "--emit", "source").stdout
    assert "report(" in source and "SECRET" not in source
