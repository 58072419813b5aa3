"""What each of test_sharded.py's two ranks runs."""

import gc
import os
import sys
import time

import numpy as np
import pytest
import torch.distributed as dist

import lowbit
from lowbit.torch import ShardedTable

ROWS, COLS, SPLIT = 1000, 128, 384
VALUES = np.random.default_rng(0).standard_normal((ROWS, COLS), np.float32)

dist.init_process_group("gloo")
RANK = dist.get_rank()
OWN = slice(0, SPLIT) if RANK == 0 else slice(SPLIT, ROWS)
random = np.random.default_rng(RANK)


def tables(format, timeout=60, **options):
    shard = lowbit.quantize(VALUES[OWN], format, **options)
    return lowbit.quantize(VALUES, format, **options), ShardedTable(shard, timeout=timeout)


def check_equal_results():
    for format in ("int4:zeros=yes", "fbgemm", "fp8_e4m3:group=128x128", "nvfp4:swizzled=yes"):
        whole, sharded = tables(format, **({"tensor_scale": 0.01} if "nv" in format else {}))
        for count in (300, 5 * RANK, 0):
            indices = random.integers(-1, ROWS, (count, 2))
            np.testing.assert_array_equal(
                sharded.embedding(indices), lowbit.embedding(whole, indices)
            )
        indices, weights = random.integers(-1, ROWS, 200), random.standard_normal(200, np.float32)
        for mode in ("sum", "mean", "max"):
            given = (indices, [0, 7, 7, 150, 200], mode, None if mode == "max" else weights)
            padding = {"padding_idx": int(indices.max())}
            expected = lowbit.embedding_bag(whole, *given, **padding)
            np.testing.assert_array_equal(sharded.embedding_bag(*given, **padding), expected)


def check_bytes_sent():
    _, sharded = tables("int4")
    sharded.embedding([0, 1, 1, 2, 997, 998, 999, 999])
    assert (sharded.row_bytes_sent, sharded.index_bytes_sent) == (3 * 66, 3 * 8)


def check_refusals():
    _, sharded = tables("int4")
    with pytest.raises(lowbit.Error, match="1000 rows" if RANK == 1 else "rank 1 was given bad"):
        sharded.embedding([5, RANK * ROWS])
    assert sharded.embedding([5]).shape == (1, COLS)
    with pytest.raises(lowbit.Error, match="rank 1 has int5"):
        tables(f"int{4 + RANK}")


def check_many_tables():
    formats = ("fbgemm", "int3:group=32,zeros=yes", "mx4")
    wholes = [lowbit.quantize(VALUES[:, : 32 * (t + 1)], name) for t, name in enumerate(formats)]
    sharded = ShardedTable(
        [lowbit.embedding(whole, np.arange(ROWS)[OWN], packed=True) for whole in wholes]
    )
    exchanges, exchange = [], sharded._exchange
    sharded._exchange = lambda *given: exchanges.append(0) or exchange(*given)
    for offsets in ([0, 9, 20, 20, 20, 21, 50 + RANK], [0, 0, 0, 0]):
        given = (random.integers(-1, ROWS, offsets[-1]), offsets, "mean")
        np.testing.assert_array_equal(
            sharded.embedding_bag(*given), lowbit.embedding_bag(wholes, *given)
        )
    assert len(exchanges) == 2 * 3  # counts, indices and rows, as for one table
    with pytest.raises(
        lowbit.Error, match=r"indices\[2\] is 1000" if RANK else "rank 1 was given bad"
    ):
        sharded.embedding_bag([1, 2, RANK * ROWS], [0, 1, 2, 3])


def check_a_subset_of_ranks():
    groups = dist.distributed_c10d._world.pg_map
    before = len(groups)
    shard = lowbit.quantize(VALUES, "int4")
    for member in (0, 1):
        table = ShardedTable(shard if member == RANK else None, ranks=[member])
        if member == RANK:
            np.testing.assert_array_equal(table.embedding([7]), lowbit.embedding(shard, [7]))
        else:
            with pytest.raises(lowbit.Error, match=f"rank {RANK} is not among the table's ranks"):
                table.embedding([7])
    del table
    _, everyones = tables("int4")
    assert everyones.embedding([5]).shape == (1, COLS)
    everyones.close()
    with pytest.raises(lowbit.Error, match="is closed"):
        everyones.embedding([5])
    gc.collect()
    assert len(groups) <= before


def check_losing_a_rank():
    (_, first), (_, second) = tables("int4", timeout=2), tables("int4", timeout=600)
    dist.barrier()
    if RANK == 1:
        time.sleep(4)  # silent for the first table, and then gone for the second
        os._exit(0)
    for sharded, cause in ((first, "Timed out"), (first, "Timed out"), (second, "")):
        with pytest.raises(lowbit.Error, match=f"a rank is lost.*{cause}"):
            sharded.embedding([ROWS - 1])


for check in (
    check_equal_results,
    check_bytes_sent,
    check_refusals,
    check_many_tables,
    check_a_subset_of_ranks,
    check_losing_a_rank,
):
    check()
    sys.stdout.write(f"{check.__name__} passed on rank {RANK}\n")
    sys.stdout.flush()
