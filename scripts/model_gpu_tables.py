"""Writes the compiled-in FP8 tables for GPUs, from a model of each chip and not from measurement.

A product takes the longest of three times: its weights from memory, its tiles through L2, and its
arithmetic. Blocks run in waves of as many as the chip holds, and a part-filled wave has too few
loads in flight to use all the bandwidth. How many it holds follows from each kernel's registers and
shared memory, which are read from a built module. `lowbit tune` replaces these entries with
measured ones.

    model_gpu_tables.py BUILD_FOLDER
"""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from pathlib import Path

import machine_code
from lowbit._tuning import BUCKETS, MODELS, Job, Result, table_of

# M, N and K of each tile, and how K is split: as in kernels/gpu/matmul/gemm_fp8.cpp and gemm.cpp.
TILES = (
    (16, 64, 256),
    (32, 64, 128),
    (64, 64, 128),
    (64, 128, 128),
    (128, 64, 128),
    (128, 128, 64),
)
BLOCKS_TO_FILL = 512
LEAST_SPLIT_COLS = 512
MEMORY_LATENCY_SECONDS = 8e-7


@dataclass(frozen=True)
class Chip:
    """Round figures, of the order of the makers' own."""

    file: str
    device: str
    format: str
    code: str  # the compiler's name for it
    units: int
    bandwidth: float
    flops: float  # what these kernels' instructions can reach, not the chip's peak


CHIPS = (
    Chip("nvidia-hopper", "cuda 9.0", "fp8_e4m3", "sm_90", 132, 3.0e12, 500e12),
    Chip("amd-cdna3", "rocm 9.4", "fp8_e4m3fnuz", "gfx942", 304, 4.0e12, 1000e12),
    Chip("amd-cdna4", "rocm 9.5", "fp8_e4m3", "gfx950", 256, 6.0e12, 1000e12),
)


def occupancy(build: Path, chip: Chip, tile: tuple[int, int, int]) -> tuple[int, int]:
    """The blocks that a unit holds, and the stages that each has in flight, as in pipeline.h."""
    tile_m, tile_n, tile_k = tile
    elements = 3 if chip.format.endswith("fnuz") else 2  # as traits.h numbers them
    name = f"Fp8Gemm<{elements},{tile_m},{tile_n},{tile_k},false>"
    (kernel,) = machine_code.named(machine_code.kernels(build, chip.code), name)
    stage_bytes = (tile_m + tile_n) * tile_k
    if chip.code.startswith("sm_"):
        threads = 256 if tile_m == 128 else 128
        in_shared = 4 if stage_bytes <= 18 << 10 else 3
        in_flight = in_shared - 1
    else:
        threads, in_shared, in_flight = 256, 2, 2
    unit = machine_code.MULTIPROCESSORS[chip.code]
    return unit.resident_blocks(kernel, threads, in_shared * stage_bytes), in_flight


def seconds(
    build: Path, chip: Chip, m: int, n: int, k: int, tile: tuple[int, int, int], splits: int
) -> float:
    tile_m, tile_n, tile_k = tile
    passes = math.ceil(m / tile_m)
    blocks = passes * math.ceil(n / tile_n) * splits
    resident, in_flight = occupancy(build, chip, tile)
    rounds = math.ceil(blocks / (chip.units * resident))
    waiting = rounds * k / splits / tile_k / in_flight * MEMORY_LATENCY_SECONDS
    through_l2 = passes * n * k * (1 + tile_m / tile_n) / (2 * chip.bandwidth)
    arithmetic = (
        math.ceil(blocks / chip.units)
        * 2
        * tile_m
        * tile_n
        * k
        / splits
        / (chip.flops / chip.units)
    )
    adding = MEMORY_LATENCY_SECONDS + 8 * splits * m * n / chip.bandwidth if splits > 1 else 0
    return max(n * k / chip.bandwidth, waiting, through_l2, arithmetic) + adding


def result(build: Path, chip: Chip, m: int, n: int, k: int) -> Result:
    vendor = chip.device.split()[0]
    times = {}
    for tile in TILES:
        name = f"matmul.fp8_m{tile[0]}n{tile[1]}"
        times[f"{name}.{vendor}"] = seconds(build, chip, m, n, k, tile, 1)
        tiles = math.ceil(m / tile[0]) * math.ceil(n / tile[1])
        splits = min(math.ceil(BLOCKS_TO_FILL / tiles), k // LEAST_SPLIT_COLS)
        if splits > 1:
            times[f"{name}_split.{vendor}"] = seconds(build, chip, m, n, k, tile, splits)
    return Result(Job(chip.format, False, "fp8", n, k), m, times, default="")


def main() -> None:
    for chip in CHIPS:
        # On Hopper, larger batches are left to the cost rule, which knows if cuBLASLt is there.
        # So is one row of x, which the matrix-vector kernel takes in one launch.
        batches = [
            m for m in BUCKETS if 1 < m <= 64 or (m > 64 and not chip.device.startswith("cuda"))
        ]
        shapes = MODELS["llama-70b"] + MODELS["llama-405b"]
        results = [result(Path(sys.argv[1]), chip, m, n, k) for n, k in shapes for m in batches]
        path = Path(__file__).parents[1] / f"src/registry/tables/{chip.file}.txt"
        path.write_text(table_of(results, chip.device, "modelled"))


if __name__ == "__main__":
    main()
