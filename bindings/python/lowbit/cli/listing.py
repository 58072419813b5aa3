"""Showing progress, and lists of tensors."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import NoReturn

from tqdm import tqdm


def progress(weights: int) -> tqdm[NoReturn]:
    return tqdm(total=weights, unit=" weights", unit_scale=True, leave=False, disable=None)


def print_reasons(title: str, reasons: Mapping[str, str]) -> None:
    """Lists tensors under the reason that each has."""
    for reason in dict.fromkeys(reasons.values()):
        names = [name for name, own in reasons.items() if own == reason]
        print(f"{title} {len(names)} ({reason}):")
        lines = textwrap.fill(", ".join(names), 98, break_on_hyphens=False, break_long_words=False)
        print(textwrap.indent(lines, "  "))
