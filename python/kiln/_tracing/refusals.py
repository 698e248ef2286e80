"""What cannot be traced, and what to write in its place: one message for each cause."""

import dis
import os
import sys
from types import FrameType

import numpy as np

_KILN = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NUMPY = np.__path__[0] + os.sep
_SCIPY = os.path.join(os.path.dirname(np.__path__[0]), "scipy") + os.sep
_LIBRARIES = (_KILN, _NUMPY, _SCIPY)


class TracingError(TypeError):
    """The function does something that cannot be recorded in a graph."""

    __module__ = "kiln"


class NumPyWritten(TracingError):
    """A NumPy array is to change in a way that only a traced one can."""

    def __init__(self, array: np.ndarray | None = None) -> None:
        super().__init__(NUMPY_TARGET)
        self.array = array


# Why Python wanted the value of a traced array.
_UNSEEN = (
    "Kiln cannot follow this code: it has no source, or is a generator, an operator, a `match`, "
    "the filter of a comprehension, or a comparison that Python makes itself, as in `sorted`."
)
TRUTH = f"{_UNSEEN} Move the test to a plain function, or use np.where, &, | or kiln.cond."
INTEGER = (
    "A list, a tuple or a range outside a `for` needs a Python int: use an array, and a `for` "
    "statement."
)
NUMBER = "Use NumPy's functions on it, which keep it traced."
KEY = "It cannot be the key of a dict, or a member of a set."
INDEX = "To index a list with it, make that an array."
_STORED = (
    "cannot be stored in a NumPy array from outside the function, or from code that Kiln cannot "
    "follow. Pass that array as an argument, write to a .copy(), or keep it in a kiln.State."
)
STORE = f"It {_STORED}"
CONVERSION = "Where Kiln cannot follow the code, write kiln.asarray in place of np.asarray."
SCIPY = "Kiln has no form of this function of SciPy: run it on the host with kiln.callback."
STATIC = " If it comes from an argument, name that in static_argnums."

PATHS = "{}, so no one graph can serve: give it one type and shape on every path"
ONCE = "the body of {} is traced once, so it cannot be one that {}"
RESIZED = (
    "the body of {} is traced once, so it cannot add to a {} or take from it: fill an array "
    "that is made beforehand"
)
EITHER_CONTAINER = (
    "a {} is changed that may be one of several, since a branch or loop assigned its variable: "
    "change a copy"
)
PROBE = "an `except` cannot see an error that depends on the data: test for it with `if`"
TEXT = "a traced value has no text until the function runs, so its text can only be printed"
LIST_ITEM = "an item of a list cannot be assigned at a traced index: make the list an array"
IDENTITY = "a branch or loop assigned one of these, so `is` cannot tell them apart: keep a flag"
NO_RETRY = (
    "Kiln would trace the function again to get past this, but it has done something that cannot "
    "be repeated, such as opening a file. Move that out of the function."
)
LAZY_BREAK = "a loop over an iterator cannot end on a traced condition: go over a range or an array"
AMBIGUOUS = "the truth of an array of several elements is ambiguous: use .any() or .all()"

LEAKED = (
    "a traced value is used after its function returned, or in another thread; "
    "return it from the jitted function, or assign it to a kiln.State"
)
LOGGED = (
    "a traced value was added to a container outside the function, which cannot be repeated at "
    "each call: return the value, and add it there"
)
LAZY_RESULT = "a jitted function cannot return a generator or other iterator: return a list"
LIST = "a list of numbers is taken as an array, so {}: pass {}"
READ_ONLY = "assignment destination is read-only"
MEMORY_IN_DOUBT = (
    "this array may share memory with one that was written since: in NumPy that depends on their "
    "layout, or on the path through a branch or loop. Take a .copy() before reshaping either, or "
    "before assigning a part of it to a variable there"
)
NUMPY_TARGET = f"a traced value {_STORED}"
SAVED_TARGET = "a saved function cannot write a kiln.Array from outside: keep it in a kiln.State"
HOST_TARGET = "a function on a GPU cannot write a kiln.Array on the host: move it to that GPU"
WRITTEN_AND_READ = (
    "this kiln.Array was written by the function, so it has no value until the function runs: "
    "use it through its operators and methods"
)
SHARED_WRITE = (
    "the function of kiln.vmap can write only its own rows and the arrays that it makes, not a "
    "shared array or a container: write to a .copy(), and return it"
)
DRAW_IN_LOOP = (
    "the body of {} is traced once, so a NumPy generator would give every trip the same numbers: "
    "draw them with kiln.random, or before the loop"
)
TYPE_TEST = "{} compares a type() with np.ndarray, which no traced array has: write isinstance"
LIKE = "an array whose size is traced needs a traced array for like="
SQUEEZE = "squeeze meets a length that depends on data: give it the axis to remove"


def unsupported(name: str) -> TracingError:
    return TracingError(
        f"Kiln cannot trace {name}. Write it with the functions in docs/python.md, or run it on "
        "the host with kiln.callback(function, result_shapes, *arguments)"
    )


def is_users(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_LIBRARIES)


def user_frame() -> FrameType:
    """The innermost call that is not in Kiln, NumPy or SciPy."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return frame


def is_called_with_like() -> bool:
    """Whether the user's code is in a call that has the keyword `like`."""
    frame = user_frame()
    before = [i for i in dis.get_instructions(frame.f_code) if i.offset <= frame.f_lasti]
    if len(before) < 2 or not before[-1].opname.startswith("CALL"):
        return False
    names = before[-2]
    has_names = names.opname == "KW_NAMES" or before[-1].opname == "CALL_KW"
    return has_names and "like" in frame.f_code.co_consts[names.arg or 0]


def advice_for(usual: str) -> str:
    """A subscript and a call of SciPy ask for values in the same ways as other code does."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith((_KILN, _NUMPY)):
        frame = frame.f_back
    if frame.f_code.co_filename.startswith(_SCIPY):
        return SCIPY
    instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    if instruction in ("STORE_SUBSCR", "STORE_SLICE"):
        return KEY if usual is KEY else STORE
    if instruction in ("BINARY_SUBSCR", "BINARY_SLICE") and usual is not KEY:
        return INDEX
    return usual
