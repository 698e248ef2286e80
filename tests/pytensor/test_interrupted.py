"""Ctrl-C in a PyTensor function whose loop would never end."""

import os
import signal
import threading

import kiln.pytensor  # noqa: F401
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.scan.utils import until


def test_an_interrupt_changes_no_shared_variable_and_the_next_call_works():
    calls, step = pytensor.shared(0.0), pt.dscalar()
    walk = pytensor.scan(
        lambda x, step: (x + step, until(x + step >= 3)),
        outputs_info=np.float64(0),
        non_sequences=step,
        n_steps=10**14,
        return_updates=False,
    )
    function = pytensor.function([step], walk[-1], updates={calls: calls + 1}, mode="KILN")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    # The first call goes through Python, and later ones round it.
    for done in range(3):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            function(np.array(0.0))
        assert (function(np.array(1.0)), calls.get_value()) == (3, done + 1)
    signal.signal(signal.SIGINT, before)
