"""The extension module, from python/native/. It is private to Kiln."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal

import numpy as np

version: str
dtype_names: list[str]

class DeviceError(RuntimeError): ...
class InternalError(RuntimeError): ...

def log(line: str) -> None: ...  # Shown with KILN_LOG=1.

# Devices, by name. None is KILN_DEVICE.
def device_name(name: object) -> str: ...
def list_devices() -> list[tuple[str, bool, str]]: ...
def multiprocessors(device: str) -> int: ...
def stats() -> tuple[int, ...]: ...
def handles(device: str) -> tuple[int, int]: ...
def memory_use(device: str) -> tuple[int, int, int, int]: ...
def set_memory_limit(device: str, limit: int) -> None: ...
def trim(device: str) -> None: ...

# Other libraries on a GPU, as in runtime/cuda/neighbours.h.
def device_holding(address: int) -> str: ...
def has_current_context() -> bool: ...
def is_in_private_context(device: str) -> bool: ...
def wait_for_everyone(device: str) -> None: ...
def order_streams(device: str, first: int, then: int) -> None: ...
def is_capturing(device: str, stream: int) -> bool: ...
def refuse_capture() -> None: ...
def set_capture_check(check: Callable[[], None]) -> None: ...  # Called before each call on CUDA.

# Arrays. Each that comes back is of the class given to set_array_class.
class Array:
    @property
    def dtype(self) -> np.dtype: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def device(self) -> str: ...
    @property
    def _address(self) -> int: ...
    @property
    def _is_view(self) -> bool: ...
    @property
    def _has_read_only_memory(self) -> bool: ...
    def _share(self) -> object: ...
    def _twin(self) -> Any:
        """Another array in the same memory, which is copied before either is written."""
    def _hold(self, other: Array) -> None: ...
    def _drop(self) -> None: ...  # The next use calls `_restore`.
    def _to_dlpack(self, owner: object, device_type: int) -> Any: ...
    def _to_numpy(self) -> np.ndarray: ...
    def _raise_pending(self) -> None: ...
    def _wait(self) -> None: ...

class StateCell:
    def __init__(self, array: Array) -> None: ...
    def get(self) -> Any: ...
    def set(self, array: Array) -> None: ...

def set_array_class(array_class: type[Array]) -> None: ...
def prepare(
    graph: Graph, is_fixed: list[bool], device: str
) -> tuple[Graph, Graph, list[int]] | None: ...
def copy_to(source: object, device: str) -> Any: ...
def view(
    address: int,
    dtype: Any,
    shape: Sequence[int],
    device: str,
    owner: object,
    is_read_only: bool = False,
) -> Any: ...
def dlpack_is_read_only(capsule: object) -> bool: ...
def mark_dlpack(capsule: object, is_read_only: bool, is_copied: bool) -> bool:
    """False for a capsule from before DLPack 1.0, which has no flags."""

def open_dlpack(
    capsule: object,
) -> tuple[object, int, tuple[int, int, int], tuple[int, ...], tuple[int, ...]]:
    """The owner, address, DLPack dtype, shape and strides."""

# Graphs. An operand is a Value, a Python number, which is weak, or a NumPy array or scalar.
class Value:
    @property
    def dtype(self) -> np.dtype: ...
    @property
    def shape(self) -> tuple[Any, ...]:
        """Integers, and a weak Value for a dynamic size."""
    @property
    def ndim(self) -> int: ...
    @property
    def is_weak(self) -> bool: ...
    @property
    def is_size(self) -> bool: ...
    @property
    def constant(self) -> Any:
        """The Python number that every element is, or None."""
    @property
    def size_text(self) -> str: ...  # This and the next are of a size.
    @property
    def newest_variable(self) -> int: ...  # Among the graph's symbols, or -1.
    def weakened(self) -> Value: ...
    def same_size(self, other: Value) -> bool: ...

class Graph:
    origin: int
    symbol_count: int
    work: float  # Rough cycles of a call, were each element computed alone.
    def __init__(self, name: str = "main") -> None: ...
    def dim(self, name: str) -> Value: ...
    def input(
        self,
        name: str,
        dtype: Any,
        shape: Sequence[Any],
        device: str | None = None,
        role: Literal["argument", "state", "donated"] = "argument",
        weak: bool = False,
    ) -> Value: ...
    def output(self, name: str, value: Any) -> None: ...
    def update(self, state: Value, value: Any) -> None:
        """Any input that is given a next value becomes a state."""
    def value(self, operand: Any) -> Value: ...
    def call(self, name: str, /, *args: Any, **keywords: Any) -> Any:
        """Any function of signatures()."""
    def pointwise(self, name: str, /, *operands: Any) -> Value: ...
    def operator(self, symbol: str, /, *operands: Any) -> Value: ...
    def index(self, array: Any, index: Any) -> Value: ...
    def update_at(self, array: Any, index: Any, method: str, values: Any) -> Value: ...
    def value_and_grad(
        self, function: Callable[[list[Value]], Sequence[Any]], arguments: Sequence[Any]
    ) -> tuple[list[Value], list[Value]]: ...
    def kernel(
        self,
        name_and_sources: Sequence[str],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        grid_block_and_shared: Sequence[Any],
        outputs_at: int,
    ) -> list[Value]: ...
    def callback(
        self,
        function: Callable[..., Sequence[Any]],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        on_device: bool = False,
    ) -> list[Value]:
        """Each output is a pair of a dtype and a shape."""
    def custom_vjp(
        self, function: Callable[..., Any], pullback: Callable[..., Any], arguments: Sequence[Any]
    ) -> list[Value]: ...
    def custom_jvp(
        self, function: Callable[..., Any], rule: Callable[..., Any], arguments: Sequence[Any]
    ) -> list[Value]: ...
    def checkpoint(self, function: Callable[..., Any]) -> list[Value]: ...
    def jvp(
        self, function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]
    ) -> tuple[list[Value], list[Value]]:
        """Here and in the next two, `function` gives the values to differentiate, and others."""
    def vjp(
        self, function: Callable[..., Any], primals: Sequence[Any]
    ) -> tuple[list[Value], Callable[..., list[Value]]]: ...
    def jacobian(
        self, function: Callable[..., Any], arguments: Sequence[Any], is_forward: bool
    ) -> tuple[list[Value], list[Value]]: ...
    def vmap(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        in_axes: Sequence[int | None],
        out_axis: Callable[[int], int | None],
    ) -> list[Value]: ...
    def for_loop(
        self, count: Any, function: Callable[..., Any], initial: Sequence[Any], is_inner: bool
    ) -> tuple[list[Value], str, int]:
        """Also why the trips do not run as rows, and the carry that "{}" stands for there."""
    def choose(self, predicate: Any, functions: Sequence[Callable[..., Any]]) -> list[Value]:
        """A branch, in whose two sides the functions run by turns."""
    def embed(
        self, graph: Graph, arguments: Sequence[Any], excused: Sequence[str]
    ) -> tuple[list[Value], Value]:
        """Also whether the checks with those texts have passed. They raise nothing."""
    def fingerprint(self) -> str: ...

class Options:
    def __init__(
        self,
        device: str | None = None,
        relaxed: bool = False,
        arch: str = "",
        overrides: dict[str, int] = ...,
        tune_on: list[Array] | None = None,
    ) -> None: ...

def signatures() -> list[str]: ...
def compile(
    graph: Graph, options: Options, annotate: Callable[[int, str], str] | None = None
) -> Function: ...
def save(
    graph: Graph,
    targets: Sequence[Options],
    annotate: Callable[[int, str], str],
    where: str,
    is_name: bool,
) -> list[str]: ...  # The libraries that the module needs.
def rows_of_loops(graph: Graph, options: Options) -> list[int]:
    """How many rows each kernel that holds a loop would have, but for those inside other loops."""

def dump(graph: Graph, options: Options, emit: str = "ir", after: str = "") -> str: ...

# Calls.
class Port:
    name: str
    type: str
    dtype: np.dtype
    shape: tuple[int, ...]
    device: str
    is_state: bool

class Function:
    name: str
    inputs: list[Port]
    outputs: list[Port]
    libraries: list[str]
    def __call__(self, *args: Any) -> tuple[Any, ...]: ...
    def time_steps(
        self, args: Sequence[Any], repeats: int
    ) -> list[tuple[str, int, float, int]]: ...
    def to_bytes(self) -> bytes: ...

class Dispatcher:
    def __init__(
        self, static_positions: list[int], static_names: list[str], can_be_disabled: bool
    ) -> None: ...
    def __call__(self, *args: Any, **keywords: Any) -> Any: ...

def load(where: str, is_name: bool, device: object) -> Function: ...
def load_bytes(data: bytes, device: str | None = None) -> Function: ...
def set_tracing(tracing: bool) -> None: ...
def is_jit_disabled() -> bool: ...
def set_jit_disabled(disabled: bool) -> None: ...
def static_key(objects: tuple[Any, ...]) -> Hashable: ...

# Trees. In one of results, `...` marks an array, and these a NumPy scalar and a Python number.
SCALAR: object
NUMBER: object

def set_record_opener(opener: Callable[[Any], tuple[Any, dict[Any, Any]] | None]) -> None: ...
def map_leaves(
    visit: Callable[[Any], Any], tree: Any, stops: Callable[[Any], bool | None] | None = None
) -> Any:
    """A node for which `stops` gives True counts as a leaf."""

def fill_results(tree: Any, results: tuple[Any, ...]) -> Any: ...

# Guards.
def unchanged(guards: tuple[tuple[int, Any, Any, Any], ...]) -> bool: ...
def stamp(array: np.ndarray, trusts_frozen: bool) -> bytes:
    """Equal for equal layouts and elements. A trusted read-only array is known by its address."""

def near_pairs(objects: list[Any], chosen: Sequence[int]) -> list[tuple[int, int]]:
    """Each chosen position, with each other one whose array's address range meets its own."""

class CellCaller:
    repeats: int  # The calls that ran no Python.
    def __init__(self, output_cells: dict[int, list[Any]]) -> None:
        """A call also leaves the results at these positions in these cells."""
    def __call__(self) -> list[Any]: ...
    def repeat(
        self,
        function: Function,
        arguments: list[Any],
        guards: list[tuple[list[Any], list[Any]]],
        given: int | None,
    ) -> None:
        """Each argument is an array, or a cell: a list of one array, which each call reads.

        A guard is two cells, which must hold the same object. If `given` is a number, a
        `direct_subclass` may pass so many arrays for the first cells.
        """

def direct_subclass(pytensor_function: type) -> type: ...

class SamplerCallback:
    user_data: int
    log_density: int
    expand: int
    def __init__(self, function: Function, fixed: list[Any], in_python: Any) -> None: ...

def thread_count() -> int: ...
def set_thread_count(count: int) -> None: ...
