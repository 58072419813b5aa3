"""Show what each format would do to a model: its size, its error and its speed."""

from __future__ import annotations

import argparse
import json
import math
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

import lowbit
from lowbit import _tensor
from lowbit._arrays import Array
from lowbit._entries import Entry, Quantized
from lowbit._files import replacing
from lowbit._matmul import usual_activations
from lowbit._models.model import Model
from lowbit._models.roles import why_not_a_matrix
from lowbit._quantize import SEARCHES
from lowbit._recipes.matrices import tensor_scale_for, why_not_shape
from lowbit.cli import arguments
from lowbit.cli.compare_on_text import Trials
from lowbit.cli.compare_plot import plot
from lowbit.cli.listing import print_reasons, progress

# The keys that people give these formats. The others are compared at their defaults.
USUAL_KEYS = {
    **{f"int{bits}": ["group=32"] for bits in range(1, 9)},
    "int2": ["group=32,zeros=yes"],
    "int4": ["group=128", "group=32"],
    "torchao": ["bits=4,group=32"],
    "executorch": ["bits=4,group=32"],
    "fbgemm": ["bits=4", "bits=8"],
    "deepspeed": ["bits=4"],
}
FORMATS = [
    f"{name}:{keys}" if keys else name
    for name in lowbit.formats()
    for keys in USUAL_KEYS.get(name, [""])
]
# Running a model takes longer, so by default only these are tried on a text.
FORMATS_ON_TEXT = [f"int{bits}:group=32" for bits in (4, 5, 6, 8)]
BATCHES = (1, 16)
SLAB_VALUES = 1 << 18  # errors are summed a few rows at a time


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument(
        "--format",
        action="append",
        help="may be repeated; default: every format, or with --text a few",
    )
    parser.add_argument("--search", choices=SEARCHES, help="for the integer formats")
    parser.add_argument("--json", action="store_true", help="print JSON, and not a table")
    parser.add_argument(
        "--plot",
        nargs="?",
        type=Path,
        const=Path("lowbit-compare.png"),
        metavar="FILE",
        help="draw error, or with --text divergence and perplexity, against size;"
        " as PNG, SVG or PDF; default: %(const)s",
    )
    parser.add_argument("--threads", type=int, default=0, help="default: every usable CPU")
    text = parser.add_argument_group("running a language model, which needs transformers")
    text.add_argument(
        "--text", type=Path, metavar="FILE", help="add KL divergence and perplexity on this text"
    )
    text.add_argument(
        "--windows",
        type=int,
        default=6,
        help="the most of 512 tokens to take; default: %(default)s",
    )
    text.add_argument(
        "--bits",
        type=float,
        action="append",
        default=[],
        metavar="B",
        help="also try `quantize --bits B`; may be repeated",
    )
    text.add_argument(
        "--calibration", type=Path, metavar="STATS", help="quantize the model with these"
    )


def _slabs(shape: tuple[int, ...]) -> Iterator[slice]:
    rows = max(SLAB_VALUES // shape[1], 1)
    return (slice(top, min(top + rows, shape[0])) for top in range(0, shape[0], rows))


def _sum_of_squares(values: Array) -> float:
    wide = values.astype(np.float64).reshape(-1)
    return float(np.einsum("i,i->", wide, wide))  # BLAS's threads would spin through the timings


def _matmul_seconds(packed: lowbit.Tensor, m: int) -> float:
    x = np.random.default_rng(m).standard_normal((m, packed.shape[1]), np.float32)
    out = np.empty((m, packed.shape[0]), np.float32)
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        lowbit.matmul(x, packed, usual_activations(packed.format), out=out)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


@dataclass
class Tally:
    """One format's totals, over the tensors that it holds."""

    label: str
    format: str
    search: str | None
    tensors: int = 0
    weights: int = 0
    nbytes: int = 0
    signal: float = 0
    noise: float = 0
    quantize_seconds: float = 0
    matmul_seconds: dict[int, float] = field(default_factory=lambda: dict.fromkeys(BATCHES, 0.0))
    skipped: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, values: Array, signal: float) -> None:
        if reason := why_not_shape(self.format, values.shape):
            self.skipped[name] = reason
            return
        start = time.perf_counter()
        try:
            q = lowbit.quantize(
                values, self.format, search=self.search, tensor_scale=tensor_scale_for(self.format)
            )
        except lowbit.Error as refusal:
            if refusal.status != "LOWBIT_UNREPRESENTABLE":
                raise
            self.skipped[name] = str(refusal)
            return
        self.quantize_seconds += time.perf_counter() - start
        self.tensors += 1
        self.weights += values.size
        self.nbytes += q.nbytes
        self.signal += signal
        for rows in _slabs(values.shape):
            found = lowbit.embedding(q, np.arange(rows.start, rows.stop))
            self.noise += _sum_of_squares(found - values[rows].astype(np.float32, copy=False))
        packed = lowbit.prepack(q)
        for m in BATCHES:
            self.matmul_seconds[m] += _matmul_seconds(packed, m)

    def result(self) -> dict[str, Any]:
        figures = {
            "bits_per_weight": 8 * self.nbytes / max(self.weights, 1),
            "relative_rms_error": math.sqrt(self.noise / (self.signal or 1)),
            "quantize_seconds": self.quantize_seconds,
            **{f"matmul_ms_m{m}": 1e3 * seconds for m, seconds in self.matmul_seconds.items()},
        }
        return {
            "format": self.label,
            "search": self.search,
            "tensors": self.tensors,
            "weights": self.weights,
            "bytes": self.nbytes,
            **(figures if self.tensors > 0 else dict.fromkeys(figures)),
            "skipped": self.skipped,
        }


def _tally_for(label: str, search: str | None) -> Tally:
    format = _tensor.full_name(label, (0, 0))
    has_floats = "fp" in format or format.startswith("mx")
    return Tally(label, format, None if has_floats else search)


def _matrix_of(entry: Entry) -> Array:
    if isinstance(entry.kind, Quantized) and entry.kind.is_transposed:
        return entry.values().swapaxes(-1, -2).reshape(entry.kind.matrix_shape)
    return entry.values().reshape(-1, entry.kind.shape[-1])


def _measure(model: Model, tallies: list[Tally]) -> dict[str, str]:
    """Gives the tensors that no format was tried on, each with the reason."""
    reasons = {name: why_not_a_matrix(name, entry.kind) for name, entry in model.entries.items()}
    skipped = {**model.unreadable, **{name: why for name, why in reasons.items() if why}}
    wanted = {name: entry for name, entry in model.entries.items() if name not in skipped}
    weights = sum(math.prod(entry.kind.shape) for entry in wanted.values())
    with progress(weights * len(tallies)) as bar:
        for name, entry in wanted.items():
            values = _matrix_of(entry)
            signal = sum(_sum_of_squares(values[rows]) for rows in _slabs(values.shape))
            if not math.isfinite(signal):
                skipped[name] = "has a NaN or an Inf"
            for tally in tallies:
                if name not in skipped:
                    tally.add(name, values, signal)
                bar.update(values.size)
    if wanted.keys() <= skipped.keys():
        first = next((f" ({name}: {why})" for name, why in skipped.items()), "")
        raise lowbit.Error(f"the model has no matrix that can be compared{first}")
    return skipped


def _print(results: list[dict[str, Any]], skipped: dict[str, str]) -> None:
    columns = {
        "format": ("format", ""),
        "tensors": ("tensors", ""),
        "bits_per_weight": ("bits", ".2f"),
        "relative_rms_error": ("error", ".2%"),
        "quantize_seconds": ("quantize s", ".2f"),
        **{f"matmul_ms_m{m}": (f"M={m} ms", ".2f") for m in BATCHES},
    }
    if any("perplexity" in row for row in results):
        columns |= {
            "model_megabytes": ("MB", ".1f"),
            "kl_divergence": ("KL", ".4f"),
            "perplexity": ("perplexity", ".2f"),
        }
    headers, styles = zip(*columns.values(), strict=True)
    print(
        tabulate([[row.get(key) for key in columns] for row in results], headers, floatfmt=styles)
    )
    print(
        "\nBits include scales. Error is RMS, relative to the weights'."
        " Times are for all of a row's"
        f" tensors, on {lowbit.get_num_threads()} threads of {lowbit.device_name()}.\n"
    )
    print_reasons("Skipped", skipped)
    for row in results:
        print_reasons(f"{row['format']} skipped", row["skipped"])


def _report(options: argparse.Namespace) -> list[dict[str, Any]]:
    if options.text is None and (options.bits or options.calibration):
        raise lowbit.Error("--bits and --calibration are for --text, which is not given")
    usual = FORMATS if options.text is None else [] if options.bits else FORMATS_ON_TEXT
    tallies = [_tally_for(label, options.search) for label in options.format or usual]
    model = arguments.model_of(options)
    trials = None if options.text is None else Trials(model, options)
    skipped = _measure(model, tallies)
    results = [tally.result() for tally in tallies]
    on_text = {}
    if trials is not None:
        trials.add_to(results, options.bits)
        on_text = {"float_perplexity": trials.float_perplexity}
    if options.json:
        machine = {"device": lowbit.device_name(), "threads": lowbit.get_num_threads()}
        report = {
            "model": options.model,
            **machine,
            **on_text,
            "formats": results,
            "skipped": skipped,
        }
        print(json.dumps(report, indent=2))
        return results
    _print(results, skipped)
    if trials is not None:
        print(f"In f32 its perplexity is {trials.float_perplexity:.2f}. KL is from f32, a token.")
    return results


def run(options: argparse.Namespace) -> None:
    lowbit.set_num_threads(options.threads)
    if options.plot is None:
        _report(options)
        return
    kind = options.plot.suffix.lower().removeprefix(".")
    if kind not in ("png", "svg", "pdf"):
        raise lowbit.Error(f"the plot is {options.plot}, but must end in .png, .svg or .pdf")
    with replacing(options.plot) as draft:  # first, so that a bad path costs no waiting
        plot(_report(options), options.model, draft, kind)
