"""Quantize and dequantize beside a plain copy of the f32 side."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from timing import medians, print_head, print_row

import lowbit

Array = NDArray[Any]

ROWS, COLS = 16384, 4096  # 256 MB of f32
FORMATS = (
    "torchao",
    "torchao:group=32",
    "mx4",
    "fbgemm",
    "fbgemm:bits=8",
    "fp8_e4m3",
    "deepspeed",
    "deepspeed:bits=4",
    *("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "gguf_mxfp4", "iq4_nl"),
    *("mxfp4", "mxfp8_e4m3", "mxfp8_e5m2", "nvfp4"),
)


def check(x: Array, decoded: Array) -> None:
    error = np.linalg.norm(decoded[::97] - x[::97]) / np.linalg.norm(x[::97])
    if not error < 0.2:
        sys.exit(f"a round trip is off by {error:.0%}")


def against_a_copy(format: str, x: Array, out: Array) -> list[str]:
    q = lowbit.quantize(x, format)
    out[:] = 0
    check(x, lowbit.dequantize(q, out=out))
    copy, dequantize, quantize = medians(
        [
            lambda _: np.copyto(out, x),
            lambda _: lowbit.dequantize(q, out=out),
            lambda _: lowbit.quantize(x, out=q),
        ],
        1,
    )
    speeds = (f"{copy / seconds:.2f}x" for seconds in (dequantize, quantize))
    return [f"`{format}`", f"{copy * 1e3:.0f}", *speeds]


def row_padding(x: Array) -> list[str]:
    ragged = np.ascontiguousarray(x[:, :4081])
    q, ragged_q = lowbit.quantize(x, "mx4"), lowbit.quantize(ragged, "mx4")
    check(ragged, lowbit.dequantize(ragged_q))
    whole, padded = medians(
        [lambda _: lowbit.quantize(x, out=q), lambda _: lowbit.quantize(ragged, out=ragged_q)], 4
    )
    speeds = x.nbytes / whole / 1e9, ragged.nbytes / padded / 1e9
    return [*(f"{speed:.2f}" for speed in speeds), f"{speeds[1] / speeds[0]:.2f}x"]


def main() -> None:
    lowbit.set_num_threads(1)
    x = np.random.default_rng(0).standard_normal((ROWS, COLS), np.float32)
    out = np.empty_like(x)
    print_head(
        "256 MB of f32: speed against a copy", "format", "the copy, ms", "dequantize", "quantize"
    )
    for format in sys.argv[1:] or FORMATS:
        print_row(against_a_copy(format, x, out))
    print_head("mx4 quantize: GB/s of input", "4096 columns", "4081 columns", "ratio")
    print_row(row_padding(x))


if __name__ == "__main__":
    main()
