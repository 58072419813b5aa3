"""Describe a model. With none, list the devices and their kernels, and explain a matmul's."""

from __future__ import annotations

import argparse
import ctypes
import textwrap

import numpy as np
from tabulate import tabulate

import lowbit
from lowbit import _abi, _context, _devices, _tensor
from lowbit._matmul import ACTIVATIONS, usual_activations
from lowbit.cli import arguments
from lowbit.cli.describe import describe
from lowbit.cli.tune import matrix_shape


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser, is_optional=True)
    parser.add_argument("--format", help="of the weights to explain; default: int4:group=32")
    parser.add_argument("--shape", type=matrix_shape, metavar="NxK", help="default: 4096x4096")
    parser.add_argument("--batch", type=int, default=1, metavar="M", help="default: %(default)s")
    parser.add_argument("--activations", choices=ACTIVATIONS, help="default: as for `tune`")
    parser.add_argument("--in-place", action="store_true", help="do not prepack the weights")
    parser.add_argument(
        "--device", default="cpu", help="cpu (the default), cuda or rocm, or like cuda:1"
    )


def _print_device(device: str) -> None:
    try:
        name, kernels = lowbit.device_name(device), lowbit.kernels(device)
    except lowbit.Error as refusal:
        if device == "cpu":
            raise
        print(f"{device}: not available: {str(refusal).removeprefix('context_create: ')}")
        return
    print(
        f"{device}: {name}" + (f", {lowbit.get_num_threads()} threads" if device == "cpu" else "")
    )
    print(textwrap.indent(textwrap.fill(", ".join(kernels), 98), "  "))


def _explain(options: argparse.Namespace) -> None:
    device = _devices.parse(options.device)
    m = _abi.integer("--batch", options.batch, 1, 2**40)
    n, k = options.shape or (4096, 4096)
    weights = _tensor.destination(options.format or "int4:group=32", (n, k), None, device)
    if not options.in_place:
        weights = lowbit.prepack(weights)
    activations = options.activations or usual_activations(weights.format, options.device)
    x_dtype = _abi.F32 if device == _devices.CPU else _abi.F16
    # A query touches no buffer, so x and out need none.
    args = _abi.MatmulArgs(
        x=_abi.Dense(rows=m, cols=k, dtype=x_dtype),
        weights=_tensor.handle_of("weights", weights).pointer,
        out=_abi.Dense(rows=m, cols=n, dtype=_abi.F32),
        activations=ACTIVATIONS[activations],
    )
    chosen = _context.query(device, args)
    why = "by the tuning table" if chosen.is_tuned else "for the least estimate"
    rows = []
    for kernel in lowbit.kernels(options.device):
        if not kernel.startswith("matmul."):
            continue
        args.exec = ctypes.pointer(_abi.Exec(kernel=kernel.encode()))
        try:
            estimate = _context.query(device, args).estimated_ns / 1e3
            rows.append(
                (kernel, estimate, f"chosen {why}" if kernel.encode() == chosen.kernel else "")
            )
        except lowbit.Error as refusal:
            rows.append((kernel, None, str(refusal).partition("cannot run: ")[2]))
    layout = "in place" if options.in_place else "prepacked"
    print(f"\n{weights.format}, {n} x {k}, {layout}, times {m} rows of {activations}:")
    rows.sort(key=lambda row: np.inf if row[1] is None else row[1])
    print(tabulate(rows, ("kernel", "estimated us", "verdict"), floatfmt=".1f"))


def run(options: argparse.Namespace) -> None:
    if options.model is not None:
        return describe(arguments.model_of(options))
    print(f"lowbit {lowbit.__version__}")
    _print_device("cpu")
    for kind in ("cuda", "rocm"):
        for number in range(max(lowbit.device_count(kind), 1)):
            _print_device(f"{kind}:{number}")
    _explain(options)
