"""The function that NUTS calls, a point to call it at, and the arguments that the scripts share."""

import argparse
from typing import Any

import applied_models
import core_models
import further_models
import gallery_models
import numpy as np
import pymc as pm
import pytensor

CATALOGUES = {
    "core": core_models.MODELS,
    "further": further_models.MODELS,
    "gallery": gallery_models.MODELS,
    "applied": applied_models.MODELS,
}
MODELS = {name: build for group in CATALOGUES.values() for name, build in group.items()}
GROUPS = CATALOGUES | {"all": MODELS}


def add_models_option(parser: argparse.ArgumentParser, default: str) -> None:
    choices = [*GROUPS, *MODELS]
    parser.add_argument("--only", nargs="+", default=[default], choices=choices, metavar="NAME")


def chosen_models(arguments: argparse.Namespace) -> list[str]:
    return [name for choice in arguments.only for name in GROUPS.get(choice, [choice])]


def point_of(model: pm.Model) -> dict[str, Any]:
    """Near the initial point, where terms could cancel. PyTensor's Python mode finds it."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        centre = model.initial_point(random_seed=0)
    rng = np.random.default_rng(0)
    names = [variable.name for variable in model.value_vars]
    return {name: centre[name] + rng.uniform(-0.2, 0.2, centre[name].shape) for name in names}


def flattened(point: dict[str, Any]) -> Any:
    return np.concatenate([np.ravel(part) for part in point.values()])


def compile_density(model: pm.Model, point: dict[str, Any], mode: Any) -> Any:
    """From the flat vector of parameters to the log-density and its gradient."""
    wrapper = model.logp_dlogp_function(ravel_inputs=True, initial_point=point, mode=mode)
    function = wrapper._pytensor_function
    function.trust_input = True
    return function


def disagreement(found: Any, expected: Any) -> float:
    """The worst error of a log-density and gradient, relative to each element, or to 1 if less."""
    errors = [
        np.abs(a - b) / np.maximum(np.abs(b), 1) for a, b in zip(found, expected, strict=True)
    ]
    return float(np.max(np.concatenate([np.ravel(error) for error in errors])))
