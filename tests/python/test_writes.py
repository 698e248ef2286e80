"""Writes, views and copies, on traced arrays, kiln.Arrays and states, beside NumPy's."""

import copy
import dataclasses
import re

import kiln
import numpy as np
import pytest
from kiln_tools import seeds


def same(actual, expected, label=""):
    np.testing.assert_array_equal(np.asarray(actual), expected, err_msg=str(label), strict=True)


def random_index(random, shape):
    def item(size):
        start, stop = random.integers(-size - 1, size + 2, 2).tolist()
        choices = [slice(None), slice(start, None), slice(None, stop), slice(None, None, -1)]
        choices += [slice(start, stop, int(random.choice([1, 2, -2])))]
        choices += [int(random.integers(-size, size))] * 2 if size else []
        return choices[random.integers(len(choices))]

    return tuple(map(item, shape[: random.integers(len(shape) + 1)])) + (None,) * (
        random.random() < 0.1
    )


def random_line(random, arrays):
    """A statement about the arrays a0, a1..., which may make the next one."""
    names = [name for name, array in arrays.items() if np.ndim(array)]
    a, b, new = random.choice(names), random.choice(list(arrays)), f"a{len(arrays)}"
    shape = arrays[a].shape
    index, other = random_index(random, shape), random_index(random, np.shape(arrays[b]))
    rows = random.integers(0, max(shape[0], 1), 3).tolist()
    number = int(random.integers(-3, 4))
    return random.choice(
        [
            *[f"{new} = {a}[{index}]"] * 4,
            f"{new} = {a}.T",
            f"{new} = {a}.reshape({shape[::-1]})",
            f"{new} = {a}.reshape(-1, 2)",
            f"{new} = {a}.ravel()",
            f"{new} = np.swapaxes({a}, 0, -1)",
            f"{new} = np.flip({a})",
            f"{new} = np.split({a}, [1])[1]",
            f"{new} = np.squeeze({a})",
            f"{new} = {a}.astype({a}.dtype, copy=False)",
            f"{new} = {a}.astype({a}.dtype)",
            f"{new} = {a}.copy()",
            f"{new} = copy.copy({a})",
            f"{new} = {a}.flatten()",
            f"{new} = {a}[{rows}]",
            f"{new} = {a} + {b}",
            f"{new} = {a}.sum(0)",
            *[f"{a}[{index}] = {b}[{other}]"] * 4,
            *[f"{a}[{index}] += {b}[{other}]"] * 4,
            f"{a}[{index}] = {number}",
            f"{b} += {number}",
            f"{a} *= {b}",
            f"{a}[1:] -= {a}[:-1]",
            f"{a}[{a} > {number}] = {number}",
            f"{a}[{rows}] += 1",
            f"np.add.at({a}, {rows}, {number})",
            f"np.maximum({b}, {number}, out={a})",
            f"np.negative({a}, out={a}, where={a} > 0)",
            f"np.copyto({a}, {b})",
            f"{a}.sort()",
            f"{a}.fill({number})",
        ]
    )


def run_lines(lines, first, second):
    arrays = {"a0": first, "a1": second}
    exec("\n".join(lines), {"np": np, "copy": copy}, arrays)
    return arrays


def random_program(seed, length=14):
    random = np.random.default_rng(seed)
    shapes = [(4,), (6,), (3, 4), (4, 4), (2, 3, 4)]
    inputs = [random.integers(-5, 6, shapes[i]) * 1.0 for i in random.integers(len(shapes), size=2)]
    lines, arrays = [], run_lines([], *inputs)
    while len(lines) < length:
        longer = [*lines, random_line(random, arrays)]
        copying = [*lines, re.sub(r"\] = (.*)", r"] = np.copy(\1)", longer[-1])]
        try:
            after, if_copied = (run_lines(x, *map(np.copy, inputs)) for x in (longer, copying))
        except (ValueError, IndexError, TypeError):
            continue
        # In a[:, 2] = a[1], NumPy reads an element that it has just written, and Kiln does not.
        if all(np.array_equal(after[name], if_copied[name]) for name in after):
            arrays, lines = after, longer
    return lines, inputs


def check_programs(device, chosen):
    """Gives how many Kiln refused, as it could not tell whether NumPy's reshape makes a view."""
    refused = 0
    for seed in chosen:
        lines, inputs = random_program(seed)
        plain = [x.copy() for x in inputs]
        expected = run_lines(lines, *plain)
        given = [kiln.asarray(x, device=device) if seed % 2 else x for x in inputs]
        try:
            actual = kiln.jit(lambda *x, lines=lines: run_lines(lines, *x), device=device)(*given)
        except kiln.TracingError as error:
            assert "depends on their layout" in str(error), lines
            refused += 1
            continue
        for name, array in [*expected.items()]:
            same(actual[name], array, (name, lines))
        for array, wanted in zip(given, plain, strict=True):
            same(array, wanted, lines)
    return refused


def test_random_programs_leave_the_same_results_and_arguments(every_device):
    chosen = seeds(60 if every_device != "opencl" else 6)
    assert check_programs(every_device, chosen) <= len(chosen) / 10


@pytest.mark.large
def test_many_random_programs():
    assert check_programs("cpu", range(1000, 2000)) <= 50


def test_random_writes_to_arrays_of_a_dynamic_length(every_device):
    """An end such as `a[:1]` then has a length that is usually 1, yet is no constant."""
    forms = [
        "{a}[k] = {b}[-1] + 1",
        "{a}[k] += {b}.sum()",
        "{a}[-1] = {b}[k]",
        "{a}[1:-1] = 7",
        "{a}[:1] += 2 * {b}[:1]",
        "{a}[-1:] = {b}[0]",
        "{a}[1:-1] = {b}[2:] + 1",
        "{a}[1:] -= {b}[:-1]",
        "{a}[:2] *= 2",
        "{a} = np.concatenate([{b}[:1], -{b}[1:]])",
        "{a} = {b}.copy()",
    ]

    def run(lines, x, y, k):
        arrays = {"x": x.copy(), "y": y.copy(), "k": k}
        exec("\n".join(lines), {"np": np}, arrays)
        return arrays["x"], arrays["y"]

    for seed in seeds(40 if every_device != "opencl" else 4):
        random = np.random.default_rng(seed)
        lines = [
            form.format(a=random.choice(["x", "y"]), b=random.choice(["x", "y"]))
            for form in random.choice(forms, 6)
        ]
        jitted = kiln.jit(
            lambda *x, lines=lines: run(lines, *x), device=every_device, dynamic_argnums=(0, 1)
        )
        for length, k in (9, 0), (9, -1), (2, 1), (300, 0):
            x, y = random.integers(-5, 6, (2, length)) * 1.0
            for actual, expected in zip(jitted(x, y, k), run(lines, x, y, k), strict=True):
                same(actual, expected, (lines, length, k))


@pytest.mark.parametrize("seed", seeds(4))
def test_random_programs_on_kiln_arrays(device, seed):
    lines, inputs = random_program(seed)
    expected = {f"a{i}": x for i, x in enumerate(inputs)}
    actual = {name: kiln.asarray(x, device=device) for name, x in expected.items()}
    for line in lines:
        older = dict(expected)
        for arrays in expected, actual:
            exec(line, {"np": np, "copy": copy}, arrays)
        # A result in memory of its own is row-major in Kiln, and on the CPU it is NumPy's.
        for name in expected.keys() - older.keys():
            new = expected[name]
            if new.size and new.ndim and not any(np.shares_memory(new, x) for x in older.values()):
                expected[name] = np.ascontiguousarray(new)
                actual[name] = kiln.asarray(actual[name], device=device)
    for name, array in expected.items():
        same(actual[name], array, (name, lines))


@pytest.mark.parametrize("seed", seeds(8))
def test_gradients_go_through_writes(device, seed):
    lines, (first, second) = random_program(seed, 8)
    lines = [line for line in lines if not any(s in line for s in (">", "maximum", "sort"))]

    def loss(x):
        return sum(
            np.sum(np.sin(a / 9))
            for a in run_lines(lines, x.copy(), x.flatten()[:1] + second).values()
        )

    steps = np.eye(first.size).reshape(-1, *first.shape) * 1e-6
    expected = [(loss(first + step) - loss(first - step)) / 2e-6 for step in steps]
    actual = kiln.jit(kiln.grad(loss), device=device)(first)
    np.testing.assert_allclose(np.asarray(actual).ravel(), expected, atol=1e-6)


def descend(parameters, gradients):
    for p, g in zip(parameters, gradients, strict=True):
        p -= 0.5 * g


def test_the_descent_loop_trains_arrays_of_any_layout(every_device):
    base = np.zeros((3, 4))
    parameters = [base[0], base[1:, ::-2], np.zeros(2, ">f4"), np.zeros(())]
    parameters += [kiln.asarray(np.zeros(2), device=where) for where in ("cpu", every_device)]
    step = kiln.jit(descend, device=every_device)
    for _ in range(2):
        assert step(parameters, [np.ones(np.shape(p)) for p in parameters]) is None
    assert all((np.asarray(p) == -1).all() for p in parameters)
    assert (base[1:, ::2] == 0).all() and parameters[4].device == "cpu"


def test_a_large_argument_is_written_where_it_lies():
    x, pool = np.zeros(1 << 20), kiln.device("cpu")
    pool.trim()
    before = pool.memory()["peak"]
    kiln.jit(lambda x: np.add(x, 1, out=x)[0])(x)
    assert (x == 1).all() and pool.memory()["peak"] == before


def shift(a, b):
    a += 1
    return a + b


@pytest.mark.parametrize("kind", ["numpy", "kiln"])
def test_arguments_that_share_memory_are_one_array_or_refused(device, kind):
    x = np.zeros(6) if kind == "numpy" else kiln.asarray(np.zeros(6), device=device)
    jitted = kiln.jit(shift, device=device)
    same(jitted(x[::2], x[1::2]), np.ones(3))
    same(jitted(x[:3], x[:3]), [4.0, 2, 4])
    same(jitted(x[3:], x[:3]), [3.0, 3, 3])
    with pytest.raises(ValueError, match="'a' and 'b' share memory"):
        jitted(x[1:4], x[:3])
    with pytest.raises(ValueError, match="share memory"):
        kiln.jit(lambda a: shift(a, x), device=device)(x)
    same(x, [2.0, 1, 2, 1, 2, 1])


def test_a_call_that_fails_or_may_not_write_changes_nothing(device):
    @kiln.jit(device=device)
    def bump(x, y, i):
        x += 1
        y[i] = 5

    for x in np.zeros(3), kiln.asarray(np.zeros(3), device=device):
        with pytest.raises(IndexError):
            bump(x, np.zeros(3), 3)
        with pytest.raises(ValueError, match="read-only.*'y'"):
            bump(x, np.broadcast_to(0.0, 3), 0)
        same(x, np.zeros(3))


@pytest.mark.parametrize(
    ("write", "error", "message"),
    [
        ("x += np.ones((2, 3))", ValueError, "broadcast"),
        ("x.astype(int).__iadd__(0.5)", TypeError, "same_kind"),
        ("np.broadcast_to(x, (2, 3))[0] = 1", ValueError, "read-only"),
        ("np.outer(x, x).diagonal()[0] = 1", ValueError, "read-only"),
        ("x.sum()[...] = 1", TypeError, "item assignment"),
        ("y = np.outer(x, x).T * 2; y.ravel()[0] = 1; y + 1", kiln.TracingError, "layout"),
        ("y = np.zeros(3); y += x", kiln.TracingError, "code that Kiln cannot follow"),
    ],
)
def test_writes_that_are_refused(write, error, message):
    with pytest.raises(error, match=message):
        kiln.jit(lambda x: exec(write, {"np": np, "x": x}))(np.ones(3))


@dataclasses.dataclass
class Layer:
    w: np.ndarray
    b: float
    activation: str = "tanh"


@pytest.mark.parametrize("wrap", [lambda f: f, kiln.jit])
def test_what_a_function_puts_in_its_containers_stays_there(wrap):
    def step(layer, log, numbers):
        layer.w -= 1
        layer.b -= getattr(np, layer.activation)(layer.w[0])
        log["old"], log["sum"] = log.pop("new"), layer.w.sum()
        numbers[1] += 1

    w, kept = np.ones(2), np.ones(1)
    layer, log, numbers = Layer(w, 2.0), {"new": kept}, [1, 2]
    kiln.jit(lambda *args: wrap(step)(*args))(layer, log, numbers)
    assert layer.w is w and w.tolist() == [0, 0] and layer.b == 2 and numbers == [1, 3]
    assert list(log) == ["old", "sum"] and log["old"] is kept and log["sum"] == 0


def test_loops_branches_and_gradients_write_outer_arrays(every_device):
    def run(x, out):
        head = out[:2]

        def store(i, row):
            out[i] += row
            return i + 1, None

        def halve(n):
            head[...] /= 2
            return n + 1

        def loss(w):
            w *= 2
            out[-1] = w[0]
            return w @ w

        kiln.scan(store, 0, x)
        kiln.while_loop(lambda n: head[1] > 1, halve, 0)
        kiln.cond(x[0] > 0, lambda: head.fill(9), lambda: np.negative(head, out=head).fill(head[1]))
        return kiln.grad(loss)(x)

    for sign in 1, -1:
        x, out = np.array([sign, 8.0, 3]), np.zeros(4)
        same(kiln.jit(run, device=every_device)(x, out), [8.0 * sign, 64, 24])
        same(out, [9.0, 9, 3, 2] if sign > 0 else [-1.0, -1, 3, -2])
        same(x, [2.0 * sign, 16, 6])


def test_a_function_writes_a_kiln_array_from_outside(every_device):
    table = kiln.asarray(np.zeros((2, 2)), device=every_device)
    row = table[1]

    @kiln.jit
    def add(x):
        row[...] += x
        return table.sum()

    assert [float(add(1.0)), float(add(2.0))] == [2, 6]
    table[1, 0] = 10
    assert float(add(0.0)) == 13
    same(row, [10.0, 3])


def test_states_are_written_inside_and_outside(every_device):
    state, other = kiln.State(np.zeros(3), every_device), kiln.State(np.zeros(3), every_device)

    @kiln.jit
    def step(i):
        state.value[i] += 1
        other.value = state.value
        return state.value

    state.value[0] = 7
    held = state.value
    held[1:][0] = 2
    same(state.value, [7.0, 2, 0])
    result = step(2)
    other.value[0] = result[1] = -1
    same(held, [7.0, 2, 0])
    held[2] = 5
    same(state.value, [7.0, 2, 1])
    same(other.value, [-1.0, 2, 1])


def test_a_state_shares_nothing_with_its_source(device):
    source = kiln.asarray(np.zeros(2), device=device)
    state = kiln.State(source)
    state.value[0], source[1] = 1, 2
    same(state.value, [1.0, 0])
    same(source, [0.0, 2])


def test_a_saved_function_writes_its_argument(tmp_path):
    kiln.jit(shift).save(tmp_path / "shift.kmod", np.zeros(2), 1.0)
    module = kiln.load(tmp_path / "shift.kmod")
    for x in np.zeros(2), kiln.asarray(np.zeros(4))[::2]:
        same(module(x, 1.0), [2.0, 2])
        same(x, np.ones(2))


def test_a_list_of_numbers_is_never_given_a_value_that_it_cannot_hold():
    @kiln.jit
    def add(numbers, step):
        numbers[0] += step

    whole, mixed = [1, 2], [0.5, 2]
    add(whole, 1), add(mixed, 1)
    assert repr((whole, mixed)) == "([2, 2], [1.5, 2])"
    with pytest.raises(kiln.TracingError, match="pass floats"):
        add(whole, 0.25)
    with pytest.raises(kiln.TracingError, match="no append"):
        kiln.jit(lambda numbers: numbers.append(1))(whole)
    assert whole == [2, 2]


@pytest.mark.parametrize("holder", [kiln.asarray, kiln.State])
def test_a_call_writes_several_views_of_one_array(device, holder):
    def write(views):
        for i, view in enumerate(views):
            view[1:] += i + 1

    def views_of(x):
        return x[0, 0], x[0, 1], x[1][:, 2], x[1, :, :2].T

    expected = np.arange(12.0).reshape(2, 2, 3)
    held, jitted = holder(expected, device=device), kiln.jit(write)
    whole = (lambda: held.value) if holder is kiln.State else (lambda: held)
    views = views_of(whole())
    for _ in range(3):
        write(views_of(expected))
        jitted(views)
        same(whole(), expected)
        for own, other in zip(views, views_of(expected), strict=True):
            same(own, other)
