"""Quantize a model's matrices, and write it as one safetensors file."""

from __future__ import annotations

import argparse
from fnmatch import fnmatchcase

import lowbit
from lowbit import _tensor
from lowbit._checkpoint import Quantized
from lowbit._quantize import SEARCHES
from lowbit._safetensors import Spec
from lowbit.cli import rewrite
from lowbit.cli.models import open_model, why_not_a_matrix


def add_arguments(parser: argparse.ArgumentParser) -> None:
    rewrite.add_paths(parser)
    parser.add_argument("--format", default="int4:group=32", help="default: %(default)s")
    parser.add_argument("--search", choices=SEARCHES, help="mse is slower, and more accurate")
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave the tensors named like this, such as '*embed*', as they are; may be repeated",
    )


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


def run(options: argparse.Namespace) -> None:
    format = _tensor.full_name(options.format, (0, 0))
    model = open_model(options.model)
    changed, kept = {}, {}
    for name, entry in model.entries.items():
        kind = entry.kind
        if not isinstance(kind, Spec):
            kept[name] = f"already {kind.format}"
        elif any(fnmatchcase(name, pattern) for pattern in options.keep):
            kept[name] = "named by --keep"
        elif reason := why_not_a_matrix(kind) or why_not_shape(format, kind.shape):
            kept[name] = reason
        else:
            shape = (kind.shape[0], kind.shape[1])
            changed[name] = Quantized(format, shape, format.startswith("nvfp4"), kind.dtype)
    rewrite.rewrite(
        model, options.output, changed, lambda _, x: quantize_weights(x, format, options.search)
    )
    rewrite.print_reasons("Left as they were:", kept)
