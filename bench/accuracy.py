"""The RMS error of lowbit's searches beside ggml's own encoders, on real weights."""

from __future__ import annotations

import ctypes
import math
import time
from pathlib import Path

import gguf
import numpy as np
from tabulate import tabulate

import lowbit
from lowbit._arrays import Array
from lowbit._models import open_model
from lowbit._models.roles import why_not_a_matrix

MODELS = ("distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L6-v2")
MATCHES = (
    ("int4:group=32", None, "Q4_0"),
    ("int4:group=32", "mse", "Q4_0"),
    ("q2_k", None, "Q2_K"),
    ("q3_k", None, "Q3_K"),
    ("q4_k", None, "Q4_K"),
    ("q5_k", None, "Q5_K"),
    ("q6_k", None, "Q6_K"),
    ("iq4_nl", None, "IQ4_NL"),
    ("iq4_xs", None, "IQ4_XS"),
)
GGML = ctypes.CDLL(str(next((Path(__file__).parents[1] / "build/ggml").rglob("libggml-base.so"))))


def by_ggml(x: Array, name: str) -> lowbit.Tensor:
    kind = gguf.GGMLQuantizationType[name]
    blocks = np.empty(gguf.quant_shape_to_byte_shape(x.shape, kind), np.uint8)
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in (x, blocks))
    GGML.ggml_quantize_chunk(int(kind), *pointers, *map(ctypes.c_int64, (0, *x.shape)), None)
    return lowbit.wrap(name, x.shape, blocks)


def squared_error(q: lowbit.Tensor, x: Array) -> float:
    return float(np.sum(np.square(lowbit.dequantize(q) - x), dtype=np.float64))


def compare(matrices: list[Array], format: str, search: str | None, peer: str) -> list[object]:
    block, _ = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[peer]]
    held = [x for x in matrices if x.shape[1] % block == 0]
    errors, seconds = np.zeros(2), np.zeros(2)
    for x in held:
        times = [time.perf_counter()]
        ours = lowbit.quantize(x, format, search=search)
        times.append(time.perf_counter())
        theirs = by_ggml(x, peer)
        seconds += np.diff([*times, time.perf_counter()])
        errors += [squared_error(ours, x), squared_error(theirs, x)]
    nanoseconds = 1e9 * seconds / sum(x.size for x in held)
    return [format, search, peer, len(held), math.sqrt(errors[0] / errors[1]) - 1, *nanoseconds]


def main() -> None:
    lowbit.set_num_threads(1)
    headers = (
        "format",
        "search",
        "ggml's type",
        "tensors",
        "error against ggml's",
        "ns a weight",
        "ggml's ns",
    )
    for model in MODELS:
        entries = open_model(model).entries.items()
        matrices = [
            np.array(e.read(), np.float32)
            for name, e in entries
            if not why_not_a_matrix(name, e.kind)
        ]
        rows = [compare(matrices, *match) for match in MATCHES]
        print(f"\nError against ggml's on {model}\n")
        print(tabulate(rows, headers, "github", floatfmt=("", "", "", "", "+.1%", ".1f", ".1f")))


if __name__ == "__main__":
    main()
