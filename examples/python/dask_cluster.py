"""A function compiled here runs on Dask's workers, which compile nothing and need no cache."""

from typing import Any

import kiln
import numpy as np
from distributed import Client, LocalCluster


@kiln.jit
def row_norms(x: Any) -> Any:
    return np.sqrt(np.sum(x * x, axis=1))


if __name__ == "__main__":
    blocks = list(np.random.default_rng(0).normal(size=(6, 1000, 8)))
    row_norms(blocks[0])  # From now on, a pickle of the function holds this module.

    options: dict[str, Any] = {"dashboard_address": None, "env": {"KILN_CACHE": "off"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        with Client(cluster) as client:
            norms = client.gather(client.map(row_norms, blocks))
            counts = client.run(kiln.stats).values()

    np.testing.assert_allclose(norms, np.linalg.norm(blocks, axis=2), rtol=1e-14)
    totals = {name: sum(count[name] for count in counts) for name in kiln.stats()}
    print("On the workers:", totals)
    assert totals["compiles"] == totals["cache_hits"] == 0 < totals["launches"]
