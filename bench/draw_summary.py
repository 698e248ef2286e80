"""Draws the README's chart, docs/speed.svg, from the tables of docs/performance.md."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

DOCS = Path(__file__).resolve().parents[1] / "docs"
Table = list[list[str]]


@dataclass
class Strip:
    """The speed-ups of one set of programs on one device."""

    dots: list[float]
    mean: float


def tables_by_heading(page: str) -> dict[str, list[Table]]:
    """Each table comes under its own heading, and under the main heading above that."""
    found: dict[str, list[Table]] = {}
    main = heading = ""
    for paragraph in page.split("\n\n"):
        if paragraph.startswith("#"):
            heading = paragraph.lstrip("# ")
            main = heading if paragraph.startswith("## ") else main
        elif paragraph.startswith("|"):
            head, _, *rows = paragraph.strip().splitlines()
            table = [[cell.strip() for cell in line[1:-1].split("|")] for line in (head, *rows)]
            for name in {main, heading}:
                found.setdefault(name, []).append(table)
    return found


def numbers(cell: str) -> list[float]:
    found = re.findall(r"(?<![\w.])\d[\d,]*(?:\.\d+)?", cell)
    return [float(number.replace(",", "")) for number in found]


def strip_of(dots: list[float]) -> Strip:
    return Strip(dots, geometric_mean(dots))


def speed_ups(tables: list[Table], which: int = 0) -> Strip:
    """From each table's first column of that name, or with `which` its second."""
    dots = []
    for head, *rows in tables:
        column = [i for i, name in enumerate(head) if name == "Speed-up"][which]
        dots += [numbers(row[column])[0] for row in rows if row[0] != "Geometric mean"]
    return strip_of(dots)


def ratios(table: Table, own: int, peer: int) -> list[float]:
    """The peer's time over Kiln's, in each row that has both."""
    return [numbers(row[peer])[0] / numbers(row[own])[0] for row in table[1:] if row[own]]


def rows_of(page: str) -> list[tuple[str, str, Strip | None, Strip]]:
    """A title, the peers, and the strips of the GPU and the CPU."""
    tables = tables_by_heading(page)
    on_cpu, on_gpu = (Strip(numbers(row[3]), float(row[2])) for row in tables["NPBench"][0][1:])
    whole = tables["Whole programs"]
    networks, (calls, host_calls) = tables["Networks"], tables["Single calls"]
    return [
        ("NPBench: mean and worst only", "JAX; on the CPU, NumPy or Numba", on_gpu, on_cpu),
        ("Other NumPy loops", "NumPy or Numba", None, speed_ups(tables["Twenty others"])),
        (
            "Tensor workloads",
            "JAX or Inductor",
            speed_ups(tables["GPU"]),
            speed_ups(tables["CPU"]),
        ),
        ("Whole programs", "JAX", speed_ups(whole), speed_ups(whole, 1)),
        (
            "Networks and single calls",
            "JAX, Inductor, NumPy or Numba",
            strip_of(speed_ups(networks).dots + ratios(calls, 1, 2)),
            strip_of(speed_ups(networks, 1).dots + ratios(calls, 3, 4) + ratios(host_calls, 1, 2)),
        ),
    ]


LABELS, PANEL, GAP, TOP, ROW = 230, 290, 30, 56, 38
LEAST, MOST = 0.005, 1000


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def line(x: float, top: float, bottom: float, colour: str, width: int = 1) -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke="{colour}" stroke-width="{width}"/>'


def panel(left: int, title: str, strips: list[Strip | None]) -> list[str]:
    def x_of(ratio: float) -> float:
        return left + PANEL * math.log(ratio / LEAST) / math.log(MOST / LEAST)

    bottom = TOP + ROW * len(strips)
    marks = [text(x_of(1), TOP - 8, title, 'text-anchor="middle" font-weight="bold"')]
    for tick in (0.01, 0.1, 1, 10, 100):
        marks.append(line(x_of(tick), TOP, bottom, "#555" if tick == 1 else "#ddd"))
        marks.append(text(x_of(tick), bottom + 16, f"{tick:g}×", 'text-anchor="middle"'))
    for row, strip in enumerate(strips):
        middle = TOP + ROW * row + ROW // 2
        if strip is None:
            continue
        for i, dot in enumerate(sorted(strip.dots)):
            colour = "#1f6fb5" if dot >= 1 else "#d1495b"
            place = f'cx="{x_of(dot):.1f}" cy="{middle + i * 2 % 5 * 4 - 8}"'
            marks.append(f'<circle {place} r="3" fill="{colour}" opacity=".7"/>')
        marks.append(line(x_of(strip.mean), middle - 14, middle + 14, "#111", 3))
    return marks


def chart(page: str) -> str:
    rows = rows_of(page)
    width, height = LABELS + 2 * PANEL + GAP, TOP + ROW * len(rows) + 26
    legend = (
        "Kiln's speed-up over the fastest peer. A dot is a program, and a bar a geometric mean."
    )
    marks = [f'<rect width="{width}" height="{height}" fill="#fff"/>', text(10, 20, legend)]
    for row, (title, peers, _, _) in enumerate(rows):
        marks.append(text(10, TOP + ROW * row + 16, title, 'font-weight="bold"'))
        marks.append(text(10, TOP + ROW * row + 31, peers, 'fill="#555" font-size="11"'))
    marks += panel(LABELS, "H200", [row[2] for row in rows])
    marks += panel(LABELS + PANEL + GAP, "CPU", [row[3] for row in rows])
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, *marks, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(chart((DOCS / "performance.md").read_text()))
