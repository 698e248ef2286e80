"""The part of scipy.fft that numpy.fft has too."""

import functools
from typing import Any

import numpy as np

from kiln._library.common import as_array, sizes
from kiln._library.numpy.fourier import HELPERS, TRANSFORMS
from kiln._library.table import Function, Namespace


def _as_in_scipy(form: Function) -> Function:
    """It works in single precision or more, and takes one number for `axes`."""

    @functools.wraps(form)
    def transform(x: Any, **options: Any) -> Any:
        x = as_array(x)
        if options.get("axes") is not None:
            options["axes"] = sizes(options["axes"])
        return form(as_array(x, np.float32) if x.dtype == np.float16 else x, **options)

    return transform


Namespace("scipy.fft").add(
    **{name: _as_in_scipy(form) for name, form in TRANSFORMS.items()}, **HELPERS
)
