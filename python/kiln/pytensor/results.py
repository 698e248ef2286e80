"""The draws of Kiln's own sampler in the form that `pm.sample` returns, and a verdict on them."""

import logging
import math
from typing import Any

import numpy as np
from pymc.backends import arviz
from pymc.stats import compute_log_likelihood, compute_log_prior
from xarray import DataTree

import kiln
from kiln.pytensor.posterior import Posterior
from kiln.sampler.diagnostics import rhats
from kiln.sampler.nuts import Statistics

IDATA_KEYS = {"include_transformed", "log_likelihood", "log_prior", "coords", "dims"}
_DTYPES = dict.fromkeys(["n_steps", "tree_depth", "index_in_trajectory"], "int64")
_DTYPES |= dict.fromkeys(["diverging", "reached_max_treedepth"], "bool")
# With nutpie, `pm.sample` gives these names in place of ArviZ's.
_ALIASES = {
    "logp": "lp",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "mean_tree_accept": "acceptance_rate",
}
_MOST_RHAT, _MOST_RHAT_OF_SHORT_CHAINS, _LEAST_JUDGED_DRAWS = 1.01, 1.2, 20
_MOST_SHARE_AT_DEPTH = 0.05

_log = logging.getLogger("pymc")


class Record:
    """The draws so far. Each array has the axes [chain, draw, ...]."""

    def __init__(self, shapes: dict[str, tuple[int, ...]], chains: int, room: int) -> None:
        self.chains, self.room, self.count = chains, room, 0
        self._variables = {name: np.empty((chains, room, *shape)) for name, shape in shapes.items()}
        self._statistics = np.empty((len(Statistics._fields), chains, room))

    def add(self, variables: dict[str, Any], statistics: Any) -> None:
        new = slice(self.count, self.count + statistics.shape[1])
        for name, array in self._variables.items():
            array[:, new] = variables[name]
        self._statistics[:, :, new] = np.moveaxis(statistics, -1, 0)
        self.count = new.stop

    @property
    def variables(self) -> dict[str, Any]:
        return {name: array[:, : self.count] for name, array in self._variables.items()}

    @property
    def statistics(self) -> dict[str, Any]:
        named = zip(Statistics._fields, self._statistics[:, :, : self.count], strict=True)
        return {name: x.astype(_DTYPES.get(name, "float64"), copy=False) for name, x in named}


def recorded_shapes(posterior: Posterior, wishes: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    """Of the variables that are to be returned or judged."""
    spare = (
        () if wishes.get("include_transformed") else {*posterior.transformed} - {*posterior.free}
    )
    return {name: shape for name, shape in posterior.shapes.items() if name not in spare}


def bytes_of_a_draw(posterior: Posterior, wishes: dict[str, Any]) -> int:
    """In the trace, of one chain."""
    sizes = [*map(math.prod, recorded_shapes(posterior, wishes).values())]
    if wishes.get("log_likelihood"):
        sizes += map(np.size, arviz.find_observations(posterior.model).values())
    if wishes.get("log_prior"):
        sizes += (math.prod(posterior.shapes[name]) for name in posterior.free)
    return 8 * (sum(sizes) + len(Statistics._fields) + len(_DTYPES))


def data_tree(
    posterior: Posterior,
    tuning: Record,
    drawn: Record,
    groups: int,
    attributes: dict[str, Any],
    wishes: dict[str, Any],
) -> DataTree:
    """`wishes` are the `idata_kwargs`."""
    model = posterior.model
    coords, dims = arviz.coords_and_dims_for_inferencedata(model)
    coords, dims = coords | wishes.get("coords", {}), posterior.dims | dims | wishes.get("dims", {})
    attributes = attributes | {"superchain_ids": np.arange(drawn.chains) % groups}

    def dataset(arrays: dict[str, Any], **options: Any) -> Any:
        options = {"dims": {name: [*each] for name, each in dims.items()}} | options
        return arviz.dict_to_dataset_drop_incompatible_coords(
            arrays, inference_library=kiln, coords=coords, check_conventions=False, **options
        )

    tree = {
        "constant_data": dataset(arviz.find_constants(model), sample_dims=[]),
        "observed_data": dataset(arviz.find_observations(model), sample_dims=[]),
    }
    for prefix, record in {"": drawn, **({"warmup_": tuning} if tuning.room else {})}.items():
        variables, statistics = record.variables, record.statistics
        free = {n: variables.pop(n) for n in posterior.transformed if n in variables}
        if free and wishes.get("include_transformed"):
            tree[f"{prefix}unconstrained_posterior"] = dataset(free)
        statistics |= {alias: statistics[name] for alias, name in _ALIASES.items()}
        tree[f"{prefix}posterior"] = dataset(variables, attrs=attributes)
        tree[f"{prefix}sample_stats"] = dataset(statistics, dims={}, attrs=attributes)
    trace = DataTree.from_dict(tree)
    for key, add in ("log_likelihood", compute_log_likelihood), ("log_prior", compute_log_prior):
        if names := wishes.get(key):
            add(trace, var_names=None if names is True else names, model=model, progressbar=False)
    return trace


def _worst_rhats(posterior: Posterior, drawn: Record, groups: int) -> list[tuple[float, str]]:
    """For each kind that `rhats` gives, with the name of the free variable that has it."""
    variables, half, found = drawn.variables, drawn.count // 2, []
    for name in posterior.free:
        draws = variables[name]
        if groups == drawn.chains:  # The halves of a chain that still drifts differ too.
            draws = np.vstack([draws[:, :half], draws[:, -half:]])
        both = rhats(draws, len(draws) if groups == drawn.chains else groups)
        # It is NaN for an element that is constant, as a triangular matrix has.
        found.append([(np.nanmax(np.append(each, 1)), name) for each in both])
    return [max(kind) for kind in zip(*found, strict=True)]


def judge(posterior: Posterior, drawn: Record, groups: int) -> None:
    """Tells PyMC's log, as its own sampler does."""
    statistics = drawn.statistics
    if divergences := statistics["diverging"].sum():
        _log.error(
            f"There were {divergences} divergences in {statistics['diverging'].size} draws after "
            "tuning. Increase `target_accept` or reparameterize."
        )
    if drawn.count and (share := statistics["reached_max_treedepth"].mean()) > _MOST_SHARE_AT_DEPTH:
        _log.warning(
            f"{share:.0%} of the draws reached the maximum tree depth. Increase `max_treedepth`, "
            "pass nuts={'adaptation': 'low_rank'}, or reparameterize."
        )
    if drawn.count < _LEAST_JUDGED_DRAWS:
        return
    nested, plain = _worst_rhats(posterior, drawn, groups)
    is_nested = groups < drawn.chains
    tests = [("nested R-hat", nested, _MOST_RHAT), ("R-hat", plain, _MOST_RHAT_OF_SHORT_CHAINS)]
    for kind, (value, name), limit in tests if is_nested else [("R-hat", plain, _MOST_RHAT)]:
        if value > limit:
            _log.warning(
                f"The chains disagree: the {kind} of {name} is {value:.3f}, above {limit}. "
                "Increase `tune` and `draws`, or look for more than one mode."
            )
            break
    if is_nested:
        _log.info(
            f"These are {drawn.chains} chains from {groups} starts. Short chains raise the usual "
            f"R-hat even when all is well, so judge them by nested R-hat, here {nested[0]:.3f} "
            "at worst: arviz.rhat_nested(trace, superchain_ids=trace.posterior.superchain_ids)"
        )
