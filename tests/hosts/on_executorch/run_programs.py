"""Runs programs in ExecuTorch's Python runtime, after loading libraries in the order given.

    run_programs.py RESULTS.pt PROGRAM.pte... --load LIBRARY...

A LIBRARY is a path, or `stock` for ExecuTorch's quantized kernels. PROGRAM.pt holds inputs.
"""

import argparse
import ctypes
import importlib
from pathlib import Path

import torch
from executorch.runtime import Runtime


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("results", type=Path)
    parser.add_argument("programs", type=Path, nargs="+")
    parser.add_argument("--load", nargs="+", required=True)
    options = parser.parse_args()

    runtime = Runtime.get()
    for library in options.load:
        if library == "stock":
            importlib.import_module("executorch.kernels.quantized")
        else:
            ctypes.CDLL(library)
    results = {}
    for path in options.programs:
        method = runtime.load_program(path).load_method("forward")
        inputs = torch.load(path.with_suffix(".pt"))
        results[path.stem] = [method.execute([tokens]) for tokens in inputs]
    torch.save(results, options.results)


if __name__ == "__main__":
    main()
