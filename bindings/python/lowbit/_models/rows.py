"""Rearranging quantized tensors by code that knows only floats.

transformers stacks experts, joins gates and permutes heads as it loads. Those steps only move whole
rows. So each quantized tensor is stood in for by the numbers of its rows, a column of one, and
whatever comes out says which rows to gather.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from lowbit import _embedding, _tensor
from lowbit._arrays import Array
from lowbit._entries import Entry, Quantized
from lowbit._tensor import Tensor


def _with_own_scales(q: Tensor) -> Tensor:
    """FP8 rows that share a scale each get a copy of it."""
    if not q.format.endswith(("tensor", "128x128")):
        return q
    copied: Tensor = _embedding.embedding(q, np.arange(q.shape[0]), packed=True)
    return copied


def _gather(entries: list[Entry], rows: Array) -> Tensor:
    matrices = [_with_own_scales(entry.matrix()) for entry in entries]
    first = matrices[0]
    planes = {
        name: np.concatenate([_tensor.planes_of(q)[name] for q in matrices])[rows]
        for name in _tensor.planes_of(first)
        if name != "tensor_scale"
    }
    shape = (len(rows), first.shape[1])
    return _tensor.wrap(first.format, shape, **planes, tensor_scale=first.tensor_scale)


def _what_rows_share(entry: Entry) -> tuple[object, ...]:
    assert isinstance(entry.kind, Quantized)
    order = None if entry.column_order is None else entry.column_order.tobytes()
    scale = entry.matrix().tensor_scale if entry.kind.has_tensor_scale else None
    return (entry.kind.format, entry.kind.matrix_shape[1], order, scale)


class RowNumbers:
    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._starts = [0]

    def stand_in_for(self, entry: Entry) -> Array:
        """It has the entry's shape, but for one input."""
        assert isinstance(entry.kind, Quantized)
        leading = entry.kind.stored_shape[:-1]
        self._entries.append(entry)
        self._starts.append(self._starts[-1] + math.prod(leading))
        numbers = np.arange(*self._starts[-2:], dtype=np.int64).reshape(*leading, 1)
        return numbers.swapaxes(-1, -2) if entry.kind.is_transposed else numbers

    def entry_for(self, numbers: Array) -> Entry | None:
        """What an arrangement of stand-ins stands for. None if no tensor can hold those rows."""
        if numbers.ndim < 2 or 1 not in numbers.shape[-2:] or numbers.size == 0:
            return None
        is_transposed = numbers.shape[-1] != 1
        owners = np.searchsorted(self._starts, numbers.reshape(-1), side="right") - 1
        used, places = np.unique(owners, return_inverse=True)
        entries = [self._entries[i] for i in used]
        first = entries[0]
        assert isinstance(first.kind, Quantized)
        if len(set(map(_what_rows_share, entries))) > 1 or "swizzled=yes" in first.kind.format:
            return None

        starts, sizes = np.array(self._starts)[used], np.diff(self._starts)[used]
        rows = numbers.reshape(-1) + (np.cumsum(sizes) - sizes - starts)[places]
        shape = list(numbers.shape)
        shape[-2 if is_transposed else -1] = first.kind.matrix_shape[1]
        kind = dataclasses.replace(first.kind, shape=tuple(shape), is_transposed=is_transposed)
        if len(entries) == 1 and np.array_equal(rows, np.arange(sizes[0])):
            return Entry(kind, first.read, first.column_order)
        format = kind.format.replace("=tensor", "=row").replace("=128x128", "=128")
        kind = dataclasses.replace(kind, format=format)
        return Entry(kind, lambda: _gather(entries, rows), first.column_order)
