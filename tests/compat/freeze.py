"""Records what a release promises: freeze.py BUILD_FOLDER writes a folder named for its version."""

import shutil
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import lowbit
import surface
import torch_files
from lowbit import _tuning

HERE = Path(__file__).parent
HEADER = HERE.parents[1] / "include/lowbit/lowbit.h"
CHECKPOINT_HEADER = HERE.parents[1] / "bindings/checkpoint/include/lowbit/checkpoint.h"
LAST_RESORTS = ("matmul.reference", "matmul.f32.cuda")


def write_checkpoint(folder):
    x = np.random.default_rng(0).standard_normal((2, 256), np.float32)
    tensors = {
        name: lowbit.quantize(x, name, tensor_scale="auto" if name == "nvfp4" else None)
        for name in surface.FORMAT_NAMES
    }
    lowbit.save(folder / "checkpoint.safetensors", {**tensors, "input": x}, {"note": "kept"})
    values = {name: lowbit.dequantize(q) for name, q in tensors.items()}
    save_file({**values, "input": x}, folder / "values.safetensors")


def write_tuning_table(path, device):
    """A made-up entry for each kernel. The first names one that no cost rule picks."""
    kernels = [name for name in lowbit.kernels(device) if name.startswith("matmul.")]
    results = []
    for i, kernel in enumerate(sorted(kernels, key=lambda name: name not in LAST_RESORTS)):
        job = _tuning.Job(
            "fp8_e4m3:group=row", i % 2 == 1, ("fp8", "float", "int8")[i % 3], 16, 64 * (i + 1)
        )
        m = list(_tuning.BUCKETS)[i % len(_tuning.BUCKETS)]
        results.append(_tuning.Result(job, m, {kernel: 0}, kernel))
    path.write_text(_tuning.table_of(results, lowbit.device_name(device)))


def promises(lines):
    """Of a function's lists of enough parameters, only the first, which is the shortest."""
    first = {}
    for line in lines:
        first.setdefault(line.partition(" needs only ")[0], line)
    return first.values()


def main(build):
    folder = HERE / lowbit.__version__.rpartition(".")[0]
    folder.mkdir(exist_ok=True)
    if (folder / "lowbit.h").exists():
        sys.exit(f"{folder} is frozen already")
    library = Path(build) / "liblowbit.so"
    (HERE / "next/program.c").rename(folder / "program.c")
    shutil.copy(HEADER, folder)
    shutil.copy(CHECKPOINT_HEADER, folder)
    surface.describe_abi(library, HEADER, folder / "liblowbit.abi")
    for kind, lines in {**surface.core(library, HEADER), "torch": surface.of_torch()}.items():
        (folder / f"{kind}.txt").write_text("".join(f"{line}\n" for line in promises(lines)))
    write_checkpoint(folder)
    torch_files.write(folder / "torch")
    write_tuning_table(folder / "cpu.tuning", "cpu")
    write_tuning_table(folder / "sm_89.tuning", "cuda")


if __name__ == "__main__":
    main(*sys.argv[1:])
