"""Drawing `compare`'s results against size."""

from __future__ import annotations

from pathlib import Path
from typing import Any

# A result's key, its axis's label, and what it is multiplied by.
_BITS = ("bits_per_weight", "bits per weight", 1)
_ERROR = ("relative_rms_error", "relative RMS error, %", 100)
_MEGABYTES = ("model_megabytes", "MB", 1)
_ON_TEXT = [("kl_divergence", "KL divergence from f32", 1), ("perplexity", "perplexity", 1)]


def plot(results: list[dict[str, Any]], title: str, path: Path, kind: str) -> None:
    from matplotlib.figure import Figure  # it takes a second to import

    has_text = any("perplexity" in row for row in results)
    (size, size_label, _), measures = (_MEGABYTES, _ON_TEXT) if has_text else (_BITS, [_ERROR])
    points = sorted(
        (row for row in results if row.get(size) is not None), key=lambda row: row[size]
    )
    figure = Figure(figsize=(4 + 5 * len(measures), 6), layout="constrained")
    figure.suptitle(title)
    for place, (key, label, factor) in enumerate(measures):
        axes = figure.add_subplot(1, len(measures), place + 1, xlabel=size_label, ylabel=label)
        for i, row in enumerate(points):
            name = row["format"] if place == 0 else None
            axes.scatter(row[size], factor * row[key], label=name, marker="osD^v"[i // 10 % 5])
        if points and all(row[key] > 0 for row in points):
            axes.set_yscale("log")
        axes.grid(alpha=0.3, which="both")
    if points:
        figure.legend(loc="outside right upper", fontsize="small")
    figure.savefig(path, format=kind)
