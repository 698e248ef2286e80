"""How Kiln's time on the large workloads grows with ten times the data, and falls with threads."""

import argparse

from kiln import _native
from libraries import prepare_kiln
from measure import measure
from tensor_suite import SUITE
from workload import Workload

SMALL = ("exp_vector", "hierarchical_small", "mlp_adam_step")


def microseconds(work: Workload, device: str) -> float:
    return measure(work, prepare_kiln(work, device))[0].microseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", nargs="+", default=["cpu"])
    parser.add_argument("--threads", nargs="+", type=int, default=[], help="on a tenth of the data")
    arguments = parser.parse_args()
    titles = [f"{device}, µs: a tenth, all, ratio" for device in arguments.devices]
    titles += [f"{count} threads, µs" for count in arguments.threads]
    print(f"| Workload | {' | '.join(titles)} |\n|---|{'--:|' * len(titles)}")
    for name in (name for name in SUITE if name not in SMALL):
        tenth, whole = SUITE[name](10), SUITE[name](1)
        cells = []
        for device in arguments.devices:
            short, long = microseconds(tenth, device), microseconds(whole, device)
            cells.append(f"{short:,.0f}, {long:,.0f}, {long / short:.1f}")
        for count in arguments.threads:
            _native.set_thread_count(count)
            cells.append(f"{microseconds(tenth, 'cpu'):,.0f}")
        _native.set_thread_count(0)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
