"""Quantize a model's matrices, and write it as a folder, a GGUF file or a safetensors file."""

from __future__ import annotations

import argparse
import functools
import math
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import lowbit
from lowbit._arrays import Array
from lowbit._entries import Entry, Quantized
from lowbit._models import roles
from lowbit._models.model import Model
from lowbit._recipes import heads
from lowbit._recipes.harm import Harm
from lowbit._recipes.matrices import Matrix, tensor_scale_for
from lowbit.cli import arguments, choosing, rewrite
from lowbit.cli.listing import print_reasons


def add_arguments(parser: argparse.ArgumentParser) -> None:
    rewrite.add_arguments(parser)
    choosing.add_arguments(parser)
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave the tensors named like this, such as '*embed*', as they are; may be repeated",
    )


def _why_kept(model: Model, name: str, options: argparse.Namespace) -> str | None:
    kind, container = model.entries[name].kind, rewrite.container_of(options.output)
    if isinstance(kind, Quantized):
        return f"already {kind.format}"
    own_type = model.gguf.tensors[name].type_name if model.gguf else "F32"
    if container == "gguf" and kind.dtype == "float32" and own_type != "F32":
        return f"already {own_type}"
    if any(fnmatchcase(name, pattern) for pattern in options.keep):
        return "named by --keep"
    if reason := roles.why_not_a_matrix(name, kind):
        return reason
    # No host runs a lone safetensors file, so there every matrix is quantized.
    return None if container == "safetensors" else roles.why_not_a_layer(model, name, kind.shape)


def _kind_of(model: Model, name: str, format: str, options: argparse.Namespace) -> Quantized:
    own = model.entries[name].kind
    is_transposed = rewrite.container_of(options.output) == "folder" and roles.is_transposed(
        model, name
    )
    return Quantized(
        format, own.shape, tensor_scale_for(format) is not None, own.dtype, is_transposed
    )


def _rows_of(entry: Entry, kind: Quantized) -> Array:
    values = entry.array().swapaxes(-1, -2) if kind.is_transposed else entry.array()
    return values.reshape(kind.matrix_shape)


def _matrices_of(model: Model, names: Sequence[str], options: argparse.Namespace) -> list[Matrix]:
    kinds = {name: _kind_of(model, name, "", options) for name in names}
    matrices = [
        Matrix(name, kind.matrix_shape, functools.partial(_rows_of, model.entries[name], kind))
        for name, kind in kinds.items()
    ]
    heads.assign_roles(matrices, model.entries)
    return matrices


def _print_shares(model: Model, changed: Mapping[str, Entry], is_gguf: bool) -> None:
    output = Model(model.files, {**model.entries, **changed}, gguf=model.gguf if is_gguf else None)
    total = floats = of_matrices = 0
    weights: Counter[str] = Counter()
    for name, entry in output.entries.items():
        type_name, nbytes = output.stored_type(name)
        total += nbytes
        floats += nbytes if type_name == entry.kind.dtype else 0
        if not roles.why_not_a_matrix(name, entry.kind):
            weights[type_name] += math.prod(entry.kind.shape)
            of_matrices += nbytes
    print(f"What is not quantized is {floats / max(total, 1):.1%} of the bytes.")
    if count := weights.total():
        shares = "; ".join(f"{own / count:.1%} {name}" for name, own in weights.most_common())
        print(f"The matrices have {8 * of_matrices / count:.2f} bits a weight: {shares}.")


def run(options: argparse.Namespace) -> None:
    choosing.check(options)
    model = arguments.model_of(options)
    kept = {name: why for name in model.entries if (why := _why_kept(model, name, options))}
    matrices = _matrices_of(model, [name for name in model.entries if name not in kept], options)
    choice = choosing.choose(model, matrices, options)
    harm = Harm("--bits gives it more")

    def quantize(matrix: Matrix) -> lowbit.Tensor:
        format = choice.formats[matrix.name]
        own: dict[str, Any] = {"search": options.search, "tensor_scale": tensor_scale_for(format)}
        q = matrix.quantize(format, **own)
        if options.bits is None:
            harm.check(matrix, q, choice.inputs_of_heads.get(matrix.name))
        return q

    changed = {
        matrix.name: Entry(
            _kind_of(model, matrix.name, format, options), functools.partial(quantize, matrix)
        )
        for matrix in matrices
        if (format := choice.formats.get(matrix.name))
    }
    rewrite.rewrite(model, options, changed)
    print_reasons("Left as they were:", kept | choice.unfit)
    print_reasons("Changed in another way:", choice.notes)
    _print_shares(model, changed, rewrite.container_of(options.output) == "gguf")

    warnings = harm.warnings()
    for flag, patterns in (("--keep", options.keep), ("--format-of", dict(options.format_of))):
        for pattern in patterns:
            if not any(fnmatchcase(name, pattern) for name in model.entries):
                advice = "a pattern must match a whole name, as '*embed*' does"
                warnings.append(f"{flag} {pattern} matches no tensor; {advice}")
    for warning in warnings:
        print(f"lowbit: warning: {warning}", file=sys.stderr)
