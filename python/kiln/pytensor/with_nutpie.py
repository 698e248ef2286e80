"""Sampling with nutpie, whose threads call Kiln's modules without the GIL."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas
import pymc as pm
from nutpie.compiled_pyfunc import from_pyfunc

from kiln.pytensor import patches
from kiln.pytensor.posterior import Posterior


class _Run:
    """What the chains call. To nutpie every failure is a divergence, since it panics at any other.

    The first that is more than that is kept for `check` to raise.
    """

    def __init__(self, posterior: Posterior) -> None:
        self._posterior = posterior
        self._failures: list[Exception] = []

    def log_density(self, point: Any) -> tuple[float, Any]:
        try:
            return self._posterior.log_density(point)
        except Exception as error:
            self._failures = self._failures or [error]
            return np.nan, np.full(len(point), np.nan)

    def expand(self, point: Any) -> Any:
        try:
            return [self._posterior.expand(point)]
        except Exception as error:
            self._failures = self._failures or [error]
            return [np.full(self._posterior.expanded_size, np.nan)]

    def check(self) -> None:
        if self._failures:
            raise self._failures[0] from None


def compile_model(posterior: Posterior) -> Any:
    """What `nutpie.sample` takes."""
    posterior.passing_point(posterior.density, posterior.expansion)
    run, shapes = _Run(posterior), posterior.shapes
    public = from_pyfunc(
        posterior.size,
        lambda: run.log_density,
        lambda *seeds: lambda point: posterior.variables(*run.expand(point)),
        [np.dtype("float64")] * len(shapes),
        list(shapes.values()),
        list(shapes),
        coords=_coordinates(posterior.model, shapes),
        dims=posterior.dims,
        make_initial_point_fn=posterior.start,
        reparameterized_names=posterior.transformed,
    )
    callbacks = (
        posterior.density.callback(run.log_density),
        posterior.expansion.callback(run.expand),
    )
    native = None if None in callbacks else callbacks
    return patches.nutpie_model(public, native, posterior.expanded_size, run.check)


def _coordinates(model: pm.Model, shapes: dict[str, Any]) -> dict[str, Any]:
    """With nutpie's labels for the flat vector."""
    labels = {
        name: range(model.dim_lengths[name].eval(mode="FAST_COMPILE")) if given is None else given
        for name, given in model.coords.items()
    }
    labels["unconstrained_parameter"] = [
        f"{v.name}_{'.'.join(map(str, index))}" if index else v.name
        for v in model.value_vars
        for index in np.ndindex(shapes[v.name])
    ]
    return {name: pandas.Index(each) for name, each in labels.items()}


def sample(
    by_nutpie: Callable[..., Any],
    posterior: Posterior,
    compiled: Callable[[], None],
    **options: Any,
) -> Any:
    """`by_nutpie` is PyMC's own call of nutpie, and `options` are its arguments."""
    patches.patch_nutpie()

    def compile_for_kiln(gradient_backend: str = "pytensor") -> Any:
        if gradient_backend != "pytensor":
            raise ValueError(
                f"Kiln takes its gradients from PyTensor, not from {gradient_backend!r}"
            )
        model = compile_model(posterior)
        compiled()
        return model

    options["compile_kwargs"] = options["compile_kwargs"] | {"kiln": compile_for_kiln}
    try:
        return by_nutpie(**options)
    except RuntimeError as error:
        if "All initialization points failed" in str(error):
            error.add_note(posterior.start_report())
        raise
