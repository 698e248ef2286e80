"""kiln.vmap gives what a loop over the rows gives."""

import kiln
import numpy as np
import pytest

RNG = np.random.default_rng(4)
A = RNG.normal(size=(5, 3))
TABLE = np.array([10.0, 20.0, 30.0])


def close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), expected, 1e-12, 1e-12, strict=True)


def test_axes_may_be_trees():
    def f(p, k, label, *, shift):
        assert label == "text"
        return {"y": p["a"][:k] * p["b"] + shift, "k": k}

    mapped = kiln.vmap(f, ({"a": -1, "b": None}, None, None), {"y": 1, "k": None})
    result = mapped({"a": A, "b": 2.0}, 2, "text", shift=TABLE)
    close(result["y"], A[:2] * 2 + TABLE)
    assert result["k"] == 2
    close(kiln.vmap(lambda row: 1.0)(A), np.ones(5))
    close(kiln.vmap(np.sum)(A[:0]), np.zeros(0))


def test_the_number_of_rows_may_be_dynamic(counted):
    norms = kiln.jit(kiln.vmap(np.linalg.norm), dynamic_argnums=0)
    for count in 5, 0, 2:
        close(norms(A[:count]), np.linalg.norm(A[:count], axis=1))
    assert counted("compiles") == 1


def test_rows_may_differ_in_the_lengths_of_their_arrays(device):
    def mixed(x):
        return np.cumsum(x[x > -1]).sum() + x[: x.argmax()] @ TABLE[: x.argmax()]

    close(kiln.jit(kiln.vmap(mixed), device=device)(A), [mixed(row) for row in A])


def collatz(n):
    def step(state):
        n, count = state
        return kiln.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return kiln.while_loop(lambda state: state[0] != 1, step, (n, 0))[1]


def test_each_row_leaves_its_loop_alone(every_device):
    starts = np.arange(1, 61).reshape(6, 10)
    with kiln.disable_jit():
        expected = [[collatz(n) for n in row] for row in starts]
    close(kiln.jit(kiln.vmap(kiln.vmap(collatz)), device=every_device)(starts), expected)


def test_rows_that_do_not_run_raise_nothing_and_hold_nothing_up(device):
    def f(i, table, k):
        def total(state):
            return state[0] + 1, state[1] + table[state[0]]

        return (
            kiln.cond(i < 3, lambda: table[i], lambda: -1.0),
            kiln.cond(i > 99, lambda: table[k], lambda: -1.0),
            kiln.cond(i != 7, lambda: 1, lambda: 7 // (i - 6)),
            kiln.while_loop(lambda state: state[0] < 3, total, (i, 0.0))[1],
            kiln.cond(
                i < 3, lambda: kiln.while_loop(lambda j: j != 3, lambda j: j + 1, i), lambda: i
            ),
            kiln.cond(i > 99, lambda: kiln.while_loop(lambda j: j > 0, lambda j: j, k), lambda: i),
        )

    rows = np.array([0, 7, 2, 6])
    mapped = kiln.jit(kiln.vmap(f, (0, None, None)), device=device)
    with kiln.disable_jit():
        expected = np.array([f(i, TABLE, 50) for i in rows])
    close(np.array([np.asarray(y) for y in mapped(rows, TABLE, np.int64(50))]).T, expected)
    with pytest.raises(IndexError, match="-4"):
        np.asarray(mapped(np.array([0, -4, 1, 1]), TABLE, np.int64(50))[0])


def test_the_number_of_trips_may_differ(device):
    def power(x, n):
        return kiln.scan(lambda c, _: (c * x, None), 1.0, length=n)[0]

    counts = np.array([3, 0, 5])
    values, slopes = kiln.jit(kiln.vmap(kiln.value_and_grad(power)), device=device)(TABLE, counts)
    close(values, TABLE**counts)
    close(slopes, counts * TABLE ** (counts - 1))


def test_a_callback_is_called_for_each_row_that_runs():
    seen = []

    def note(x):
        seen.append(float(x))
        return 2 * x

    def f(x):
        return kiln.cond(x > 15, lambda: kiln.callback(note, x, x), lambda: x)

    close(kiln.vmap(f)(TABLE), [10.0, 40, 60])
    assert seen == [20, 30]


def test_each_key_draws_as_it_does_alone():
    keys = np.asarray(kiln.random.split(kiln.random.key(1), 3))
    draws = kiln.vmap(lambda key: kiln.random.normal(key, (4,)))(keys)
    close(draws, np.array([kiln.random.normal(key, (4,)) for key in keys]))


def test_rows_and_tangents_cross_devices(every_device):
    inner = kiln.jit(np.sin, device=every_device)
    slopes = kiln.jit(kiln.vmap(kiln.jacfwd(lambda x: inner(x))), device="cpu")(A)
    close(slopes, np.cos(A)[:, None] * np.eye(3))


def test_a_written_row_is_written():
    def bump(column):
        column[0] += 1
        return column.sum()

    a = A.copy()
    close(kiln.vmap(bump, 1)(a), A.sum(0) + 1)
    close(a, A + np.eye(5, 1))


def write_shared(row, shared):
    shared[0] = row[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kiln.vmap(np.add)(A, TABLE), r"axis 0 of f64\[5, 3\] and axis 0 of f64\[3\]"),
        (lambda: kiln.vmap(np.add)(A, 1.0), "None in in_axes"),
        (lambda: kiln.vmap(np.sin, None)(A), "at least one"),
        (lambda: kiln.vmap(np.add, (0,))(A, A), "another structure"),
        (lambda: kiln.vmap(np.sin, "x")(A), "integers and None"),
        (lambda: kiln.vmap(np.sin, 0, None)(A), "differs from row to row"),
        (lambda: kiln.vmap(lambda n: np.ones(n, like=n))(np.arange(3)), "differ from row to row"),
        (lambda: kiln.vmap(write_shared, (0, None))(A, kiln.asarray(TABLE)), "only its own rows"),
        (lambda: kiln.vmap(lambda x: x + RNG.normal())(A), "kiln.random"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
