"""Quantizes, looks up and multiplies in every format; prints size, error, speed and kernel."""

from __future__ import annotations

import argparse
import math
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

import lowbit
from lowbit._models import open_model
from lowbit._models.roles import why_not_a_matrix
from lowbit.cli.arguments import MODEL_HELP

Array = NDArray[Any]
Row = dict[str, object]

# The keys to show these formats with. The others are shown at their defaults.
KEYS = {
    **{f"int{bits}": ["group=32"] for bits in range(1, 9)},
    "torchao": [f"bits={bits},group=32" for bits in range(1, 9)],
    "fbgemm": ["bits=2", "bits=4", "bits=8", "bits=4,params=front"],
    "deepspeed": ["bits=4", "bits=8", "bits=4,axis=0"],
    "executorch": ["bits=4,group=32"],
}
FORMATS = [
    f"{name}:{keys}" if keys else name for name in lowbit.formats() for keys in KEYS.get(name, [""])
]
COLUMN_GROUP = 64  # with axis=0, DeepSpeed holds only whole groups of this many rows
LOOKUPS = 4096
BATCH = 16
EMBEDDING_WORDS = ("embed", "embd", "wte", "wpe", "shared")
# GPT-2 stores these [in, out], the transpose of a linear layer.
CONV1D_WORDS = ("c_attn", "c_fc", "c_proj")


@dataclass
class Weights:
    name: str
    values: Array

    def __str__(self) -> str:
        return f"{self.name}, {self.values.shape[0]} x {self.values.shape[1]} {self.values.dtype}"


def built_in_weights() -> tuple[Weights, Weights]:
    random = np.random.default_rng(0)
    layer, table = (0.02 * random.standard_normal((n, 4096), np.float32) for n in (4096, 32000))
    return Weights("random, Llama 7B's size", layer), Weights("random, Llama 7B's size", table)


def model_weights(model: str) -> tuple[Weights, Weights]:
    """The largest linear layer and the largest embedding table; either stands in for the other."""
    entries = open_model(model).entries
    matrices = [
        name
        for name, entry in entries.items()
        if len(entry.kind.shape) == 2 and why_not_a_matrix(name, entry.kind) is None
    ]
    if not matrices:
        raise lowbit.Error("it has no f32, f16 or bf16 matrix")
    tables = [name for name in matrices if any(word in name for word in EMBEDDING_WORDS)]
    layers = [name for name in matrices if name not in tables and "lm_head" not in name]

    def largest(names: list[str]) -> Weights:
        name = max(names or matrices, key=lambda name: math.prod(entries[name].kind.shape))
        stored = entries[name].read()
        values = lowbit.dequantize(stored) if isinstance(stored, lowbit.Tensor) else stored
        transposed = any(word in name for word in CONV1D_WORDS)
        return Weights(name, np.ascontiguousarray(values.T) if transposed else values)

    return largest(layers), largest(tables)


def measure(work: Callable[[], Any], repeats: int) -> tuple[Any, float, str]:
    """The result, the median seconds after a first run, and the kernel."""
    with lowbit.trace() as kernels:
        result = work()
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return result, statistics.median(seconds), kernels[0]


def relative_error(found: Array, expected: Array) -> str:
    return f"{np.linalg.norm(found - expected) / (np.linalg.norm(expected) or 1):.2%}"


def size_of(q: lowbit.Tensor) -> Row:
    bits = 8 * q.nbytes / (q.shape[0] * q.shape[1])
    return {"MB": f"{q.nbytes / 1e6:.2f}", "bits": f"{bits:.2f}"}


def table_row(table: Array, format: str) -> Row:
    q, quantize_seconds, quantize_kernel = measure(partial(lowbit.quantize, table, format), 1)
    indices = np.random.default_rng(1).integers(0, len(table), LOOKUPS)
    out = np.empty((LOOKUPS, table.shape[1]), np.float32)
    rows, seconds, kernel = measure(partial(lowbit.embedding, q, indices, out=out), 5)
    return {
        **size_of(q),
        "error": relative_error(rows, table[indices].astype(np.float32)),
        "quantize GB/s": f"{table.nbytes / quantize_seconds / 1e9:.1f}",
        "lookup ns/row": f"{seconds / LOOKUPS * 1e9:.0f}",
        "kernels": f"{quantize_kernel}, {kernel}",
    }


def layer_row(layer: Array, format: str) -> Row:
    q = lowbit.quantize(layer, format)
    packed = lowbit.prepack(q)
    activations: Literal["fp8", "int8"] = "fp8" if format.startswith("fp8") else "int8"
    x = np.random.default_rng(2).standard_normal((BATCH, layer.shape[1]), np.float32)
    _, one_seconds, _ = measure(partial(lowbit.matmul, x[:1], packed, activations), 7)
    y, batch_seconds, kernel = measure(partial(lowbit.matmul, x, packed, activations), 5)
    # einsum, because BLAS's threads would go on spinning through the next format's timings.
    exact = np.einsum("mk,nk->mn", x, layer.astype(np.float32, copy=False))
    return {
        **size_of(q),
        "x": activations,
        "error": relative_error(y, exact),
        "M=1 ms": f"{one_seconds * 1e3:.2f}",
        f"M={BATCH} ms": f"{batch_seconds * 1e3:.2f}",
        "kernel": kernel,
    }


def report(title: str, weights: Weights, row_for: Callable[[Array, str], Row]) -> list[Row]:
    print(f"\n{title}: {weights}", flush=True)
    rows, refusals = [], []
    for format in FORMATS:
        values, label = weights.values, format
        if format.endswith("axis=0") and len(values) % COLUMN_GROUP and len(values) > COLUMN_GROUP:
            values = values[: len(values) // COLUMN_GROUP * COLUMN_GROUP]
            label = f"{format} ({len(values)} rows)"
        try:
            rows.append({"format": label, **row_for(values, format)})
        except lowbit.Error as refusal:
            refusals.append(f"skipped {format}: {refusal}")
    alignment = ("left", *("right" for _ in list(rows[0])[2:]), "left") if rows else None
    print(tabulate(rows, headers="keys", colalign=alignment, disable_numparse=True))
    for line in refusals:
        print(line)
    return rows


def number(row: Row, column: str) -> float:
    return float(str(row[column]).rstrip("%"))


def summarize(layer_rows: list[Row]) -> None:
    print("\nWhat to take from this, for the linear layer:")
    for most_bits in (3.5, 4.5, 8.5):
        fitting = [row for row in layer_rows if number(row, "bits") <= most_bits]
        if not fitting:
            continue
        best = min(fitting, key=lambda row: number(row, "error"))
        print(
            f"- Within {most_bits} bits, {best['format']} loses least: {best['error']},"
            f" and {best['M=1 ms']} ms for one row of x."
        )
    print("- Each further bit about halves the error. For one row of x, time mostly follows size.")
    print("- For a whole model, `lowbit quantize MODEL OUT/ --bits 5.5` chooses for each matrix.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help=MODEL_HELP)
    model = parser.parse_args().model
    try:
        layer, table = model_weights(model) if model else built_in_weights()
    except lowbit.Error as refusal:
        sys.exit(f"cannot use {model}: {refusal}")
    print(f"lowbit {lowbit.__version__} on {lowbit.get_num_threads()} threads.")
    print("Error is RMS, relative to the unquantized result. Bits are per weight, scales included.")
    report("Embedding table", table, table_row)
    summarize(report("Linear layer", layer, layer_row))


if __name__ == "__main__":
    main()
