"""Scan.

PyTensor passes each recurrent variable as a buffer that its steps index. Here the few rows in reach
of a step are carried as a window instead, and a row joins the result as it leaves the window.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.scan.op import Scan

from kiln.pytensor.builder import (
    Builder,
    Node,
    Size,
    Term,
    is_same_size,
    is_static,
    never,
    translates,
)


@dataclass(frozen=True)
class _Recurrence:
    """Taps count from the oldest row in reach, and the window holds all but the newest."""

    buffer: Any
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    accumulates: bool  # As the gradient of a recurrence does. The whole buffer has values then.

    @property
    def reach(self) -> int:
        return max(*self.reads, *self.writes)


class _Loop:
    def __init__(self, b: Builder, node: Node, terms: list[Term]) -> None:
        op, info = node.op, node.op.info
        self.b, self.op = b, op
        self.steps = self._checked_steps(b.size(terms[0]), op.outer_seqs(terms))
        self.sequences = [self._row_for_each_step(x, 0) for x in op.outer_seqs(terms)]
        buffers = [*op.outer_mitmot(terms), *op.outer_mitsot(terms), *op.outer_sitsot(terms)]
        reads = [*info.mit_mot_in_slices, *info.mit_sot_in_slices, *info.sit_sot_in_slices]
        self.recurrences = []
        for i, (buffer, taps) in enumerate(zip(buffers, reads, strict=True)):
            accumulates, oldest = i < info.n_mit_mot, min(0, *taps)
            writes = info.mit_mot_out_slices[i] if accumulates else (0,)
            taps, writes = (tuple(int(tap - oldest) for tap in group) for group in (taps, writes))
            self.recurrences.append(_Recurrence(b.value(buffer), taps, writes, accumulates))
        self.states = tuple(map(b.value, op.outer_untraced_sit_sot(terms)))
        self.row_counts = [*map(b.size, op.outer_nitsot(terms))]
        self.fixed = op.outer_non_seqs(terms)
        self.windows = tuple(
            tuple(b.index(r.buffer, i) for i in range(r.reach)) for r in self.recurrences
        )

    def _checked_steps(self, steps: Size, sequences: list[Term]) -> Size:
        b = self.b

        def at_most(x: Size, y: Size) -> Any:
            return x <= y if is_static(x, y) else b.operator("<=", x, y)

        if not is_static(steps) and steps.is_size:
            return steps
        message = "Scan was asked to run for negative number of steps"
        steps = b.check(steps, at_most(0, steps), IndexError, message)
        for i, sequence in enumerate(sequences):
            message = f"Sequence {i} is shorter than the Scan's required number of steps"
            steps = b.check(steps, at_most(steps, b.shape(sequence)[0]), ValueError, message)
        return b.call("arange", steps).shape[0]  # As a size, it is the same one in every use.

    def _row_for_each_step(self, x: Term, start: int) -> Any:
        """A slice could come out shorter, so one of unknown length would not fit the others."""
        b = self.b
        rows = b.index(x, slice(start, b.arithmetic("+", self.steps, start)))
        if is_same_size(rows.shape[0], self.steps):
            return rows
        return b.index(x, b.operator("+", b.call("arange", self.steps), start))

    def step(self, windows: Any, states: Any, rows: Any, entering: Any = ()) -> Any:
        """The next windows, the next states, the rows for each result, and what else is output."""
        b, new_rows = self.b, iter(entering)
        spans = [
            [*window, next(new_rows) if r.accumulates else None]
            for r, window in zip(self.recurrences, windows, strict=True)
        ]
        taps = [span[i] for r, span in zip(self.recurrences, spans, strict=True) for i in r.reads]
        outputs = map(b.value, b.inline(self.op.fgraph, [*rows, *taps, *states, *self.fixed]))
        finished = []
        for r, span in zip(self.recurrences, spans, strict=True):
            for i in r.writes:
                row = b.value(next(outputs), r.buffer.dtype)
                span[i] = b.call("broadcast_to", row, r.buffer.shape[1:])
            finished.append(span[0] if r.accumulates else span[-1])
        finished += [next(outputs) for _ in self.row_counts]
        states = tuple(b.value(next(outputs), state.dtype) for state in states)
        return tuple(tuple(span[1:]) for span in spans), states, tuple(finished), [*outputs]

    def run(self) -> tuple[Any, ...]:
        b = self.b
        entering = tuple(
            self._row_for_each_step(r.buffer, r.reach) for r in self.recurrences if r.accumulates
        )

        def body(carry: Any, rows: Any) -> Any:
            windows, states, finished, _ = self.step(*carry, *rows)
            return (windows, states), finished

        start, sequences = (self.windows, self.states), (tuple(self.sequences), entering)
        (windows, states), traces = b.call("scan", body, start, sequences, length=self.steps)
        results = [*map(self._buffer_after, self.recurrences, windows, traces)]
        results += map(self._last_rows, traces[len(results) :], self.row_counts)
        return *results, *states

    def _buffer_after(self, r: _Recurrence, window: Any, trace: Any) -> Any:
        b, length = self.b, r.buffer.shape[0]
        last = [b.index(row, None) for row in window]
        if r.accumulates:
            untouched = b.index(r.buffer, slice(b.arithmetic("+", self.steps, r.reach), None))
            return b.call("concatenate", [trace, *last, untouched])
        if length == r.reach:
            return b.call("concatenate", last)
        whole = b.call("concatenate", [b.index(r.buffer, slice(r.reach)), trace])
        return self._last_rows(whole, length)

    def _last_rows(self, rows: Any, count: Size) -> Any:
        """Zeros follow if there are too few."""
        b = self.b
        spare = b.arithmetic("-", rows.shape[0], count)
        if is_static(spare):
            start, missing = max(spare, 0), max(-spare, 0)
        else:
            start = b.call("maximum", spare, 0)
            missing = b.operator("-", start, spare)
        zeros = b.call("zeros", (missing, *rows.shape[1:]), rows.dtype)
        return b.call("concatenate", [b.index(rows, slice(start, None)), zeros])

    def run_until(self) -> tuple[Any, ...]:
        """The number of rows is unknown, so each result is kept in a ring, as PyTensor keeps it."""
        b, steps = self.b, self.b.number(self.steps)
        if steps == 0:
            self.row_counts = [0] * len(self.row_counts)
            return self.run()

        def step(i: Any, windows: Any, states: Any) -> Any:
            return self.step(windows, states, [b.index(x, i) for x in self.sequences])

        # This step only tells the types of the rows. Nothing uses it, so it is never run.
        samples = step(0, self.windows, self.states)[2][len(self.recurrences) :]
        rings = [r.buffer for r in self.recurrences]
        for row, count in zip(samples, self.row_counts, strict=True):
            rings.append(b.call("zeros", (count, *row.shape), row.dtype))
        offsets = [r.reach for r in self.recurrences] + [0] * len(samples)

        def store(i: Any, ring: Any, offset: int, row: Any) -> Any:
            position = b.operator("%", b.operator("+", i, offset), ring.shape[0])
            return b.graph.update_at(ring, position, "set", row)

        def body(carry: Any) -> Any:
            i, _, windows, states, rings = carry
            windows, states, rows, [is_done] = step(i, windows, states)
            rings = tuple(store(i, *item) for item in zip(rings, offsets, rows, strict=True))
            i = b.operator("+", i, 1)
            goes_on = b.call(
                "logical_and", b.operator("<", i, steps), b.call("logical_not", is_done)
            )
            return i, goes_on, windows, states, rings

        start = np.int64(0), np.True_, self.windows, self.states, tuple(rings)
        taken, _, _, states, rings = b.call("while_loop", lambda carry: carry[1], body, start)
        unrolled = (self._unrolled(*pair, taken) for pair in zip(rings, offsets, strict=True))
        return *unrolled, *states

    def _unrolled(self, ring: Any, offset: int, taken: Any) -> Any:
        b = self.b
        length = count = b.number(ring.shape[0])
        spare = b.operator("+", taken, offset - length)
        if length > offset + 1:
            shortened = b.call("maximum", b.operator("+", taken, length - self.steps), 0)
            count = b.call("where", b.operator("<", spare, 0), shortened, length)
        positions = b.operator("+", b.call("arange", count), b.call("maximum", spare, 0))
        return b.index(ring, b.operator("%", positions, length))


@translates(
    Scan,
    accepts=lambda op: not (op.info.as_while and op.info.n_mit_mot),
    inner=lambda op: op.fgraph.toposort(),
    folds=never,
)
def translate_scan(b: Builder, node: Node, *terms: Term) -> Term:
    loop = _Loop(b, node, list(terms))
    return loop.run_until() if node.op.info.as_while else loop.run()
