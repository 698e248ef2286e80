"""Whether many short chains agree."""

from typing import Any

import numpy as np


def rhats(draws: Any, groups: int) -> tuple[Any, Any]:
    """Of each element of [chain, draw, ...], R-hat over the groups, and over the chains.

    The first is the nested R-hat of Margossian and others. It falls to 1 once the chains have
    forgotten their starts, however short they are. The second falls only as each chain grows long,
    but it also sees chains that left one start for different modes.
    """
    means, within = draws.mean(axis=1), draws.var(axis=1, ddof=1).mean(axis=0)
    grouped = means.reshape(-1, groups, *means.shape[1:])
    in_groups = within + (grouped.var(axis=0, ddof=1).mean(axis=0) if len(grouped) > 1 else 0)
    with np.errstate(all="ignore"):
        nested = np.sqrt(1 + grouped.mean(axis=0).var(axis=0, ddof=1) / in_groups)
        return nested, np.sqrt(1 - 1 / draws.shape[1] + means.var(axis=0, ddof=1) / within)
