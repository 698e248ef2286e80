"""Ctrl-C. Each loop here would run for days, so a test that ends has interrupted it."""

import contextlib
import faulthandler
import os
import signal
import sys
import threading

import kiln
import numpy as np
import pytest

FOREVER = 10**14


@pytest.fixture(autouse=True)
def watchdog():
    """A shell ignores SIGINT in what it starts in the background."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()
    signal.signal(signal.SIGINT, before)


@contextlib.contextmanager
def interrupted(after=0.1):
    timer = threading.Timer(after, os.kill, [os.getpid(), signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        yield
    timer.join()


def count_to(n, x):
    return kiln.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] + 1), (0, x))[1]


def repeat(n, body, x):
    return kiln.scan(lambda c, _: (body(c), None), x, length=n)[0]


def ends_if_zero(n, body):
    """Gives `x + 3` for a first argument of 0, and otherwise never ends."""
    return lambda stuck, x: kiln.cond(stuck != 0, lambda: repeat(n, body, x), lambda: x + 3)


def shifted(x):
    return np.roll(x, 1) + 1


LOOPS = {
    "while": (lambda stuck, x: count_to(3 + stuck * FOREVER, x), ()),
    "while of many blocks": (lambda stuck, x: count_to(3 + stuck * FOREVER, x), (100_000,)),
    "scan": (lambda stuck, x: repeat(3 + stuck * FOREVER, lambda c: c + 1, x), ()),
    "scan of many blocks": (lambda s, x: repeat(3 + s * FOREVER, lambda c: c + 1, x), (100_000,)),
    "scan of many launches": (lambda s, x: repeat(3 + s * FOREVER, shifted, x), (100_000,)),
    "scan of a fixed length": (ends_if_zero(FOREVER, np.cos), (5,)),
    "short scans, nested": (
        ends_if_zero(10**4, lambda a: repeat(10**4, lambda b: repeat(10**6, np.cos, b), a)),
        (),
    ),
    "while in a scan": (lambda s, x: repeat(3, lambda c: count_to(1 + s * FOREVER, c), x), (4,)),
    "mapped while": (lambda s, x: kiln.vmap(count_to)(3 + s * FOREVER + x.astype(int), x), (999,)),
    "the last of many rows": (
        lambda s, x: kiln.vmap(count_to)(3 + s * FOREVER * (np.arange(99_999) == 99_998), x),
        (99_999,),
    ),
    "scan of long rows": (
        lambda s, x: repeat(3 + s * FOREVER, lambda c: c[:, ::-1] + 1, x),
        (300, 300),
    ),
    "scan of library calls": (
        lambda s, x: repeat(3 + s * FOREVER, lambda c: c @ np.eye(128) + 1, x),
        (128, 128),
    ),
    "while of library calls": (
        lambda s, x: kiln.while_loop(
            lambda c: c[0, 0] < 3 + s * FOREVER, lambda c: c @ np.eye(210) + 1, x
        ),
        (210, 210),
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_stops_and_the_next_call_works(device, name):
    function, shape = LOOPS[name]
    jitted, x = kiln.jit(function, device=device), np.zeros(shape)
    np.testing.assert_array_equal(np.asarray(jitted(np.asarray(0), x)), x + 3)
    with interrupted():
        np.asarray(jitted(np.asarray(1), x))
    np.testing.assert_array_equal(np.asarray(jitted(np.asarray(0), x)), x + 3)


@pytest.mark.parametrize("size", [4, 100_000])
def test_no_state_changes(device, size):
    calls, total = kiln.State(0, device), kiln.State(np.zeros(size), device)

    @kiln.jit
    def step(n):
        calls.value += 1
        total.value = count_to(n, total.value + 1)

    step(np.asarray(2))
    with interrupted():
        step(np.asarray(FOREVER))
    step(np.asarray(2))
    assert int(calls.value) == 2
    np.testing.assert_array_equal(np.asarray(total.value), np.full(size, 6.0))


@pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)
def test_a_wait_stops_the_loop_and_its_result_is_never_read(device):
    count = kiln.jit(count_to, device=device)
    finished = count(np.asarray(5), 0.0)
    finished.block_until_ready()
    result = count(np.asarray(FOREVER), 0.0)
    with interrupted():
        result.block_until_ready()
    for spoiled in (result, result + 1):
        with pytest.raises(RuntimeError, match="interrupted"):
            float(spoiled)
    count(np.asarray(FOREVER), 0.0)  # Nothing refers to this one, but it is in the way.
    with interrupted():
        float(finished)
    assert float(finished) == 5


@pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)
def test_a_while_loop_with_a_check_stays_on_the_device_and_ends_when_it_fails(device, counted):
    @kiln.jit(device=device)
    def search(x, start):
        return kiln.while_loop(lambda i: (x[i] > 0).all(), lambda i: i + 1, start)

    x = np.append(np.ones(500), 0)
    assert int(search(x, np.arange(40))[0]) == 461
    assert counted("launches") < 5
    with pytest.raises(IndexError, match="501"):
        np.asarray(search(x + 1, np.arange(40) // 39))


def test_a_handler_that_does_not_raise_lets_the_call_go_on():
    state, seen, go_on = kiln.State(1.0), [], np.ones(1, bool)

    @kiln.jit
    def spin(flag):
        def again(_):
            return kiln.callback(lambda _: go_on[0], flag, flag), 2.0

        state.value = kiln.while_loop(lambda s: s[0], again, (flag, 2.0))[1]

    def note(*_):
        seen.append(float(state.value))
        go_on[0] = False

    signal.signal(signal.SIGINT, note)
    spin(np.asarray(False))
    state.value = 1.0
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    spin(np.asarray(True))
    assert (seen, float(state.value)) == ([1], 2)


def test_any_signals_handler_runs_in_compiled_code():
    count, seen = kiln.jit(count_to), []

    def give_up_the_third_time(*_):
        seen.append(len(seen))
        if len(seen) == 3:
            raise TimeoutError
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)

    count(np.asarray(1), 0.0)
    before = signal.signal(signal.SIGVTALRM, give_up_the_third_time)
    with pytest.raises(TimeoutError):
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
        count(np.asarray(FOREVER), 0.0)
    signal.signal(signal.SIGVTALRM, before)


def test_a_compile_is_left_behind_and_the_process_exits(python):
    printed = python("""
        import os, signal, threading, time

        # Clang would take hours to work this constant out.
        source = '''template <long n, long k> struct Sum {
          static constexpr long value() {
            long total = 0;
            for (long i = 0; i < 100000; ++i) total += i % (k + 1);
            return total;
          }
          static constexpr long all = value() + Sum<n - 1, 2 * k>::all + Sum<n - 1, 2 * k + 1>::all;
        };
        template <long k> struct Sum<0, k> { static constexpr long all = 0; };
        void slow(const long *x, long *y) { *y = Sum<20, 1>::all; }'''

        def interrupt_the_compiler():
            while "libkiln_clang" not in open("/proc/self/maps").read():
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt_the_compiler).start()
        try:
            kiln.jit(lambda x: kiln.kernel("slow", cpu=source)(x, outputs=x))(np.asarray(1))
        except KeyboardInterrupt:
            print(kiln.jit(np.negative)(2))
    """)
    assert printed == "-2\n"
