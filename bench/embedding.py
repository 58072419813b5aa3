"""Embedding bags beside FBGEMM, on the very same bytes. docs/performance.md gives the method."""

from __future__ import annotations

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from fbgemm_gpu.split_embedding_configs import SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_inference import (
    IntNBitTableBatchedEmbeddingBagsCodegen as TableBatched,
)
from numpy.typing import NDArray
from timing import medians, print_head, print_row, time_in_turns

import lowbit

Array = NDArray[Any]

BAG = 40
WIDTHS = (64, 128, 256)
INDEX_SETS = 61  # odd, so that rivals in turn each see them all; together far larger than a cache
random = np.random.default_rng(0)


def keep_freed_memory() -> None:
    """FBGEMM's operators allocate their output. This spares them the page faults."""
    trim_threshold, mmap_threshold = -1, -3
    for option, size in ((trim_threshold, 1 << 30), (mmap_threshold, 32 << 20)):
        ctypes.CDLL(None).mallopt(option, size)


def random_rows(format: str, rows: int, cols: int) -> Array:
    some = lowbit.quantize(random.standard_normal((4096, cols), np.float32), format).data
    return some[random.integers(0, len(some), rows)]


def check(ours: Array, theirs: torch.Tensor) -> None:
    np.testing.assert_allclose(ours, theirs.numpy(), rtol=0, atol=2e-4)


def one_table(bits: int, rows: int, cols: int) -> str:
    bags = 2048
    format = f"fbgemm:bits={bits}"
    data = random_rows(format, rows, cols)
    table, their_table = lowbit.wrap(format, (rows, cols), data), torch.from_numpy(data)
    indices = random.integers(0, rows, (INDEX_SETS, bags * BAG))
    offsets = np.arange(bags + 1) * BAG
    their_indices, their_offsets = list(torch.from_numpy(indices)), torch.from_numpy(offsets)
    name = "byte" if bits == 8 else f"{bits}bit"
    operator = getattr(torch.ops.quantized, f"embedding_bag_{name}_rowwise_offsets")
    out = np.empty((bags, cols), np.float32)

    def ours(turn: int) -> Array:
        return lowbit.embedding_bag(table, indices[turn % INDEX_SETS], offsets, out=out)

    def theirs(turn: int) -> torch.Tensor:
        chosen = their_indices[turn % INDEX_SETS]
        return operator(their_table, chosen, their_offsets, include_last_offset=True)

    check(ours(0), theirs(0))
    our_ns, their_ns = (seconds * 1e9 / (bags * BAG) for seconds in medians([ours, theirs], 2))
    return f"{our_ns:.1f} / {their_ns:.1f} = {their_ns / our_ns:.2f}x"


def single_tables() -> None:
    print_head(
        "Bags of 40: ns a row, lowbit / FBGEMM", "bits", "rows", *(f"D = {d}" for d in WIDTHS)
    )
    for rows in (4096, 4 << 20):
        for bits in (8, 4, 2):
            print_row([bits, rows, *(one_table(bits, rows, cols) for cols in WIDTHS)])


def one_format(format: str, rows: int) -> list[str]:
    bags, cols = 100, 128
    some = random.standard_normal((4096, cols), np.float32)
    table = lowbit.quantize(np.tile(some, (rows // len(some), 1)), format)
    indices = random.integers(0, rows, (16 * INDEX_SETS + 1, bags * BAG))
    offsets = np.arange(bags + 1) * BAG
    out = np.empty((bags * BAG, cols), np.float32)

    def look_up(turn: int) -> Array:
        return lowbit.embedding(table, indices[turn % len(indices)], out=out)

    def pool(turn: int) -> Array:
        return lowbit.embedding_bag(table, indices[turn % len(indices)], offsets, out=out[:bags])

    return [f"{seconds * 1e9 / (bags * BAG):.0f}" for seconds in medians([look_up, pool], 1)]


def other_formats() -> None:
    print_head("D = 128: ns a row, lookups / bags of 40", "format", "4096 rows", "4194304 rows")
    for format in ("int4:group=32", "torchao", "mx4", "fp8_e4m3"):
        print_row([format, *(" / ".join(one_format(format, rows)) for rows in (4096, 4 << 20))])


class Tables:
    """32 mixed tables in FBGEMM's module, and lowbit's view of its bytes."""

    ROWS = 250_000
    BATCH = 128

    def __init__(self, first: int) -> None:
        kinds = [((8, 4, 2)[t % 3], WIDTHS[t // 3 % 3]) for t in range(first, first + 32)]
        self.module = TableBatched(
            [("", self.ROWS, d, SparseType(f"int{b}"), EmbeddingLocation.HOST) for b, d in kinds],
            device="cpu",
            output_dtype=SparseType.FP32,
        )
        self.module.initialize_weights()
        self.tensors = []
        planes = self.module.split_embedding_weights(split_scale_shifts=False)
        for (bits, cols), (plane, _) in zip(kinds, planes, strict=True):
            format = f"fbgemm:bits={bits},params=front"
            plane.numpy()[:] = random_rows(format, self.ROWS, cols)
            self.tensors.append(lowbit.wrap(format, (self.ROWS, cols), plane))

        # Zipf with exponent 1.05, the popular rows scattered over the table.
        odds = np.arange(1, self.ROWS + 1) ** -1.05
        shape = (INDEX_SETS, len(kinds) * self.BATCH * BAG)
        ranks = random.choice(self.ROWS, shape, p=odds / odds.sum())
        self.indices = random.permutation(self.ROWS).astype(np.int32)[ranks]
        self.offsets = torch.arange(len(kinds) * self.BATCH + 1, dtype=torch.int32) * BAG

    def forward(self, turn: int) -> torch.Tensor:
        return self.module(torch.from_numpy(self.indices[turn % INDEX_SETS]), self.offsets)


def many_tables() -> None:
    # FBGEMM's operator pools on one thread, so it gets the tables in halves, a thread for each.
    halves = Tables(0), Tables(32)
    tensors = halves[0].tensors + halves[1].tensors
    indices = np.hstack([half.indices for half in halves])
    offsets = np.arange(len(tensors) * Tables.BATCH + 1, dtype=np.int32) * BAG
    out = np.empty((Tables.BATCH, sum(tensor.shape[1] for tensor in tensors)), np.float32)
    helper = ThreadPoolExecutor(1)

    def ours(turn: int) -> Array:
        return lowbit.embedding_bag(tensors, indices[turn % INDEX_SETS], offsets, out=out)

    def theirs_on_one(turn: int) -> list[torch.Tensor]:
        return [half.forward(turn) for half in halves]

    def theirs_on_two(turn: int) -> list[torch.Tensor]:
        second = helper.submit(halves[1].forward, turn)
        return [halves[0].forward(turn), second.result()]

    columns = ("threads", "lowbit p50", "p99", "FBGEMM p50", "p99", "ratio of p50")
    print_head("64 mixed tables, batch 128, Zipf indices: ms a call", *columns)
    for threads, theirs in ((1, theirs_on_one), (2, theirs_on_two)):
        lowbit.set_num_threads(threads)
        check(ours(0), torch.hstack(theirs(0)))
        samples = time_in_turns([ours, theirs], 25, calls_per_turn=10)
        times = np.array([np.quantile(taken, [0.5, 0.99]) * 1e3 for taken in samples])
        print_row([threads, *(f"{t:.1f}" for t in times.flat), f"{times[1, 0] / times[0, 0]:.2f}x"])


if __name__ == "__main__":
    keep_freed_memory()
    torch.set_num_threads(1)
    lowbit.set_num_threads(1)
    for part in (single_tables, other_formats, many_tables):
        if sys.argv[1:] in ([], [part.__name__]):
            part()
