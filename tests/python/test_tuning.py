import kiln
import numpy as np
import pytest


def test_tuning_keeps_the_answer_and_is_cached(device, counted):
    def step(total, x):
        return total + np.exp(x - x.max(1, keepdims=True)).sum(0)

    x = np.random.default_rng(0).normal(size=(96, 64))
    for _ in range(2):
        tuned = kiln.jit(step, device=device, tune=True, donate_argnums=0)
        np.testing.assert_allclose(tuned(np.ones(64), x), step(np.ones(64), x), rtol=1e-13)
    assert (counted("compiles"), counted("cache_hits")) == (1, 1)


def test_tuning_tries_neighbours_and_leaves_state_alone(python, monkeypatch):
    monkeypatch.setenv("KILN_LOG", "1")
    output = python("""
        import os
        os.dup2(1, 2)
        count = kiln.State(np.zeros(4096))

        @kiln.jit(tune=True)
        def add(x):
            count.value += x

        add(np.ones(4096))
        assert (np.asarray(count.value) == 1).all()
        """)
    assert "the cost model's schedules" in output and "kernel 0: width=" in output


def test_a_callback_is_not_tuned():
    def identity(x):
        return kiln.callback(lambda x: x, kiln.ArrayType(x.shape, x.dtype), x)

    with pytest.raises(ValueError, match="tuning would call"):
        kiln.jit(identity, tune=True)(np.ones(4))
