"""What `lowbit info MODEL` prints: how a model is stored."""

from __future__ import annotations

import math
from collections import defaultdict

from tabulate import tabulate

from lowbit._entries import Quantized
from lowbit._models.model import Model
from lowbit.cli.listing import print_reasons


def _type_and_bytes(model: Model, name: str) -> tuple[str, int]:
    kind = model.entries[name].kind
    if isinstance(kind, Quantized):
        return kind.format, kind.nbytes
    if model.gguf is not None:
        return model.gguf.tensors[name].type_name, model.gguf.tensors[name].nbytes
    return kind.dtype, kind.nbytes


def describe(model: Model) -> None:
    size = sum(file.stat().st_size for file in model.files)
    others = f" and {len(model.files) - 1} more" if len(model.files) > 1 else ""
    print(f"{model.files[0]}{others}: {size / 1e6:.1f} MB")
    architecture = model.gguf and model.gguf.fields.get("general.architecture")
    if model_type := architecture.contents() if architecture else model.config.get("model_type"):
        print(f"architecture: {model_type}")
    print(
        f"layout: {', '.join(sorted(model.layouts)) or ('GGUF' if model.gguf else 'safetensors')}\n"
    )

    by_type: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for name, entry in model.entries.items():
        type_name, nbytes = _type_and_bytes(model, name)
        by_type[type_name].append((math.prod(entry.kind.shape), nbytes))
    total = sum(nbytes for tensors in by_type.values() for _, nbytes in tensors)
    rows = []
    for type_name, tensors in by_type.items():
        values, nbytes = map(sum, zip(*tensors, strict=True))
        bits, share = 8 * nbytes / max(values, 1), nbytes / max(total, 1)
        rows.append((type_name, len(tensors), values, bits, nbytes / 1e6, share))
    rows.sort(key=lambda row: -row[-1])
    headers = ("type", "tensors", "values", "bits", "MB", "share")
    print(tabulate(rows, headers, floatfmt=("", "", "", ".2f", ".1f", ".1%"), intfmt=","))
    print_reasons("Unreadable", model.unreadable)
    print_reasons("Not needed", model.unused)
