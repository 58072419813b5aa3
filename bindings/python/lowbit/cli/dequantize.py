"""Decode a model's quantized tensors, and write it in floats."""

from __future__ import annotations

import argparse
from functools import partial

from lowbit._arrays import BFLOAT16, Array
from lowbit._entries import FLOATS, Entry, Quantized
from lowbit._safetensors import TYPES, Spec
from lowbit.cli import arguments, rewrite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    rewrite.add_arguments(parser)
    parser.add_argument("--dtype", choices=FLOATS, help="default: what each had before, or float32")


def _decoded(entry: Entry, dtype: str) -> Array:
    return entry.values(dtype).astype(BFLOAT16 if dtype == "bfloat16" else dtype, copy=False)


def run(options: argparse.Namespace) -> None:
    model = arguments.model_of(options)
    changed = {}
    for name, entry in model.entries.items():
        # A GGUF type with no format of lowbit's comes as the floats that it decodes to.
        is_other_type = model.gguf is not None and model.gguf.tensors[name].type_name not in TYPES
        if isinstance(entry.kind, Quantized) or is_other_type:
            dtype = options.dtype or entry.kind.dtype
            changed[name] = Entry(Spec(dtype, entry.kind.shape), partial(_decoded, entry, dtype))
    rewrite.rewrite(model, options, changed)
