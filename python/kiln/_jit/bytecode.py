"""How a piece of Python code uses each name that it loads, read from its instructions.

The answer may say too much, but never too little: a use that fits no pattern here is `WHOLE`.
"""

import dis
import functools
import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

WHOLE = "whole"  # Anything may be read.
TALLY = "tally"  # Only as the target of `+=`, itself or an item of it, as when counting calls.
STORED = "stored"  # The name is given a new value.
SEEDED = "seeded"  # Called with one literal integer.


class Member(NamedTuple):
    """An attribute is taken of it."""

    name: str


class Key(NamedTuple):
    """It is subscripted with a constant."""

    keys: tuple[int | str]  # In a tuple, so that no Key equals a Member.


Uses = set[Hashable]

_FILLERS = {"EXTENDED_ARG", "NOP", "PUSH_NULL", "NOT_TAKEN"}
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_STORES = {"STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF"}
_COMPARISONS = {"IS_OP", "COMPARE_OP", "CONTAINS_OP"}
# These reach attributes by names that the code does not spell after a dot.
_REFLECTION = {"getattr", "hasattr", "vars", "__dict__", "attrgetter", "methodcaller", "asdict"}
_REFLECTION |= {"astuple", "format", "format_map", "__getattribute__", "dumps"}
# A Python number lacks these, but a traced one has them.
_ARRAY_ATTRIBUTES = {"shape", "ndim", "dtype", "size", "__getitem__", "__iter__", "__array__"}


@dataclass
class Summary:
    variables: dict[str, Uses] = field(default_factory=lambda: defaultdict(set))
    attributes: dict[str, Uses] = field(default_factory=lambda: defaultdict(set))
    globals: set[str] = field(default_factory=set)  # Those of the variables that are.
    imports: set[str] = field(default_factory=set)
    reflects: bool = False
    compares: bool = False  # Whether it may ask if two objects are equal, neither a constant.
    inspects_numbers: bool = False  # As `x is True` and `type(x) is int` do.
    type_test_line: int = 0  # One that compares a type() with ndarray.


def _is_constant(instruction: dis.Instruction, *kinds: type) -> bool:
    loads = instruction.opname in _CONSTANTS
    return loads and type(instruction.argval) in kinds


def _is_subscript(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_SUBSCR" or instruction.argrepr == "[]"


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None] | None:
    where = instruction.positions
    return None if where is None or where.col_offset is None else (where.lineno, where.col_offset)


def _use(ahead: Sequence[dis.Instruction], is_target: bool) -> Hashable:
    """Of a value that has just been loaded, from the next instructions."""
    if len(ahead) < 3:
        return WHOLE
    first, second, third = ahead
    if first.opname == "LOAD_ATTR":
        is_lookup = first.argval == "get" and _is_constant(second, str) and third.opname == "CALL"
        return Key((second.argval,)) if is_lookup and third.arg == 1 else Member(first.argval)
    if is_target:
        return TALLY
    if _is_constant(first, int, str) and _is_subscript(second):
        return Key((first.argval,))
    return SEEDED if _is_constant(first, int) and second.opname == "CALL" else WHOLE


def _note_tests(summary: Summary, instructions: Sequence[dis.Instruction]) -> None:
    lines: dict[int, list[dis.Instruction]] = defaultdict(list)
    for instruction in instructions:
        lines[(instruction.positions and instruction.positions.lineno) or 0].append(instruction)
    for number, line in lines.items():
        operations = {instruction.opname for instruction in line}
        words = {i.argval for i in line if isinstance(i.argval, str)}
        if "IS_OP" in operations and any(_is_constant(i, bool) for i in line):
            summary.inspects_numbers = True
        if words & {"hasattr", "getattr"} and words & _ARRAY_ATTRIBUTES:
            summary.inspects_numbers = True
        if operations & _COMPARISONS and any(
            i.opname == "LOAD_GLOBAL" and i.argval == "type" for i in line
        ):
            summary.inspects_numbers = True
            summary.type_test_line = number if "ndarray" in words else summary.type_test_line


@functools.lru_cache(4096)
def summarize(code: CodeType) -> Summary:
    """Of the code itself, without that of the functions defined in it."""
    summary = Summary()
    instructions = [i for i in dis.get_instructions(code) if i.opname not in _FILLERS]
    # The load and the store of `name += 1` span the same text; `name[i] += 1` starts with its load.
    spans = {i.positions for i in instructions if i.opname.startswith("STORE_") and _start(i)}
    spans &= {i.positions for i in instructions if i.opname.startswith("LOAD_")}
    starts = {
        _start(store)
        for before, store in itertools.pairwise(instructions)
        if before.opname == "SWAP" and store.opname in ("STORE_SUBSCR", "STORE_SLICE")
    }
    for position, instruction in enumerate(instructions):
        operation, name = instruction.opname, instruction.argval
        if operation == "IMPORT_NAME":
            summary.imports.add(name)
        elif operation == "CONTAINS_OP" or (operation == "COMPARE_OP" and name in ("==", "!=")):
            summary.compares |= instructions[position - 1].opname not in _CONSTANTS
        elif operation in _STORES and instruction.positions not in spans:
            (summary.attributes if operation == "STORE_ATTR" else summary.variables)[name].add(
                STORED
            )
            if operation == "STORE_GLOBAL":
                summary.globals.add(name)
        elif operation == "MATCH_CLASS":
            summary.reflects = True
        elif operation in ("IMPORT_FROM", "LOAD_SUPER_ATTR"):
            summary.attributes[name].add(WHOLE)
        elif (
            "LOAD_" in operation
            and isinstance(name, tuple)
            and instruction.opcode not in dis.hasconst
        ):
            for part in name:
                summary.variables[part].add(WHOLE)
        elif operation.startswith("LOAD_") and isinstance(name, str):
            if instruction.opcode in dis.hasconst or operation == "LOAD_CLOSURE":
                continue
            is_target = instruction.positions in spans or _start(instruction) in starts - {None}
            table = summary.attributes if operation == "LOAD_ATTR" else summary.variables
            table[name].add(_use(instructions[position + 1 : position + 4], is_target))
            if instruction.opcode in dis.hasname and operation != "LOAD_ATTR":
                summary.globals.add(name)
    summary.reflects |= not _REFLECTION.isdisjoint(code.co_names)
    _note_tests(summary, instructions)
    return summary
