"""The tables of a lookup, with their pruning maps and padding."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from lowbit import _abi, _arrays, _context, _tensor
from lowbit._abi import Error
from lowbit._arrays import Buffer
from lowbit._devices import CPU, Device
from lowbit._tensor import Tensor


def as_vector(name: str, array: Buffer) -> Buffer:
    if array.ndim != 1:
        raise Error(f"{name} has shape {array.shape}, but must have one axis")
    return _arrays.as_list(array)


def _for_each(name: str, values: Any, count: int) -> Sequence[Any]:
    if not isinstance(values, list | tuple) or len(values) != count:
        raise Error(f"{name} must be a list with an entry, or None, for each of {count} tables")
    return values


class Features:
    """The C array of features, and the pruning maps that it points into."""

    def __init__(self, q: object, remap: object, padding_idx: object) -> None:
        self.given = q
        if isinstance(q, list | tuple) and q:
            self.tables: Sequence[Tensor] = q
        else:
            self.tables = [q]  # type: ignore[list-item]  # checked below
            remap = None if remap is None else [remap]
        count = len(self.tables)
        self.records = (_abi.Feature * count)()
        for record, table in zip(self.records, self.tables, strict=True):
            record.table = _tensor.as_input("a table", table)
        self.device: Device = _tensor.device_of("a table", self.tables[0])
        self._maps = [] if remap is None else self._set_maps(_for_each("remap", remap, count))
        if isinstance(padding_idx, list | tuple):
            self._set_padding(_for_each("padding_idx", padding_idx, count))
        elif padding_idx is not None:
            self._set_padding([padding_idx] * count)

    def _set_maps(self, remaps: Sequence[object]) -> list[Buffer]:
        maps = []
        for record, remap in zip(self.records, remaps, strict=True):
            if remap is not None:
                maps.append(as_vector("remap", _arrays.index_input("remap", remap, self.device)))
                if maps[-1].size > 0:  # in FBGEMM, an empty map is how a table goes without
                    record.remap = _arrays.dense(maps[-1])
        return maps

    def _set_padding(self, paddings: Sequence[object]) -> None:
        for record, table, padding in zip(self.records, self.tables, paddings, strict=True):
            if padding is not None:
                rows = record.remap.cols or table.shape[0]
                record.padding_idx = _abi.integer("padding_idx", padding, -rows, rows - 1) % rows
                record.has_padding_idx = 1

    def checked(self) -> _abi.Handle:
        """The C library's set. It does not keep the planes and maps alive."""
        context, handle = _context.current(self.device), _abi.Handle("table_set")
        _abi.call(
            "table_set_create", context.pointer, self.records, len(self.tables), handle.pointer
        )
        return handle


class TableSet:
    """A table for each feature, checked once, for `embedding_bag` to take in place of a list.

    `remap` and `padding_idx` are as in `embedding_bag`. Nothing is copied, so a table's later
    updates are seen.
    """

    def __init__(
        self,
        tables: Sequence[Tensor],
        *,
        remap: object = None,
        padding_idx: int | Sequence[int | None] | None = None,
    ) -> None:
        self._options: dict[str, Any] = {"remap": remap, "padding_idx": padding_idx}
        self._features = Features(
            tuple(tables) if isinstance(tables, list) else tables, **self._options
        )
        self._handle = self._features.checked()
        self.tables = tuple(self._features.tables)
        self.cols = sum(table.shape[1] for table in self.tables)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(TableSet, **self._options), (self._features.given,)

    def _for_a_call(self) -> Features:
        """A GPU's streams must learn of each use of each table."""
        is_cpu = self._features.device == CPU
        return self._features if is_cpu else Features(self._features.given, **self._options)
