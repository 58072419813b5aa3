"""Embedding bags beside FBGEMM, on the very same bytes. docs/performance.md gives the method."""

from __future__ import annotations

import ctypes
import itertools
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fbgemm_gpu.split_embedding_configs import SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_inference import (
    IntNBitTableBatchedEmbeddingBagsCodegen as TableBatched,
)
from numpy.typing import NDArray
from timing import Contender, medians, print_head, print_row, time_in_turns

import lowbit
import lowbit.torch

Array = NDArray[Any]

LIMITS = Path(__file__).parents[1] / "build/bench/bench/liblimits.so"
SMALL, LARGE = 4096, 4 << 20
BAG = 40
BAGS = ((2, False), (2, True), (BAG, False), (BAG, True))  # each size, and whether it is weighted
ROWS_IN_A_CALL, SECONDS = 2048 * BAG, 0.4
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


def check(ours: Any, theirs: Any) -> None:
    np.testing.assert_allclose(np.asarray(ours), theirs.numpy(), rtol=0, atol=2e-4)


def pytorchs_operator(bits: int) -> Any:
    name = "byte" if bits == 8 else f"{bits}bit"
    return getattr(torch.ops.quantized, f"embedding_bag_{name}_rowwise_offsets")


class Requests:
    """Sets of uniform indices, in bags of one size."""

    def __init__(self, rows: int, bag: int, is_weighted: bool = False) -> None:
        self.bags = min(2048, ROWS_IN_A_CALL // bag)
        self.count = self.bags * bag
        self.indices = random.integers(
            0, rows, (INDEX_SETS * ROWS_IN_A_CALL // self.count | 1, self.count)
        )
        self.offsets = np.arange(self.bags + 1) * bag
        self.weights = random.random(self.count, np.float32) if is_weighted else None

    def tensors(self) -> tuple[list[torch.Tensor], torch.Tensor, torch.Tensor | None]:
        weights = None if self.weights is None else torch.from_numpy(self.weights)
        return list(torch.from_numpy(self.indices)), torch.from_numpy(self.offsets), weights

    def by_lowbit(self, table: lowbit.Tensor) -> Contender:
        """Through PyTorch, as its rival is, and likewise making its output."""
        module = lowbit.torch.EmbeddingBag(table, "sum", include_last_offset=True)
        indices, offsets, weights = self.tensors()
        return lambda turn: module(indices[turn % len(indices)], offsets, weights)

    def by_fbgemm(self, data: Array, bits: int) -> Contender:
        operator, table = pytorchs_operator(bits), torch.from_numpy(data)
        indices, offsets, weights = self.tensors()
        options = {"per_sample_weights": weights, "include_last_offset": True}
        return lambda turn: operator(table, indices[turn % len(indices)], offsets, **options)

    def by_touching(self, data: Array) -> Contender:
        touch = ctypes.CDLL(str(LIMITS)).touch_rows
        touch.argtypes = (ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
        starts = [row.ctypes.data for row in self.indices]
        given = (data.ctypes.data, data.shape[1])
        return lambda turn: touch(*given, starts[turn % len(starts)], self.count)


def one_table(bits: int, rows: int, cols: int) -> list[str]:
    format = f"fbgemm:bits={bits}"
    data = random_rows(format, rows, cols)
    speeds, details = [], []
    for bag, is_weighted in BAGS:
        requests = Requests(rows, bag, is_weighted)
        ours = requests.by_lowbit(lowbit.wrap(format, (rows, cols), data))
        rivals = [ours, requests.by_fbgemm(data, bits)]
        check(*(rival(0) for rival in rivals))
        if rows > SMALL:
            rivals.append(requests.by_touching(data))
        own, theirs, *limit = medians(rivals, SECONDS)
        speeds.append(f"{theirs / own:.2f}x")
        if (bag, is_weighted) == (BAG, False):
            details = [f"{own * 1e9 / requests.count:.1f}", *(f"{t / own:.0%}" for t in limit)]
    return speeds + details


def single_tables(sizes: Sequence[int] = (SMALL, LARGE)) -> None:
    for rows in sizes:
        kinds = ["weighted" if is_weighted else f"bags of {bag}" for bag, is_weighted in BAGS]
        details = [f"ns a row in bags of {BAG}", *["against only touching"] * (rows > SMALL)]
        print_head(f"Bags in {rows} rows: speed against FBGEMM's", "bits", "D", *kinds, *details)
        for bits, cols in itertools.product((8, 4, 2), (32, *WIDTHS)):
            print_row([bits, cols, *one_table(bits, rows, cols)])


def one_format(format: str, rows: int) -> list[str]:
    """Its rival has the width of FBGEMM's that is next, and as many bytes of codes."""
    some = lowbit.quantize(random.standard_normal((SMALL, 128), np.float32), format)
    table = lowbit.embedding(some, random.integers(0, SMALL, rows), packed=True)
    code_bits = 8 * some.data.shape[1] // 128
    bits = next(width for width in (2, 4, 8) if width >= code_bits)
    cols = 128 * code_bits // bits
    data = random_rows(f"fbgemm:bits={bits}", rows, cols)

    bags, lookups = Requests(rows, BAG), Requests(rows, 1)
    module, (indices, *_) = lowbit.torch.Embedding(table), lookups.tensors()
    pairs = (
        (lookups, lambda turn: module(indices[turn % len(indices)])),
        (bags, bags.by_lowbit(table)),
    )
    cells = []
    for requests, ours in pairs:
        own, theirs = medians([ours, requests.by_fbgemm(data, bits)], SECONDS)
        cells.append(f"{theirs / own:.2f}x")
    return cells


def other_formats(sizes: Sequence[int] = (SMALL, LARGE)) -> None:
    columns = [f"{rows} rows: {kind}" for rows in sizes for kind in ("lookups", "bags of 40")]
    print_head(
        "Other formats: speed against FBGEMM's for rows of as many bytes", "format", *columns
    )
    integers = ("int2:group=row", "int3:group=row", "int4", "int4:group=32", "int8")
    for format in (*(f"torchao:bits={bits}" for bits in range(1, 9)), *integers, "mx4", "fp8_e4m3"):
        print_row([f"`{format}`", *(cell for rows in sizes for cell in one_format(format, rows))])


def in_cache() -> None:
    single_tables([SMALL])
    other_formats([SMALL])


def small_requests() -> None:
    rows, cols, count = 100_000, 64, 26
    planes = [random_rows("fbgemm", rows, cols) for _ in range(count)]
    tables = [lowbit.wrap("fbgemm", (rows, cols), data) for data in planes]
    their_tables, operator = list(map(torch.from_numpy, planes)), pytorchs_operator(4)
    many, one = (
        lowbit.torch.TableBatchedEmbeddingBags(tables),
        lowbit.torch.EmbeddingBag(tables[0], "sum"),
    )

    def race(batch: int) -> list[str]:
        indices = list(torch.randint(rows, (1001, count * batch * 2)))
        each = [own.split(batch * 2) for own in indices]
        offsets = torch.arange(count * batch + 1) * 2
        starts = offsets[:batch]

        def in_a_loop(turn: int) -> list[torch.Tensor]:
            return [
                operator(*pair, starts)
                for pair in zip(their_tables, each[turn % 1001], strict=True)
            ]

        check(many(indices[0], offsets), torch.hstack(in_a_loop(0)))
        pairs = (
            (lambda turn: many(indices[turn % 1001], offsets), in_a_loop),
            (
                lambda turn: one(each[turn % 1001][0], starts),
                lambda turn: operator(their_tables[0], each[turn % 1001][0], starts),
            ),
        )
        times = (medians(pair, SECONDS) for pair in pairs)
        return [
            cell for own, theirs in times for cell in (f"{own * 1e6:.1f}", f"{theirs / own:.2f}x")
        ]

    columns = ("batch", "26 tables, µs", "speed", "one table, µs", "speed")
    print_head("Small requests: speed against PyTorch's operator", *columns)
    for batch in (1, 8, 32):
        print_row([batch, *race(batch)])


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
    checked = lowbit.TableSet(tensors)
    helper = ThreadPoolExecutor(1)

    def ours(turn: int) -> Array:
        return lowbit.embedding_bag(checked, indices[turn % INDEX_SETS], offsets, out=out)

    def theirs_on_one(turn: int) -> list[torch.Tensor]:
        return [half.forward(turn) for half in halves]

    def theirs_on_two(turn: int) -> list[torch.Tensor]:
        second = helper.submit(halves[1].forward, turn)
        return [halves[0].forward(turn), second.result()]

    columns = ("threads", "lowbit p50", "p99", "FBGEMM p50", "p99", "speed at p50")
    print_head("64 mixed tables, batch 128, Zipf indices: ms a call", *columns)
    for threads, theirs in ((1, theirs_on_one), (2, theirs_on_two)):
        lowbit.set_num_threads(threads)
        check(ours(0), torch.hstack(theirs(0)))
        samples = time_in_turns([ours, theirs], 12, calls_per_turn=10)
        times = np.array([np.quantile(taken, [0.5, 0.99]) * 1e3 for taken in samples])
        print_row([threads, *(f"{t:.1f}" for t in times.flat), f"{times[1, 0] / times[0, 0]:.2f}x"])


if __name__ == "__main__":
    keep_freed_memory()
    torch.set_num_threads(1)
    lowbit.set_num_threads(1)
    parts = (single_tables, other_formats, small_requests, many_tables)
    for name in sys.argv[1:] or [part.__name__ for part in parts]:
        globals()[name]()
