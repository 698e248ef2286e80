"""Users' own ops, which a module calls; sparse arguments; and profiles."""

import sys
import threading
import time

import kiln.pytensor
import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import scipy.sparse
import scipy.special
from kiln.pytensor import FallbackError, FallbackWarning
from pytensor.compile.ops import wrap_py
from pytensor.graph.basic import Apply
from pytensor.printing import Print

pytestmark = pytest.mark.filterwarnings("ignore::kiln.pytensor.FallbackWarning")
STRICT = kiln.pytensor.mode("cpu", strict=True)
x = pt.vector("x")


def counting(function, output=pt.dvector):
    calls = []
    op = wrap_py([pt.dvector], [output])(lambda v: calls.append(1) or function(v))
    return op, calls


def test_an_op_is_called_once_from_one_module(device):
    op, calls = counting(np.cumsum)
    f = pytensor.function([x], pt.exp(op(op(2 * x) + 1)) - x, kiln.pytensor.mode(device))
    for values in np.arange(3.0), np.ones(3), np.ones(2):
        np.testing.assert_allclose(f(values), np.exp(np.cumsum(np.cumsum(2 * values) + 1)) - values)
    assert len(calls) == 6 and f.vm.sole_segment()


def test_complex_vectors_that_are_declared_real_stay_complex():
    a, values = pt.zmatrix(), np.array([[2, 1j], [-1j, 3]])
    op = pt.linalg.eigh(a)[0].owner.op
    node = Apply(getattr(op, "core_op", op), [a], [pt.dvector(), pt.dmatrix()])
    with pytest.warns(FallbackWarning, match="declares a complex result"):
        w, v = pytensor.function([a], node.outputs, kiln.pytensor.mode("cpu"))(values)
    np.testing.assert_allclose(values @ v, w * v)


def test_a_result_of_another_shape_is_learned():
    op, calls = counting(np.diff)
    f = pytensor.function([x], op(2 * x) * x[1:], "KILN")
    assert [f([1.0, 2.0, 4.0]).tolist() for _ in range(2)] == [[4, 16]] * 2
    calls.clear()
    assert f([0.0, 1.0, 2.0]).tolist() == [2, 4] and len(calls) == 1 and f.vm.sole_segment()


@pytest.mark.parametrize("use", [pt.sum, pt.shape, pt.ones_like])
def test_a_shape_may_change_with_the_values(use):
    op, _ = counting(lambda v: v[v > 0])
    f = pytensor.function([x], use(op(x + 1)), "KILN")
    plain = pytensor.function([x], use(op(x + 1)), "FAST_COMPILE")
    for values in [1, 2, 3], [1, 2, 3], [1, -2, 3], [1, -2, 3], [-5, -2, 3], [1, 2, 3]:
        np.testing.assert_array_equal(f(values), plain(values))


def test_a_loop_round_an_op_stays_compiled():
    op, calls = counting(lambda v: v[::-1])
    states = pytensor.scan(lambda h: op(h) * x, None, [x], n_steps=3, return_updates=False)
    f = pytensor.function([x], states, "KILN")
    assert f([2.0, 3.0]).tolist() == [[6, 6], [12, 18], [36, 36]]
    assert len(calls) == 3 and f.vm.sole_segment()


def test_an_ops_error_is_its_own_and_comes_once():
    class Odd(ValueError):
        def __init__(self, first, second):
            pass

    def refuse(values):
        if values[0] < 0:
            raise Odd(1, 2)
        return values

    op, calls = counting(refuse)
    f = pytensor.function([x], op(2 * x) + 1, "KILN")
    assert f([1.0]) == f([1.0]) == 3
    with pytest.raises(Odd, match="refuse|lambda"):
        f([-1.0])
    assert len(calls) == 3


def test_an_op_never_sees_a_value_that_failed_a_check():
    op, calls = counting(np.sqrt)
    f = pytensor.function([x], op(pytensor.raise_op.Assert("negative")(x, x[0] > 0)), "KILN")
    with pytest.raises(AssertionError, match="negative"):
        f([-1.0])
    assert not calls


class Quadratic(pytensor.graph.Op):
    """Like a solver, it has a state that two threads must not share."""

    itypes, otypes = [pt.dvector], [pt.dscalar, pt.dvector]
    threads = set()

    def perform(self, node, inputs, outputs):
        self.threads.add(threading.get_ident())
        self.point = inputs[0]
        time.sleep(0)
        assert self.point is inputs[0]
        outputs[0][0], outputs[1][0] = np.asarray(-self.point @ self.point), -2 * self.point

    def pullback(self, inputs, outputs, cotangents):
        return [cotangents[0] * outputs[1]]


def test_chains_call_an_op_from_native_code(monkeypatch):
    from kiln.pytensor.posterior import OfPoint

    calls, call = [], OfPoint.__call__
    monkeypatch.setattr(OfPoint, "__call__", lambda *a: calls.append(1) or call(*a))
    with pm.Model():
        pm.Potential("fall", Quadratic()(pm.Flat("x", shape=2))[0])
        trace = kiln.pytensor.sample(500, tune=200, chains=2, cores=2, random_seed=1, quiet=True)
    draws = trace.posterior["x"].values
    assert abs(draws.mean()) < 0.08 and abs(draws.var() - 0.5) < 0.08
    assert len(calls) < 10 and len(Quadratic.threads) > 1


def test_print_is_compiled_and_prints_at_each_step(capsys):
    steps = pytensor.scan(
        lambda h: Print("h")(h) * 2, None, [x[0]], n_steps=3, return_updates=False
    )
    f = pytensor.function([x], steps[-1], STRICT)
    assert f([1.0]) == f([1.0]) == 8
    assert capsys.readouterr().out == "h __str__ = 1.0\nh __str__ = 2.0\nh __str__ = 4.0\n" * 2


def test_values_that_a_rule_refuses_are_left_to_pytensor():
    build = lambda mode: pytensor.function([x], pt.hyp2f1(-2.0, 1.0, x, 0.5), mode)  # noqa: E731
    f, strict = build("KILN"), build(STRICT)
    assert strict([3.0]) == f([3.0]) == pytest.approx(scipy.special.hyp2f1(-2, 1, 3, 0.5))
    with pytest.warns(FallbackWarning, match="hyp2f1 is degenerate"):
        assert f([-2.0]) == scipy.special.hyp2f1(-2, 1, -2, 0.5)
    with pytest.raises(FallbackError, match="hyp2f1"):
        strict([-2.0])


@pytest.mark.skipif(not hasattr(pt.linalg, "sqrtm"), reason="needs PyTensor 3.4")
def test_a_batch_that_a_rule_refuses_is_left_to_pytensor():
    stack = pt.tensor3()
    roots = pytensor.function([stack], pt.linalg.sqrtm(stack), "KILN")
    with pytest.warns(FallbackWarning, match="sqrtm needs"):
        found = roots([np.diag([4.0, 9.0]), np.diag([1.0, 0.0])])
    np.testing.assert_allclose(found, [np.diag([2, 3]), np.diag([1, 0])])


def test_a_sparse_design_is_data_to_the_sampler():
    design = scipy.sparse.csr_matrix(np.eye(2).repeat(50, 0))
    with pm.Model():
        mean = pytensor.sparse.dot(pytensor.shared(design), pm.Flat("effects", shape=2))
        pm.Normal("y", mean, 1, observed=design @ [1.0, -2.0])
        trace = kiln.pytensor.sample(
            200, tune=200, chains=1, random_seed=1, quiet=True, strict=True
        )
    np.testing.assert_allclose(
        trace.posterior["effects"].mean(("chain", "draw")), [1, -2], atol=0.05
    )


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_products_with_sparse_arguments(format):
    a, b = pytensor.sparse.matrix(format), pytensor.sparse.csr_matrix()
    dot, dense = pytensor.sparse.dot, pt.matrix()
    structured = pytensor.sparse.structured_dot(a, dense)
    outputs = [dot(a, x), dot(dense.T, a.T), dot(a, b), pytensor.sparse.true_dot(a, b)]
    outputs += [pytensor.sparse.true_dot(a, dense), *pt.grad((structured**2).sum(), [a, dense])]
    outputs += [a.sum(), a.sum(0), a.sum(1), a.toarray(), a * pt.outer(x[:4], x), a * x]
    outputs += [dot(pytensor.sparse.row_scale(a, x[:4]), x), pytensor.sparse.col_scale(a, x), a]
    square, sampling = dot(a, b)[:, :4], pytensor.sparse.sampling_dot(dense[:4], dense, a)
    other = pytensor.sparse.csr_from_dense(square @ pt.eye(4, 6))
    outputs += [a + other, a * other, other + -1 * other, sampling]
    ours, theirs = (
        pytensor.function([a, b, x, dense], outputs, m) for m in (STRICT, "FAST_COMPILE")
    )
    for density in 0.4, 0:
        left = scipy.sparse.random(4, 6, density, format, rng=0)
        arguments = (
            left,
            scipy.sparse.random(6, 5, 0.5, "csr", rng=1),
            np.arange(6.0),
            np.eye(6, 2) + 1,
        )
        for have, want in zip(ours(*arguments), theirs(*arguments), strict=True):
            assert getattr(have, "format", None) == getattr(want, "format", None)
            have, want = (m.toarray() if scipy.sparse.issparse(m) else m for m in (have, want))
            np.testing.assert_allclose(have, want, 1e-13, strict=True)


@pytest.mark.large
@pytest.mark.parametrize("format", ["csr", "csc"])
def test_parts_and_stacks_of_a_sparse_argument(format):
    a, i = pytensor.sparse.matrix(format), pt.lvector()
    j = i[1].astype("int32")
    outputs = [pytensor.sparse.get_item_list(a, i), pytensor.sparse.get_item_2lists(a, i, i[::-1])]
    outputs += [a[i[0] : 0 : -2, 1:], a[j, 2], pytensor.sparse.diag(a)]
    outputs += [pytensor.sparse.vstack([a, a.T], "csr"), pytensor.sparse.hstack([a, a], "csr")]
    f, index = pytensor.function([a, i], outputs, STRICT), np.array([3, -1, 0, 3])
    matrix = scipy.sparse.random(5, 5, 0.6, format, rng=0)
    # The second stores each of its places twice.
    twice = type(matrix)((matrix.data.repeat(2), matrix.indices.repeat(2), matrix.indptr * 2))
    for given in matrix, twice:
        m = given.toarray()
        expected = [m[index], m[index, index[::-1]], m[3:0:-2, 1:], m[-1, 2], np.diag(m)]
        expected += [np.vstack([m, m.T]), np.hstack([m, m])]
        for output, have, want in zip(outputs, f(given, index), expected, strict=True):
            assert getattr(have, "format", None) == getattr(output.type, "format", None)
            np.testing.assert_array_equal(have.toarray() if hasattr(have, "nnz") else have, want)
    with pytest.raises(IndexError):
        f(matrix, index + 2)


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_gradients_of_sparse_indexing(format):
    """Where an index is repeated, PyTensor keeps the last slope."""
    a, slope, i = pytensor.sparse.matrix(format), pytensor.sparse.matrix(format), pt.lvector()
    parts = pytensor.sparse.get_item_list(a, i), pytensor.sparse.get_item_2lists(a, i, i - 1)
    outputs = [pt.grad(None, a, known_grads={p: s}) for p, s in zip(parts, (slope, x), strict=True)]
    f, index = pytensor.function([a, i, slope, x], outputs, STRICT), np.array([4, 0, -1, 2])
    matrix, rows = (scipy.sparse.random(n, 6, 0.6, format, rng=n) for n in (5, 4))
    expected = np.zeros((2, 5, 6))
    expected[0, index], expected[1, index, index - 1] = rows.toarray(), [1, 2, 3, 4]
    found = f(matrix, index, rows, [1, 2, 3, 4])
    assert [m.format for m in found] == [format] * 2
    np.testing.assert_array_equal([m.toarray() for m in found], expected)
    with pytest.raises(IndexError):
        f(matrix, index + 1, rows, [1, 2, 3, 4])


def test_a_profile_names_the_slow_term(capsys):
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("few", mu, observed=[0.0, 1.0])
        pm.StudentT("many", 3, mu=mu, observed=np.linspace(0, 1, 200_000))
    profile = model.profile(model.logp(), n=3, backend="kiln")
    times = {str(op): seconds for op, seconds in profile.op_time().items()}
    assert times.keys() == {"mu_logprob", "few_logprob", "many_logprob"}
    assert max(times, key=times.get) == "many_logprob"
    profile.summary(sys.stdout)
    assert "many_logprob" in capsys.readouterr().out
