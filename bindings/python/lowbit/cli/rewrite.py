"""What `quantize` and `dequantize` share: writing a model out again, a tensor at a time."""

from __future__ import annotations

import argparse
import dataclasses
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import lowbit
from lowbit._arrays import Array
from lowbit._entries import Entry
from lowbit._models.model import Model
from lowbit.cli import arguments, gguf_output, safetensors_output
from lowbit.cli.listing import print_reasons, progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument(
        "output",
        metavar="OUTPUT",
        help="a folder, ending in /, that from_pretrained loads; or a GGUF or safetensors file",
    )
    parser.add_argument(
        "--shard-mb",
        type=float,
        default=5000,
        metavar="MB",
        help="the size at which a folder's weights are split; default: %(default)s",
    )


def container_of(output: str) -> Literal["folder", "gguf", "safetensors"]:
    if output.endswith(os.sep) or Path(output).is_dir():
        return "folder"
    return "gguf" if output.lower().endswith(".gguf") else "safetensors"


def rewrite(model: Model, options: argparse.Namespace, changed: Mapping[str, Entry]) -> None:
    """Tensors that are not `changed` are copied."""
    output, container = Path(options.output), container_of(options.output)
    entries = {**model.entries, **changed}
    if not entries:
        raise lowbit.Error(f"{options.model} has no tensor that can be read")
    inputs = [
        *model.files,
        *(p for name in ("config.json",) if (p := model.folder / name).exists()),
    ]
    if output.exists() and any(map(output.samefile, [*inputs, model.folder])):
        raise lowbit.Error(f"{output} is the input, which would be lost; name another output")

    with progress(sum(math.prod(entry.kind.shape) for entry in entries.values())) as bar:

        def watched(name: str, entry: Entry) -> Entry:
            def read() -> Array | lowbit.Tensor:
                try:
                    return entry.read()
                except lowbit.Error as refusal:
                    raise lowbit.Error(f"{name}: {refusal}", refusal.status) from None
                finally:
                    bar.update(math.prod(entry.kind.shape))

            return dataclasses.replace(entry, read=read)

        entries = {name: watched(name, entry) for name, entry in entries.items()}
        try:
            if container == "gguf":
                written = gguf_output.write(output, model, entries, changed.keys())
            elif container == "folder":
                written = safetensors_output.write_folder(output, model, entries, options.shard_mb)
            else:
                written = safetensors_output.write_file(output, model, entries)
        except OSError as refusal:
            cause = refusal.strerror or refusal
            raise lowbit.Error(f"{output} cannot be written: {cause}") from None

    before, after = (sum(f.stat().st_size for f in files) / 1e6 for files in (model.files, written))
    print(
        f"Wrote {options.output}: {len(changed)} of {len(entries)} tensors changed,"
        f" {before:.1f} MB to {after:.1f} MB."
    )
    print_reasons("Copied unread" if container == "gguf" else "Left out", model.unreadable)
    print_reasons("Left out", model.unused)
    if container == "gguf" and model.gguf is None:
        print("llama.cpp cannot run it: only a GGUF input has the names and metadata for that.")
    if container == "folder" and not model.config:
        print("from_pretrained cannot load it, since the input has no config.json.")
