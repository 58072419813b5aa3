"""One table of a ShardedTable: this rank's rows of it, and how its rows travel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import lowbit
from lowbit import _tensor
from lowbit._arrays import Array


class Shard:
    def __init__(self, rows: lowbit.Tensor) -> None:
        sample = lowbit.embedding(rows, [], packed=True)
        self.rows, self.cols = rows, rows.shape[1]
        self._format = sample.format.replace("swizzled=yes", "swizzled=no")
        self._tensor_scale = sample.tensor_scale
        self.description = (
            f"{rows.format} with {self.cols} columns, tensor scale {self._tensor_scale}"
        )
        # A row travels as its part of each plane, one after another.
        planes = _tensor.plane_specs(self._format, (1, self.cols), has_tensor_scale=False)
        arrays = _tensor.planes_of(sample)
        self._widths = {
            name: arrays[name].itemsize * cols for name, (_, (_, cols)) in planes.items()
        }
        self.row_bytes = sum(self._widths.values())
        self.starts = np.zeros(1, np.int64)  # of each rank's rows in the table, and their end

    def set_counts(self, rows_of_ranks: Sequence[int]) -> None:
        self.starts = np.cumsum([0, *rows_of_ranks])

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.starts[-1]), self.cols

    def to_bytes(self, own_rows: Array) -> Array:
        planes = _tensor.planes_of(lowbit.embedding(self.rows, own_rows, packed=self._format))
        parts = (
            planes[name].view(np.uint8).reshape(len(own_rows), width)
            for name, width in self._widths.items()
        )
        return np.hstack(list(parts)).ravel()

    def from_bytes(self, received: Array, count: int) -> lowbit.Tensor:
        cuts = np.cumsum(list(self._widths.values()))[:-1]
        planes = dict(
            zip(self._widths, np.hsplit(received.reshape(count, self.row_bytes), cuts), strict=True)
        )
        return lowbit.wrap(
            self._format, (count, self.cols), **planes, tensor_scale=self._tensor_scale
        )
