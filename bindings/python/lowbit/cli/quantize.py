"""Quantize a model's matrices, and write it as a folder, a GGUF file or a safetensors file."""

from __future__ import annotations

import argparse
import sys
from fnmatch import fnmatchcase

import lowbit
from lowbit import _tensor
from lowbit._entries import FLOATS, Entry, Quantized
from lowbit._models import roles
from lowbit._models.model import Model
from lowbit._quantize import SEARCHES
from lowbit._safetensors import Spec
from lowbit.cli import arguments, rewrite
from lowbit.cli.gguf_output import TYPE_OF_FORMAT
from lowbit.cli.listing import print_reasons


def add_arguments(parser: argparse.ArgumentParser) -> None:
    rewrite.add_arguments(parser)
    parser.add_argument("--format", help="default: int4:group=32, or for GGUF output q4_0")
    parser.add_argument(
        "--search", choices=SEARCHES, help="mse is slower, and has less squared error"
    )
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave the tensors named like this, such as '*embed*', as they are; may be repeated",
    )


def why_not_a_matrix(name: str, kind: Spec | Quantized) -> str | None:
    """A stack of experts counts as one."""
    is_stack = isinstance(kind, Quantized) and len(kind.shape) > 2
    if len(kind.shape) != 2 and not is_stack and not roles.is_stack_of_experts(name, kind.shape):
        return f"not a matrix: {len(kind.shape)}-dimensional"
    if isinstance(kind, Spec) and kind.dtype not in FLOATS:
        return f"not f32, f16 or bf16: {kind.dtype}"
    return "empty" if 0 in kind.shape else None


def why_not_shape(format: str, shape: tuple[int, ...]) -> str | None:
    try:
        _tensor.full_name(format, shape)
    except lowbit.Error as refusal:
        return str(refusal).rpartition(": ")[2]
    return None


def quantize_weights(values: object, format: str, search: str | None) -> lowbit.Tensor:
    """Weights are small for NVFP4's block scales, so it always gets a tensor scale."""
    scale = "auto" if format.startswith("nvfp4") else None
    return lowbit.quantize(values, format, search=search, tensor_scale=scale)


def _quantized(entry: Entry, kind: Quantized, search: str | None) -> Entry:
    def read() -> lowbit.Tensor:
        values = entry.array().swapaxes(-1, -2) if kind.is_transposed else entry.array()
        return quantize_weights(values.reshape(kind.matrix_shape), kind.format, search)

    return Entry(kind, read)


def _why_kept(model: Model, name: str, options: argparse.Namespace) -> str | None:
    kind, container = model.entries[name].kind, rewrite.container_of(options.output)
    if isinstance(kind, Quantized):
        return f"already {kind.format}"
    own_type = model.gguf.tensors[name].type_name if model.gguf else "F32"
    if container == "gguf" and kind.dtype == "float32" and own_type != "F32":
        return f"already {own_type}"
    if any(fnmatchcase(name, pattern) for pattern in options.keep):
        return "named by --keep"
    if reason := why_not_a_matrix(name, kind):
        return reason
    # No host runs a lone safetensors file, so there every matrix is quantized.
    return None if container == "safetensors" else roles.why_not_a_layer(model, name, kind.shape)


def run(options: argparse.Namespace) -> None:
    container = rewrite.container_of(options.output)
    default = "q4_0" if container == "gguf" else "int4:group=32"
    format = _tensor.full_name(default if options.format is None else options.format, (0, 0))
    if container == "gguf" and format not in TYPE_OF_FORMAT:
        raise lowbit.Error(f"GGUF has no type for {format}; it has {', '.join(TYPE_OF_FORMAT)}")
    model = arguments.model_of(options)

    changed, kept = {}, {}
    for name, entry in model.entries.items():
        if reason := _why_kept(model, name, options):
            kept[name] = reason
            continue
        is_transposed = container == "folder" and roles.is_transposed(model, name)
        is_nvfp4 = format.startswith("nvfp4")
        kind = Quantized(format, entry.kind.shape, is_nvfp4, entry.kind.dtype, is_transposed)
        if reason := why_not_shape(format, kind.matrix_shape):
            kept[name] = reason
        else:
            changed[name] = _quantized(entry, kind, options.search)
    rewrite.rewrite(model, options, changed)
    print_reasons("Left as they were:", kept)

    total = sum(entry.kind.nbytes for entry in {**model.entries, **changed}.values())
    kept_kinds = [model.entries[name].kind for name in kept]
    floats = sum(kind.nbytes for kind in kept_kinds if isinstance(kind, Spec))
    print(f"What is not quantized is {floats / max(total, 1):.1%} of the bytes.")
    for pattern in options.keep:
        if not any(fnmatchcase(name, pattern) for name in model.entries):
            advice = "a pattern must match a whole name, as '*embed*' does"
            print(f"lowbit: warning: --keep {pattern} matches no tensor; {advice}", file=sys.stderr)
