"""Programs that were exported without lowbit, and what the stock kernels make of them."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import executorch
import torch
from safetensors.torch import load_file
from torch import Tensor

ROOT = Path(__file__).parents[2]
HELPERS = Path(__file__).with_name("on_executorch")
PACKAGE = Path(next(iter(executorch.__path__)))
DECOMPOSED = ("int8", "uint8", "4bit", "2bit", "one", "smollm2")
TORCHAO = ("plain", "plain_int32", "tied", "tied_int32")

# For each program, for each of its inputs, the outputs.
Results = dict[str, list[list[Tensor]]]

_scratch = tempfile.TemporaryDirectory()


@functools.cache
def folder() -> Path:
    """Has NAME.pte for each program, and its inputs in NAME.pt."""
    made = Path(_scratch.name)
    subprocess.run([sys.executable, HELPERS / "export_stock.py", made], check=True)
    for name in TORCHAO:
        shutil.copy(ROOT / f"tests/fixtures/torchao_programs/{name}.pte", made)
        torch.save([_recorded(f"{name}/tokens")], made / f"{name}.pt")
    return made


def _recorded(name: str) -> Tensor:
    return load_file(ROOT / "tests/fixtures/torchao_programs/results.safetensors")[name]


def inputs(name: str) -> list[Tensor]:
    loaded: list[Tensor] = torch.load(folder() / f"{name}.pt")
    return loaded


def run_in_new_process(
    names: Iterable[str], libraries: Sequence[str | Path]
) -> tuple[Results, int]:
    """Gives the results, and how many lookups lowbit's core says that it did."""
    results = folder() / "results"
    programs = [folder() / f"{name}.pte" for name in names]
    process = subprocess.run(
        [sys.executable, HELPERS / "run_programs.py", results, *programs, "--load", *libraries],
        env={**os.environ, "LOWBIT_VERBOSE": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr[-2000:]
    lines = process.stderr.splitlines()
    return torch.load(results), sum("embedding." in line and "chosen" in line for line in lines)


@functools.cache
def stock_results() -> Results:
    """torchao's kernels are in no package for x86-64, so their results are recorded ones."""
    results, lookups = run_in_new_process(DECOMPOSED, ["stock"])
    assert lookups == 0
    return results | {name: [list(_recorded(f"{name}/outputs"))] for name in TORCHAO}


def bytes_of(tensors: Iterable[Tensor]) -> bytes:
    return b"".join(tensor.contiguous().view(torch.uint8).numpy().tobytes() for tensor in tensors)


def compile_with_package(output: Path, *arguments: str | Path) -> Path:
    """Compiles and links against the executorch package, as the manual says to."""
    includes = PACKAGE / "include"
    command: list[str | Path] = [
        *(os.environ.get("CXX", "c++"), "-std=c++17", "-O1", "-fno-exceptions", "-fno-rtti"),
        "-DC10_USING_CUSTOM_GENERATED_MACROS",
        *("-isystem", includes, "-isystem", includes / "executorch/runtime/core/portable_type/c10"),
        *arguments,
        *(f"-L{PACKAGE}/lib", f"-Wl,-rpath,{PACKAGE}/lib", "-lexecutorch", "-o", output),
    ]
    subprocess.run(command, check=True)
    return output
