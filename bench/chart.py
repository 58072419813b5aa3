"""Draws docs/speed.svg from bench/results."""

from __future__ import annotations

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from recorded import matmul_rows, tables

DOCS = Path(__file__).parents[1] / "docs"
XEON, ZEN_3 = "GenuineIntel-6-167-avx512_vnni", "AuthenticAMD-25-1-avx2"
MATMULS = ("q4_0", "q8_0", "q2_k", "q4_k", "q6_k", "iq4_xs", "gguf_mxfp4")


def draw(axes: Axes, title: str, rows: dict[str, list[float]], series: list[str]) -> None:
    speeds = np.array(list(rows.values()))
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


def draw_matmul(axes: Axes) -> None:
    rows = matmul_rows(XEON)
    cells = {
        format: [cell for cell in rows["prepacked", format, "4096 x 4096"] if cell["threads"] == 1]
        for format in MATMULS
    }
    draw(
        axes,
        "Matmul against the fastest peer, Xeon with AMX",
        {format: [cell["speedup"] for cell in row] for format, row in cells.items()},
        [f"M = {cell['m']}" for cell in cells[MATMULS[0]]],
    )


def draw_bags(axes: Axes) -> None:
    columns, *rows = tables(ZEN_3)["Bags in 4194304 rows: speed against FBGEMM's"]
    speeds: dict[str, list[float]] = {}
    for row in rows:
        speed = row[columns.index("bags of 40")].removesuffix("x")
        speeds.setdefault(f"{row[0]} bits", []).append(float(speed))
    first, *others = dict.fromkeys(row[1] for row in rows)
    draw(axes, "Bags against FBGEMM, 4 M rows, Zen 3", speeds, [f"D = {first}", *others])


def main() -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "lowbit", "font.size": 9})
    figure = Figure(figsize=(9, 3), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(2, 1))
    draw_matmul(left)
    draw_bags(right)
    left.set(ylabel="times the peer's speed", ylim=(0, 5))
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
