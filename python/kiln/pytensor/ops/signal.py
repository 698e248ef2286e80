"""Convolutions and Fourier transforms."""

import math
from typing import Any

import numpy as np
from pytensor.tensor.fft import IRFFTOp, RFFTOp
from pytensor.tensor.fourier import Fourier
from pytensor.tensor.signal.conv import Convolve1d, Convolve2d

from kiln.pytensor.builder import Builder, Node, Term, translates
from kiln.pytensor.guest import traced


@translates(Convolve1d, Convolve2d)
def _convolve(b: Builder, node: Node, x: Term, y: Term, is_full: Term) -> Term:
    mode = "full" if b.number(is_full) else "valid"
    x, y = (b.value(term, node.outputs[0].type.dtype) for term in (x, y))
    if isinstance(node.op, Convolve1d):
        return b.call("convolve", x, y, mode)
    return traced(b, "scipy.signal.convolve", x, y, mode=mode)


@translates(Fourier)
def _fourier(b: Builder, node: Node, x: Term, length: Term, axis: Term) -> Term:
    return traced(b, "numpy.fft.fft", x, n=b.number(length), axis=b.number(axis))


def _over_last_axes(b: Builder, lengths: Term) -> dict[str, Any]:
    shape = [*map(b.number, b.sizes(lengths))]
    return {"s": shape, "axes": [*range(-len(shape), 0)]}


@translates(RFFTOp)
def _real_transform(b: Builder, node: Node, x: Term, lengths: Term) -> Term:
    """Its result has the real and the imaginary parts along one more axis."""
    found = traced(b, "numpy.fft.rfftn", x, **_over_last_axes(b, lengths))
    return b.call("stack", [b.call(part, found) for part in ("real", "imag")], -1)


@translates(IRFFTOp)
def _inverse_real_transform(b: Builder, node: Node, x: Term, lengths: Term) -> Term:
    """It is not scaled."""
    x = b.value(x, np.result_type(node.inputs[0].type.dtype, np.float32))
    options, whole = (
        _over_last_axes(b, lengths),
        b.call("complex", *(b.index(x, ..., i) for i in (0, 1))),
    )
    return b.operator("*", traced(b, "numpy.fft.irfftn", whole, **options), math.prod(options["s"]))
