"""Draws docs/speed.svg from the tables of docs/performance.md, which are its only source."""

from __future__ import annotations

import re
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
PAGE = (DOCS / "performance.md").read_text()
MATMULS = {
    "int4\nvs q4_0": "int4:group=32 | ggml",
    "q4_k": "q4_k | ggml",
    "mx4\nvs mxfp4": "mx4 | ggml",
    "int3\nvs q3_K": "int3:group=32 | ggml",
    "int2\nvs q2_K": "int2:group=32,zeros=yes | ggml",
    "q6_k": "q6_k | ggml",
    "int8\nvs q8_0": "int8:group=32 | ggml",
}
BAGS = {f"{bits} bits": f"{bits} | 4194304" for bits in (2, 4, 8)}


def ratios(start: str) -> list[float]:
    """Those in the first row that starts so."""
    row = next(line for line in PAGE.splitlines() if line.startswith(f"| {start}"))
    return [float(ratio) for ratio in re.findall(r"(\d+\.\d+)x", row)]


def draw(axes: Axes, title: str, rows: dict[str, str], series: list[str]) -> None:
    speeds = np.array([ratios(start) for start in rows.values()])
    colours = matplotlib.colormaps["Blues"](np.linspace(0.4, 0.95, len(series)))
    width = 0.8 / len(series)
    for i, name in enumerate(series):
        places = np.arange(len(rows)) + (i - (len(series) - 1) / 2) * width
        axes.bar(places, speeds[:, i], width, label=name, color=colours[i])
    axes.axhline(1, color="firebrick", linewidth=1)
    axes.set_xticks(range(len(rows)), list(rows))
    axes.set_title(title, loc="left")
    axes.legend(
        ncols=len(series), frameon=False, loc="upper center", columnspacing=0.8, handlelength=1
    )
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "lowbit", "font.size": 9})
    figure = Figure(figsize=(9, 3), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(2, 1))
    draw(left, "Matmul against ggml, 4096 x 4096", MATMULS, [f"M = {m}" for m in (1, 4, 16, 128)])
    draw(right, "Bags against FBGEMM, 4 M rows", BAGS, [f"D = {d}" for d in (64, 128, 256)])
    left.set(ylabel="times the peer's speed", ylim=(0, 4.6))
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
