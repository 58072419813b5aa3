"""A table whose rows are spread over the processes of torch.distributed."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

import lowbit
from lowbit import _arrays, _tensor
from lowbit._arrays import Array
from lowbit._devices import CPU

_REFUSED = -1  # in place of a count: this rank's own arguments were bad


def _destroy(group: Any) -> None:
    with suppress(ValueError):  # it went with the default group
        if dist.is_initialized():
            dist.destroy_process_group(group)


class ShardedTable:
    """Each rank gives its own rows, and together in rank order they are the table.

    Making one, `embedding` and `embedding_bag` are collective: every rank calls them, in the same
    order, each with its own indices. Rows travel packed, once for each rank that wants them, and
    are decoded and pooled where they arrive, so results are those of the whole table, bit for bit.

    Bad indices on one rank raise on all. A rank that is gone, or silent for `timeout` seconds,
    raises on the others, and the table cannot be used again.

    With `ranks`, only those hold rows and look them up. The others must still make the table, as
    they must any process group, and may give None for a shard.
    """

    def __init__(
        self,
        shard: lowbit.Tensor | None,
        *,
        timeout: float = 60,
        ranks: Sequence[int] | None = None,
    ) -> None:
        if not dist.is_initialized():
            raise lowbit.Error(
                "torch.distributed is not initialized; start the ranks with torchrun"
            )
        self._lost: str | None = None
        # A group of its own, for the timeout, and so that others' collectives cannot interleave.
        with self._talking():
            self._group: Any = dist.new_group(ranks, timedelta(seconds=timeout), "gloo")
        self._rank = dist.get_rank(self._group)
        self._finalizer = weakref.finalize(self, _destroy, self._group)
        self._finalizer.atexit = False
        self._shard: Any = shard
        if self._rank >= 0:
            self._agree_on_shards()

    def close(self) -> None:
        """Frees the table's process group, as dropping the table does."""
        self._finalizer()
        self._group = None

    def _agree_on_shards(self) -> None:
        shard = self._shard
        own: Any
        try:
            sample = lowbit.embedding(shard, [], packed=True)
            self._format = sample.format.replace("swizzled=yes", "swizzled=no")
            self._tensor_scale = sample.tensor_scale
            own = (
                shard.shape[0],
                f"{shard.format} with {shard.shape[1]} columns, tensor scale {self._tensor_scale}",
            )
        except lowbit.Error as refusal:
            own = str(refusal)
        everyone: list[Any] = [None] * dist.get_world_size(self._group)
        with self._talking():
            dist.all_gather_object(everyone, own, self._group)
        for rank, theirs in enumerate(everyone):
            if isinstance(theirs, str):
                raise lowbit.Error(f"rank {rank}'s shard cannot be used: {theirs}")
            if theirs[1] != everyone[0][1]:
                raise lowbit.Error(f"rank {rank} has {theirs[1]}, but rank 0 has {everyone[0][1]}")
        self._starts = np.cumsum([0, *(rows for rows, _ in everyone)])
        self.shape = (int(self._starts[-1]), shard.shape[1])
        self.row_bytes_sent = 0  # to other ranks, so far; likewise the next
        self.index_bytes_sent = 0

    def embedding(self, indices: object, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """As `lowbit.embedding`, for indices into the whole table."""
        rows, places, _ = self._fetch(indices, None)
        out = torch.empty((*places.shape, self.shape[1]), dtype=dtype)
        lowbit.embedding(rows, places, out=out)
        return out

    def embedding_bag(
        self,
        indices: object,
        offsets: Any,
        mode: Any = "sum",
        weights: object = None,
        *,
        include_last_offset: bool = True,
        padding_idx: int | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> torch.Tensor:
        """As `lowbit.embedding_bag`, for indices into the whole table."""
        rows, places, padding = self._fetch(indices, padding_idx)
        out = torch.empty((max(len(offsets) - include_last_offset, 0), self.shape[1]), dtype=dtype)
        options: dict[str, Any] = {
            "include_last_offset": include_last_offset,
            "padding_idx": padding,
        }
        lowbit.embedding_bag(rows, places, offsets, mode, weights, out, **options)
        return out

    @contextmanager
    def _talking(self) -> Iterator[None]:
        if self._lost is None:
            try:
                yield
                return
            except RuntimeError as failure:
                self._lost = str(failure).splitlines()[0]
        raise lowbit.Error(
            f"a rank is lost, or did not answer in time: {self._lost}", "LOWBIT_DEVICE_ERROR"
        )

    def _exchange(self, sent: Array, to_each: Array, from_each: Array) -> Array:
        received = np.empty((from_each.sum(), *sent.shape[1:]), sent.dtype)
        with self._talking():
            tensors = (torch.from_numpy(received), torch.from_numpy(sent))
            dist.all_to_all_single(*tensors, from_each.tolist(), to_each.tolist(), self._group)
        return received

    def _checked(self, indices: object, padding_idx: int | None) -> Array:
        array = np.asarray(_arrays.index_input("indices", indices, CPU), np.int64)
        bad = np.flatnonzero((array < -1) | (array >= self.shape[0]))
        if bad.size > 0:
            message = (
                f"indices[{bad[0]}] is {array.flat[bad[0]]}, but table has {self.shape[0]} rows"
            )
            raise lowbit.Error(message, "LOWBIT_OUT_OF_RANGE", int(bad[0]))
        if padding_idx is not None and not 0 <= padding_idx < self.shape[0]:
            raise lowbit.Error(f"padding_idx is {padding_idx}, but there are {self.shape[0]} rows")
        return array

    def _fetch(
        self, indices: object, padding_idx: int | None
    ) -> tuple[lowbit.Tensor, Array, int | None]:
        """The distinct rows, each index's place among them, and the padding's if it is there."""
        if self._rank < 0:
            raise lowbit.Error(f"rank {dist.get_rank()} is not among the table's ranks")
        if not self._finalizer.alive:
            raise lowbit.Error("the table is closed")
        one_each = np.ones(len(self._starts) - 1, np.int64)
        try:
            array = self._checked(indices, padding_idx)
        except lowbit.Error:
            self._exchange(_REFUSED * one_each, one_each, one_each)
            raise
        wanted = np.unique(array[array >= 0])
        asking = np.diff(np.searchsorted(wanted, self._starts))
        asked = self._exchange(asking, one_each, one_each)
        if (asked == _REFUSED).any():
            raise lowbit.Error(f"rank {np.argmax(asked == _REFUSED)} was given bad indices")

        own = self._exchange(wanted, asking, asked) - self._starts[self._rank]
        planes = _tensor.planes_of(lowbit.embedding(self._shard, own, packed=self._format))
        specs = _tensor.plane_specs(self._format, (1, self.shape[1]), has_tensor_scale=False)
        widths = [planes[name].itemsize * cols for name, (_, (_, cols)) in specs.items()]
        sent = np.hstack(
            [
                planes[name].view(np.uint8).reshape(len(own), width)
                for name, width in zip(specs, widths, strict=True)
            ]
        )
        received = self._exchange(sent, asked, asking)
        self.index_bytes_sent += int(len(wanted) - asking[self._rank]) * wanted.itemsize
        self.row_bytes_sent += int(len(own) - asked[self._rank]) * sum(widths)

        parts = dict(
            zip(specs, np.hsplit(received, np.cumsum(widths[:-1], dtype=np.int64)), strict=True)
        )
        rows = lowbit.wrap(
            self._format, (len(wanted), self.shape[1]), **parts, tensor_scale=self._tensor_scale
        )
        places = np.where(array < 0, -1, np.searchsorted(wanted, array))
        is_padded = padding_idx is not None and padding_idx in wanted
        return rows, places, int(np.searchsorted(wanted, padding_idx or 0)) if is_padded else None
