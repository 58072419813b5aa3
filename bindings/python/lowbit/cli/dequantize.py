"""Decode a model's quantized tensors, and write it as one plain safetensors file."""

from __future__ import annotations

import argparse

import lowbit
from lowbit._arrays import Array
from lowbit._checkpoint import FLOATS, Quantized
from lowbit._safetensors import Spec
from lowbit.cli import rewrite
from lowbit.cli.models import open_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    rewrite.add_paths(parser)
    parser.add_argument("--dtype", choices=FLOATS, help="default: what each had before, or float32")


def run(options: argparse.Namespace) -> None:
    model = open_model(options.model)
    changed = {
        name: Spec(options.dtype or entry.kind.dtype, entry.kind.shape)
        for name, entry in model.entries.items()
        if isinstance(entry.kind, Quantized)
    }

    def decode(name: str, q: Array | lowbit.Tensor) -> Array:
        assert isinstance(q, lowbit.Tensor)
        values: Array = lowbit.dequantize(q, changed[name].dtype)
        return values

    rewrite.rewrite(model, options.output, changed, decode)
