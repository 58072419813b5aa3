"""The arguments that name a model, which several commands share."""

from __future__ import annotations

import argparse

from lowbit._models import open_model
from lowbit._models.model import Model

MODEL_HELP = "a hub name, a folder, a safetensors file or its index, or a GGUF file"


def add_model(parser: argparse.ArgumentParser, is_optional: bool = False) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        nargs="?" if is_optional else None,
        help=MODEL_HELP,
    )
    parser.add_argument("--file", metavar="NAME", help="one file of that repository or folder")
    parser.add_argument("--revision", help="a branch, tag or commit of that repository")


def model_of(options: argparse.Namespace) -> Model:
    return open_model(options.model, file=options.file, revision=options.revision)
