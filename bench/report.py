"""The table and the chart of a run."""

from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from measure import Figures


@dataclass(frozen=True)
class Row:
    name: str
    floor_microseconds: float  # 0 if memory is not the limit.
    figures: dict[str, Figures]  # By library.

    @property
    def speedup(self) -> float | None:
        """Kiln's, over the fastest peer."""
        peers = [f.microseconds for name, f in self.figures.items() if name != "kiln"]
        return min(peers) / self.figures["kiln"].microseconds if peers else None


def _cells(row: Row, libraries: list[str]) -> list[str]:
    figures = [row.figures.get(library) for library in libraries]
    floor = row.floor_microseconds / row.figures["kiln"].microseconds
    peaks = [f.peak_bytes / 2**20 for f in figures if f and f.peak_bytes is not None]
    return [
        row.name,
        *(f"{f.microseconds:,.{0 if f.microseconds >= 100 else 1}f}" if f else "" for f in figures),
        f"{row.speedup:.2f}" if row.speedup else "",
        f"{floor:.0%}" if floor else "",
        " / ".join(f"{f.first_seconds:.2f}" for f in figures[:3] if f),
        " / ".join(f"{peak:,.{0 if peak >= 10 else 2}f}" for peak in peaks),
    ]


def table(rows: list[Row]) -> str:
    libraries = list(dict.fromkeys(library for row in rows for library in row.figures))
    head = ["Workload", *(f"{library}, µs" for library in libraries)]
    head += ["Speed-up", "Of copy rate", "First result, s", "Peak, MiB"]
    lines = [head, ["---", *["--:"] * (len(head) - 1)], *(_cells(row, libraries) for row in rows)]
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    if speedups := [row.speedup for row in rows if row.speedup]:
        text += (
            f"\nSpeed-up over the faster peer: {geometric_mean(speedups):.2f} by geometric mean."
        )
    for peer in ("jax", "inductor"):
        both = [row.figures for row in rows if peer in row.figures]
        if ratios := [f["kiln"].first_seconds / f[peer].first_seconds for f in both]:
            text += f" First result in {geometric_mean(ratios):.3f} of {peer}'s time."
    return text + "\n"


def draw_chart(rows: list[Row], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    speedups = {row.name: row.speedup for row in rows if row.speedup}
    figure = Figure(figsize=(7, 1.2 + 0.28 * len(speedups)), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:blue" if speedup >= 1 else "tab:red" for speedup in speedups.values()]
    bars = axes.barh(list(speedups), [s - 1 for s in speedups.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{speedup:.2f}" for speedup in speedups.values()], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(x=0.15)
    axes.use_sticky_edges = False
    axes.invert_yaxis()
    axes.set(title=title, xlabel="Kiln's speed-up over the faster of JAX and Inductor")
    figure.savefig(path, dpi=100)
