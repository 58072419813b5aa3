"""llama.cpp's importance matrices: for each matrix, and each expert, its inputs' mean squares.

As GGUF, NAME.in_sum2 has a row of sums for each expert, and NAME.counts says of how many tokens.
The older kind is little-endian int32 and f32:

  | entries | then for each: | name's length | name | calls | count | that many sums | ...
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import lowbit
from lowbit._arrays import Array
from lowbit._recipes.matrices import Inputs, Matrix, Moments
from lowbit._recipes.statistics import Statistics
from lowbit._safetensors import opening_of

_SUMS = ".in_sum2"


def _sums_in_gguf(path: Path) -> dict[str, Array]:
    from lowbit._models.gguf_files import read_gguf

    entries = read_gguf([path]).entries
    return {
        name.removesuffix(_SUMS): entry.values()
        for name, entry in entries.items()
        if name.endswith(_SUMS)
    }


def _sums_in_older_file(path: Path) -> dict[str, Array]:
    raw, at, sums = path.read_bytes(), 4, {}
    try:
        for _ in range(*struct.unpack_from("<I", raw)):
            (length,) = struct.unpack_from("<I", raw, at)
            name, _calls, count = struct.unpack_from(f"<{length}sII", raw, at + 4)
            sums[name.decode()] = np.frombuffer(raw, "<f4", count, at + 12 + length)
            at += 12 + length + 4 * count
    except (struct.error, ValueError):
        raise lowbit.Error(f"{path} is truncated, or is not an importance matrix") from None
    return sums


def _inputs_of(sums: Array, cols: int) -> Sequence[Inputs]:
    """Only their proportions matter, so the counts are not needed. An expert that saw no token has
    zeros, which weigh all its inputs alike."""
    rows = sums.reshape(-1, cols if sums.size % cols == 0 and sums.ndim == 1 else sums.shape[-1])
    return [Inputs(Moments(len(row), row.view)) for row in rows]


def read_imatrix(path: Path, matrices: Sequence[Matrix]) -> Statistics:
    is_gguf = opening_of(path).startswith(b"GGUF")
    sums: Mapping[str, Array] = (_sums_in_gguf if is_gguf else _sums_in_older_file)(path)
    if not sums or any(values.size == 0 for values in sums.values()):
        raise lowbit.Error(f"{path} is not an importance matrix, or is an empty one")
    return {m.name: _inputs_of(sums[m.name], m.shape[1]) for m in matrices if m.name in sums}
