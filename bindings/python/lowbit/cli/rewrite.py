"""What `quantize` and `dequantize` share: writing a model out again, a tensor at a time."""

from __future__ import annotations

import argparse
import math
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

import lowbit
from lowbit._arrays import Array
from lowbit._checkpoint import Quantized, writing
from lowbit._safetensors import Spec
from lowbit.cli.models import MODEL_HELP, Model


def add_paths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("output", metavar="OUTPUT", type=Path, help="a safetensors file to write")


def progress(weights: int) -> tqdm[NoReturn]:
    return tqdm(total=weights, unit=" weights", unit_scale=True, leave=False, disable=None)


def print_reasons(title: str, reasons: Mapping[str, str]) -> None:
    """Lists tensors under the reason that each has."""
    for reason in dict.fromkeys(reasons.values()):
        names = [name for name, own in reasons.items() if own == reason]
        print(f"{title} {len(names)} ({reason}):")
        print(
            textwrap.indent(
                textwrap.fill(", ".join(names), 98, break_on_hyphens=False, break_long_words=False),
                "  ",
            )
        )


def rewrite(
    model: Model,
    output: Path,
    changed: Mapping[str, Spec | Quantized],
    change: Callable[[str, Array | lowbit.Tensor], Array | lowbit.Tensor],
) -> None:
    """Tensors that are not `changed` are copied."""
    for name, reason in model.unreadable.items():
        raise lowbit.Error(f"{name} would be lost: {reason}")
    if output.exists() and any(output.samefile(file) for file in model.files):
        raise lowbit.Error(f"{output} is the input, which would be lost; name another output")
    kinds = {name: changed.get(name, entry.kind) for name, entry in model.entries.items()}
    sizes = {name: math.prod(kind.shape) for name, kind in kinds.items()}
    with writing(output, kinds, model.metadata) as put, progress(sum(sizes.values())) as bar:
        for name, entry in model.entries.items():
            try:
                put(name, change(name, entry.read()) if name in changed else entry.read())
            except lowbit.Error as refusal:
                raise lowbit.Error(f"{name}: {refusal}", refusal.status) from None
            bar.update(sizes[name])
    before = sum(file.stat().st_size for file in model.files)
    print(
        f"Wrote {output}: {len(changed)} of {len(kinds)} tensors changed,"
        f" {before / 1e6:.1f} MB to {output.stat().st_size / 1e6:.1f} MB."
    )
