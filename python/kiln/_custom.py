"""The user's own code in a graph: kernels and Python callbacks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kiln import _interop
from kiln._dtypes import NUMBERS
from kiln._jit.array import asarray
from kiln._jit.function import internal_jit
from kiln._tracing.trace import active, current
from kiln._trees import Tree, as_tuple, flatten, flatten_like, unflatten

Function = Callable[..., Any]


class ArrayType:
    """The shape and dtype of a result. An array can stand in its place."""

    __module__ = "kiln"

    def __init__(self, shape: Any, dtype: Any) -> None:
        self.shape = as_tuple(shape)
        self.dtype = np.dtype(dtype)

    def __repr__(self) -> str:
        return f"kiln.ArrayType({self.shape}, {self.dtype.name!r})"


def _types(outputs: Tree) -> tuple[tuple[tuple[np.dtype, tuple[Any, ...]], ...], Tree]:
    """The dtype and shape of each output, and their skeleton. A pair (shape, dtype) is one too."""
    leaves, skeleton = flatten(_pairs_as_types(outputs))
    if not all(hasattr(leaf, "shape") and hasattr(leaf, "dtype") for leaf in leaves):
        raise TypeError("describe each output by an array like it, or kiln.ArrayType(shape, dtype)")
    return tuple((np.dtype(leaf.dtype), tuple(leaf.shape)) for leaf in leaves), skeleton


def _pairs_as_types(tree: Tree) -> Tree:
    if type(tree) not in (tuple, list):
        return tree
    if len(tree) == 2 and isinstance(tree[1], type | np.dtype | str):
        return ArrayType(*tree)
    return type(tree)(map(_pairs_as_types, tree))


class _Launch(NamedTuple):
    source: tuple[str, ...]
    outputs: Any
    sizes: Any
    outputs_at: int


def _launch(launch: _Launch, *inputs: Any) -> Any:
    trace = current()
    source, outputs, sizes, outputs_at = launch
    return trace.apply(trace.graph.kernel, source, inputs, outputs, sizes, outputs_at)


_launch_alone = internal_jit(_launch, static_argnums=[0])


class Kernel:
    """A user's kernel; see kiln.kernel."""

    __module__ = "kiln"

    def __init__(self, source: tuple[str, ...]) -> None:
        self._source = source

    def __call__(
        self, *inputs: Any, outputs: Tree, grid: Any = 1, block: Any = 1, shared: Any = 0
    ) -> Tree:
        """Runs the kernel on the inputs and then the outputs, or with those in the place of `...`.

        `outputs` describes them, and gives the result its structure. `grid` and `block` have up to
        three sizes, and `shared` is CUDA's dynamic shared memory, in bytes.
        """
        types, skeleton = _types(outputs)
        outputs_at = next((i for i, item in enumerate(inputs) if item is ...), -1)
        launch = _Launch(self._source, types, (as_tuple(grid), as_tuple(block), shared), outputs_at)
        run = _launch if active() else _launch_alone
        return unflatten(skeleton, run(launch, *(item for item in inputs if item is not ...)))

    def __repr__(self) -> str:
        return f"kiln.kernel({self._source[0]!r})"


def kernel(name: str, cuda: str = "", opencl: str = "", cpu: str = "") -> Kernel:
    """The function `name` of CUDA C, OpenCL C or C++ source, as a node for graphs."""
    if not (name.isascii() and name.isidentifier()):
        raise ValueError(f"a kernel's name is that of a function in its source, not {name!r}")
    if not (cuda or opencl or cpu):
        raise ValueError("a kernel needs source for cuda=, opencl= or cpu=")
    return Kernel((name, cuda or "", opencl or "", cpu or ""))


def callback(
    function: Function,
    result_shapes: Tree,
    /,
    *args: Tree,
    on_device: bool = False,
    **keywords: Tree,
) -> Tree:
    """Calls a pure Python function each time that the graph runs, as JAX's pure_callback does.

    It gets NumPy arrays, or with `on_device` kiln.Arrays where the graph runs on a GPU. It may
    return NumPy arrays or any library's device arrays, of the types in `result_shapes`.
    """
    types, result_skeleton = _types(result_shapes)
    leaves, skeleton = flatten((args, keywords))

    def run(*arrays: Any) -> list[Any]:
        given, named = unflatten(skeleton, arrays)
        rule = "a callback must return the structure of its result_shapes"
        results = flatten_like(result_skeleton, function(*given, **named), rule)
        return [
            np.asarray(x, dtype) if type(x) in NUMBERS else _interop.adopt(x)
            for x, (dtype, _) in zip(results, types, strict=True)
        ]

    trace = active()
    if trace is None:
        return unflatten(result_skeleton, run(*map(asarray if on_device else np.asarray, leaves)))
    trace.callbacks.append(function)
    return unflatten(
        result_skeleton, trace.apply(trace.graph.callback, run, tuple(leaves), types, on_device)
    )
