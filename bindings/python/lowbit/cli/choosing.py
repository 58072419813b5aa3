"""Which format `quantize` gives each matrix, and with what statistics."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import lowbit
from lowbit import _tensor
from lowbit._entries import Quantized
from lowbit._models.model import Model
from lowbit._models.roles import is_transposed, why_not_a_matrix
from lowbit._quantize import SEARCHES
from lowbit._recipes import budget, heads, statistics
from lowbit._recipes.imatrix import read_imatrix
from lowbit._recipes.matrices import Inputs, Matrix, can_hold, tensor_scale_for, why_not_shape
from lowbit.cli import rewrite
from lowbit.cli.gguf_output import TYPE_OF_FORMAT
from lowbit.cli.listing import progress

# In GGUF, for rows that are not whole blocks of 256: the type of 32 columns that is next in size.
_NARROWER = {
    **dict.fromkeys(("tq2_0", "q2_k", "q3_k", "iq4_xs", "q4_k"), "iq4_nl"),
    "q5_k": "q5_0",
    "q6_k": "q8_0",
}


def _pattern_and_format(text: str) -> tuple[str, str]:
    pattern, _, format = text.partition("=")
    if not pattern or not format:
        raise argparse.ArgumentTypeError(f"{text} is not like '*embed*=q8_0'")
    return pattern, format


def add_arguments(parser: argparse.ArgumentParser) -> None:
    size = parser.add_mutually_exclusive_group()
    size.add_argument(
        "--bits",
        type=float,
        metavar="B",
        help="choose each matrix's format, for the least loss within a mean of B bits a weight",
    )
    size.add_argument(
        "--format", help="one for every matrix; default: int4:group=32, or for GGUF output q4_0"
    )
    parser.add_argument(
        "--format-of",
        action="append",
        default=[],
        type=_pattern_and_format,
        metavar="PATTERN=FORMAT",
        help="the format of the tensors named like this; may be repeated; the first match holds",
    )
    method = parser.add_mutually_exclusive_group()
    method.add_argument("--calibration", type=Path, metavar="STATS", help="from `lowbit calibrate`")
    method.add_argument(
        "--imatrix", type=Path, metavar="FILE", help="from llama.cpp, for a GGUF model"
    )
    method.add_argument(
        "--search", choices=SEARCHES, help="mse has less squared error, but may give a worse model"
    )


def _is_gguf(options: argparse.Namespace) -> bool:
    return rewrite.container_of(options.output) == "gguf"


def _full_name(format: str | None, options: argparse.Namespace) -> str:
    default = "q4_0" if _is_gguf(options) else "int4:group=32"
    name = _tensor.full_name(default if format is None else format, (0, 0))
    if _is_gguf(options) and name not in TYPE_OF_FORMAT:
        raise lowbit.Error(f"GGUF has no type for {name}; it has {', '.join(TYPE_OF_FORMAT)}")
    return name


def check(options: argparse.Namespace) -> None:
    """What can be refused before the model is fetched."""
    for format in (options.format, *(format for _, format in options.format_of)):
        _full_name(format, options)
    if options.bits is not None and options.search is not None:
        raise lowbit.Error("--bits makes its own search, so --search does not go with it")
    for path in (options.calibration, options.imatrix):
        if (
            path
            and path.exists()
            and Path(options.output).exists()
            and path.samefile(options.output)
        ):
            raise lowbit.Error(f"{path} is an input, which would be lost; name another output")


@dataclass
class Choice:
    """Each is by a matrix's name."""

    formats: dict[str, str] = field(default_factory=dict)
    unfit: dict[str, str] = field(default_factory=dict)  # why it has no format
    notes: dict[str, str] = field(default_factory=dict)  # how it differs from what was asked for
    inputs_of_heads: dict[str, Inputs | None] = field(default_factory=dict)

    def give(self, matrix: Matrix, format: str, is_gguf: bool) -> None:
        reason = why_not_shape(format, matrix.shape)
        narrower = _NARROWER.get(format) if is_gguf else None
        if reason is None:
            self.formats[matrix.name] = format
        elif narrower is not None and can_hold(narrower, matrix.shape):
            self.formats[matrix.name] = narrower
            self.notes[matrix.name] = f"{narrower}, since for {format} {reason}"
        else:
            self.unfit[matrix.name] = reason


def _attach_statistics(
    model: Model, matrices: Sequence[Matrix], options: argparse.Namespace
) -> list[str]:
    """Gives the names of those that have none."""
    if options.imatrix is not None:
        if model.gguf is None:
            raise lowbit.Error("--imatrix has llama.cpp's names, so the model must be a GGUF file")
        return statistics.attach(matrices, read_imatrix(options.imatrix, matrices), options.imatrix)
    if options.calibration is None:
        return []
    is_folder = rewrite.container_of(options.output) == "folder"
    if not is_folder and any(is_transposed(model, matrix.name) for matrix in matrices):
        raise lowbit.Error(
            "this model's matrices are transposed, so --calibration needs a folder as output"
        )
    known = statistics.read_statistics(options.calibration)
    if model.gguf is not None:
        known = statistics.by_gguf_names(known, model.gguf.architecture, len(model.entries))
    return statistics.attach(matrices, known, options.calibration)


def _choose_within_bits(
    model: Model,
    free: Sequence[Matrix],
    sizes: dict[str, int],
    choice: Choice,
    options: argparse.Namespace,
) -> None:
    """`sizes` has the bytes of the matrices whose formats were named."""
    choices = budget.GGUF_CHOICES if _is_gguf(options) else budget.FAST_CHOICES
    for matrix in free:
        if not any(can_hold(format, matrix.shape) for format in choices):
            choice.unfit[matrix.name] = str(why_not_shape(choices[-1], matrix.shape))
        if prior := choice.inputs_of_heads.get(matrix.name):
            matrix.inputs = matrix.inputs or [prior]
    by_name = {matrix.name: matrix for matrix in free if matrix.name not in choice.unfit}

    weights = nbytes = 0
    for name, entry in model.entries.items():
        if name not in by_name and not why_not_a_matrix(name, entry.kind):
            weights += math.prod(entry.kind.shape)
            copied = model.stored_type(name)[1] if _is_gguf(options) else entry.kind.nbytes
            nbytes += sizes.get(name, copied)
    with progress(sum(math.prod(matrix.shape) for matrix in by_name.values())) as bar:
        bar.set_description("choosing")
        choice.formats |= budget.choose_formats(
            list(by_name.values()), options.bits, (weights, nbytes), choices, bar.update
        )


def choose(model: Model, matrices: Sequence[Matrix], options: argparse.Namespace) -> Choice:
    choice = Choice()
    for name in _attach_statistics(model, matrices, options):
        choice.notes[name] = "without statistics, since the file has none for them"
    for head in (matrix for matrix in matrices if matrix.role == "head"):
        inputs = heads.inputs_of(
            head,
            model.config.get("model_type"),
            model.entries,
            lambda name: model.entries[name].values(),
        )
        choice.inputs_of_heads[head.name] = inputs

    free = []
    for matrix in matrices:
        named = [
            format for pattern, format in options.format_of if fnmatchcase(matrix.name, pattern)
        ]
        if named or options.bits is None:
            choice.give(
                matrix,
                _full_name(named[0] if named else options.format, options),
                _is_gguf(options),
            )
        else:
            free.append(matrix)
    if options.bits is not None:
        sizes = {
            m.name: Quantized(format, m.shape, tensor_scale_for(format) is not None).nbytes
            for m in matrices
            if (format := choice.formats.get(m.name))
        }
        _choose_within_bits(model, free, sizes, choice, options)
    return choice
