"""Seeded programs of loops, branches, early exits and aliased writes, as Python's own source.

All their numbers are small whole ones, so that no order of a sum can change a result or a branch.
A smooth program takes sines instead, and branches only on integers, so that it has a gradient.
"""

import random

import numpy as np

LENGTH, ROWS = 20, 14
PARAMETERS = "a, b, m, k, n"
_HEAD = f"""
import math
import numpy as np

def clamp(x, top):
    if x > top:
        return top
    elif x < 0:
        return 0
    return x

def bump(row, i, amount):
    for step in range(i % 3):
        if step == 1 and i > 9:
            break
        row[(i + step) % {LENGTH}] += amount

def program({PARAMETERS}):
    c, w = np.zeros({LENGTH}), np.ones(({ROWS}, {LENGTH}))
    u, v = a, b.copy()
    s, t, count = 0.0, a[0], 0
"""


def inputs(seed):
    rng = np.random.default_rng(seed)
    a, b, m = (rng.integers(0, 7, shape) * 1.0 for shape in (LENGTH, LENGTH, (ROWS, LENGTH)))
    return [a, b, m, rng.integers(0, ROWS, LENGTH), int(rng.integers(0, ROWS))]


class Writer:
    def __init__(self, seed, is_smooth):
        self.rng = random.Random(seed)
        self.is_smooth = is_smooth
        self.counters = []  # Each is from 0 to below ROWS.
        self.names = 0

    def pick(self, *choices):
        choice = self.rng.choice(choices)
        return choice() if callable(choice) else choice

    def counter(self):
        return self.rng.choice([*self.counters, *self.counters[-1:] * 2] or ["n", "3"])

    def position(self):
        i = self.counter()
        return self.pick(i, i, i, i, f"{i} - 1", f"k[{i}]", f"{ROWS - 1} - {i}", self.counter, "2")

    def column(self):
        return self.pick(self.position, self.position, f"{self.counter()} + 1", "-1")

    def vector(self):
        return self.pick("a", "b", "c", "u", "v")

    def matrix(self):
        return self.pick("m", "w")

    def element(self):
        return self.pick(
            lambda: f"{self.vector()}[{self.column()}]",
            lambda: f"{self.vector()}[{self.column()}]",
            lambda: f"{self.matrix()}[{self.position()}, {self.column()}]",
            lambda: f"{self.matrix()}[{self.position()}, {self.column()}]",
            lambda: f"{self.matrix()}[{self.position()}][{self.column()}]",
        )

    def span(self):
        i, j = self.counter(), self.counter()
        return self.pick(f":{i}", f"{i}:", f"{i}:{i} + 3", f"{i}:{j}", f"{i}::-1", f"1:k[{i}]", ":")

    def part(self, span):
        row = f"{self.matrix()}[{self.position()}, {span}]"
        return self.pick(f"{self.vector()}[{span}]", row)

    def small(self, text):
        return f"np.sin({text})" if self.is_smooth else f"({text}) % 7"

    def scalar(self):
        span = self.span()
        kinks = [
            lambda: f"max({self.element()}, {self.element()})",
            lambda: f"clamp({self.element()}, 4.0)",
            lambda: f"math.floor({self.element()} / 2)",
        ]
        return self.pick(
            self.element,
            lambda: f"{self.element()} * {self.element()}",
            lambda: f"{self.element()} - {self.counter()}",
            lambda: f"{self.element()} + {self.pick('s', 't', 'count', '1')}",
            lambda: f"{self.part(span)} @ {self.part(span)}",
            lambda: f"{self.part(span)}.sum()",
            lambda: f"{self.element()} if {self.test()} else 2.0",
            *kinks * (not self.is_smooth),
        )

    def test(self):
        i = self.counter()
        of_floats = [lambda: f"{self.element()} > 3", lambda: f"1 < {self.element()} <= t"]
        simple = self.pick(
            f"k[{i}] > 6",
            f"{i} % 2",
            f"{i} < {self.counter()}",
            "count < 5",
            *of_floats * (not self.is_smooth),
        )
        if self.rng.random() < 0.7:
            return simple
        return f"({self.pick('', 'not ')}{simple} {self.pick('and', 'or')} {self.test()})"

    def assignment(self):
        term, span, sign = self.small(self.scalar()), self.span(), self.pick("=", "=", "+=", "-=")
        return self.pick(
            *[lambda: f"{self.element()} {sign} {term}"] * 5,
            *[lambda: f"{self.part(span)} {sign} {self.small(f'{self.part(span)} + {term}')}"] * 3,
            *[f"s += {term}"] * 2,
            f"t = {term}",
            "count += 1",
            f"bump({self.vector()}, {self.counter()}, {term})",
            self.pick("u, v = v, u", f"u = {self.vector()}", f"v = {self.small('u + v')}"),
            f"s += {term}" if self.is_smooth else f"t = max(t, {term})",
        )

    def header(self, i):
        outer = self.counter()
        bounds = self.pick(
            *[f"{ROWS}"] * 3,
            f"1, {ROWS - 1}",
            f"{ROWS - 1}, 0, -1",
            f"1, {ROWS}, 3",
            "n",
            outer,
            f"{outer} + 1, {ROWS}",
            f"k[{outer}]",
        )
        return self.pick(*[f"for {i} in range({bounds}):"] * 6, f"for {i} in k[:{ROWS}]:")

    def loop(self, depth):
        self.names += 1
        i = f"i{self.names}"
        lines, start = [self.header(i)], []
        if self.rng.random() < 0.15:
            limit = self.pick(f"{ROWS - 1}", f"k[{self.counter()}]")
            lines, start = [f"{i} = 0", f"while {i} < {limit}:"], [f"    {i} += 1"]
        self.counters.append(i)
        lines += start + self.block(depth + 1)
        self.counters.pop()
        return lines + (["else:", *self.block(depth + 2)] if self.rng.random() < 0.1 else [])

    def statement(self, depth):
        chance = self.rng.random()
        if len(self.counters) < 3 and depth < 3 and chance < (0.8, 0.35, 0.2)[depth]:
            return self.loop(depth)
        if depth < 4 and chance > 0.82:
            lines = [f"if {self.test()}:", *self.block(depth + 1)]
            if self.rng.random() < 0.35:
                ways = ["break", "continue"] * 2 * bool(self.counters) + ["return s, t, c, u, w"]
                lines.append("    " + self.pick(*ways))
            return lines + (["else:", *self.block(depth + 1)] if self.rng.random() < 0.3 else [])
        return [self.assignment()]

    def block(self, depth):
        count = self.rng.choice((1, 1, 2, 3) if depth else (2, 3))
        return ["    " + line for _ in range(count) for line in self.statement(depth)]


def source(seed, is_smooth=False):
    lines = Writer(seed, is_smooth).block(0)
    return _HEAD + "\n".join(lines) + "\n    return s + count, t, c, u - v, w\n"
