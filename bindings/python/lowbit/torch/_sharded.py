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
from lowbit import _abi, _arrays
from lowbit._arrays import Array
from lowbit._devices import CPU
from lowbit.torch._shard import Shard

_REFUSED = -1  # in place of a count: this rank's own arguments were bad


def _destroy(group: Any) -> None:
    with suppress(ValueError):  # it went with the default group
        if dist.is_initialized():
            dist.destroy_process_group(group)


def _by_rank(by_table: Sequence[Array], counts: Array) -> Array:
    """For each rank in turn, its part of each table's list. `counts` is [ranks, tables]."""
    parts = [
        np.split(own, np.cumsum(sizes)[:-1]) for own, sizes in zip(by_table, counts.T, strict=True)
    ]
    return np.concatenate([part for of_rank in zip(*parts, strict=True) for part in of_rank])


def _by_table(message: Array, counts: Array) -> list[Array]:
    """The inverse."""
    parts, tables = np.split(message, np.cumsum(counts)[:-1]), counts.shape[1]
    return [np.concatenate(parts[table::tables]) for table in range(tables)]


def _as_int64(name: str, values: object) -> Array:
    return np.asarray(_arrays.index_input(name, values, CPU), np.int64)


def _places_of(indices: Array, wanted: Array) -> Array:
    return np.where(indices < 0, -1, np.searchsorted(wanted, indices))


class ShardedTable:
    """Each rank gives its own rows, and together in rank order they are the table.

    Making one, `embedding` and `embedding_bag` are collective: every rank calls them, in the same
    order, each with its own indices. Rows travel packed, once for each rank that wants them, and
    are decoded and pooled where they arrive, so results are those of the whole table, bit for bit.

    Bad indices on one rank raise on all. A rank that is gone, or silent for `timeout` seconds,
    raises on the others, and the table cannot be used again.

    With a list of shards it is that many tables, one for each feature of `embedding_bag`, and one
    exchange serves them all.

    With `ranks`, only those hold rows and look them up. The others must still make the table, as
    they must any process group, and may give None for a shard.
    """

    def __init__(
        self,
        shard: lowbit.Tensor | Sequence[lowbit.Tensor] | None,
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
        self._shards: list[Shard] = []
        self.row_bytes_sent = 0  # to other ranks, so far; likewise the next
        self.index_bytes_sent = 0
        if self._rank >= 0:
            self._agree_on_shards(shard if isinstance(shard, list | tuple) and shard else [shard])

    def close(self) -> None:
        """Frees the table's process group, as dropping the table does."""
        self._finalizer()
        self._group = None

    def _agree_on_shards(self, given: Sequence[Any]) -> None:
        own: Any
        try:
            self._shards = list(map(Shard, given))
            own = (
                [rows.shape[0] for rows in given],
                "; ".join(shard.description for shard in self._shards),
            )
        except lowbit.Error as refusal:
            own = str(refusal)
        everyone: list[Any] = [None] * dist.get_world_size(self._group)
        with self._talking():
            dist.all_gather_object(everyone, own, self._group)
        ranks = dist.get_process_group_ranks(self._group)
        for rank, theirs in zip(ranks, everyone, strict=True):
            if isinstance(theirs, str):
                raise lowbit.Error(f"rank {rank}'s shard cannot be used: {theirs}")
            if theirs[1] != everyone[0][1]:
                raise lowbit.Error(
                    f"rank {rank} has {theirs[1]}, but rank {ranks[0]} has {everyone[0][1]}"
                )
        for table, shard in enumerate(self._shards):
            shard.set_counts([rows[table] for rows, _ in everyone])
        self.shapes = [shard.shape for shard in self._shards]
        self.shape = self.shapes[0]

    def embedding(self, indices: object, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """As `lowbit.embedding`, for indices into the whole table."""
        with self._refusing_together():
            if len(self._shards) > 1:
                raise lowbit.Error('there are several tables; use embedding_bag with mode="none"')
            array = _as_int64("indices", indices)
            self._check_rows(array.ravel(), [0, array.size])
        ((rows, wanted),) = self._fetch([array.ravel()])
        out = torch.empty((*array.shape, self.shape[1]), dtype=dtype)
        lowbit.embedding(rows, _places_of(array, wanted), out=out)
        return out

    def embedding_bag(
        self,
        indices: object,
        offsets: Any,
        mode: Any = "sum",
        weights: object = None,
        *,
        include_last_offset: bool = True,
        padding_idx: int | Sequence[int | None] | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> torch.Tensor:
        """As `lowbit.embedding_bag`, for indices into the whole tables."""
        with self._refusing_together():
            array = _as_int64("indices", indices)
            if array.ndim != 1:
                raise lowbit.Error(f"indices has shape {array.shape}, but must have one axis")
            starts = _as_int64("offsets", offsets).ravel()
            batch = max(len(starts) - include_last_offset, 0) // len(self._shards)
            # Wrong offsets cut the indices somewhere, and are refused when the rows are pooled.
            firsts = [int(starts[t * batch]) if batch else 0 for t in range(1, len(self._shards))]
            cuts = np.maximum.accumulate(np.clip([0, *firsts, len(array)], 0, len(array))).tolist()
            self._check_rows(array, cuts)
            paddings = self._padding_of_each(padding_idx)
        each = np.split(array, cuts[1:-1])
        tables, wanted = zip(*self._fetch(each), strict=True)
        places = np.concatenate(list(map(_places_of, each, wanted)))
        padding = [
            int(np.searchsorted(own, row)) if row is not None and row in own else None
            for own, row in zip(wanted, paddings, strict=True)
        ]
        cols = sum(shard.cols for shard in self._shards)
        out = torch.empty(
            (len(array), self.shape[1]) if mode == "none" else (batch, cols), dtype=dtype
        )
        options: dict[str, Any] = {
            "include_last_offset": include_last_offset,
            "padding_idx": padding,
        }
        lowbit.embedding_bag(tables, places, offsets, mode, weights, out, **options)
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

    def _exchange_counts(self, counts: Array) -> Array:
        """Both are [ranks, tables]."""
        one_each = np.ones(len(counts), np.int64)
        return self._exchange(counts, one_each, one_each)

    @contextmanager
    def _refusing_together(self) -> Iterator[None]:
        """If this rank's arguments are refused in the block, the others are told."""
        if self._rank < 0:
            raise lowbit.Error(f"rank {dist.get_rank()} is not among the table's ranks")
        if not self._finalizer.alive:
            raise lowbit.Error("the table is closed")
        try:
            yield
        except lowbit.Error:
            ranks = dist.get_world_size(self._group)
            self._exchange_counts(np.full((ranks, len(self._shards)), _REFUSED))
            raise

    def _check_rows(self, indices: Array, cuts: Sequence[int]) -> None:
        for (rows, _), start, end in zip(self.shapes, cuts, cuts[1:], strict=False):
            bad = start + np.flatnonzero((indices[start:end] < -1) | (indices[start:end] >= rows))
            if bad.size > 0:
                message = f"indices[{bad[0]}] is {indices[bad[0]]}, but table has {rows} rows"
                raise lowbit.Error(message, "LOWBIT_OUT_OF_RANGE", int(bad[0]))

    def _padding_of_each(self, given: object) -> list[int | None]:
        each = given if isinstance(given, list | tuple) else [given] * len(self.shapes)
        if len(each) != len(self.shapes):
            raise lowbit.Error(f"padding_idx has {len(each)} entries for {len(self.shapes)} tables")
        return [
            None if own is None else _abi.integer("padding_idx", own, -rows, rows - 1) % rows
            for own, (rows, _) in zip(each, self.shapes, strict=True)
        ]

    def _fetch(self, indices: Sequence[Array]) -> list[tuple[lowbit.Tensor, Array]]:
        """For each table, the distinct rows that its indices name, and their numbers."""
        shards = self._shards
        wanted = [np.unique(own[own >= 0]) for own in indices]
        asking = np.stack(
            [
                np.diff(np.searchsorted(own, s.starts))
                for own, s in zip(wanted, shards, strict=True)
            ],
            1,
        )
        asked = self._exchange_counts(asking)
        if (asked == _REFUSED).any():
            rank = dist.get_global_rank(self._group, int(np.argmax(asked[:, 0] == _REFUSED)))
            raise lowbit.Error(f"rank {rank} was given bad indices")

        requests = _by_table(
            self._exchange(_by_rank(wanted, asking), asking.sum(1), asked.sum(1)), asked
        )
        answers = [
            s.to_bytes(own - s.starts[self._rank]) for s, own in zip(shards, requests, strict=True)
        ]
        row_bytes = [shard.row_bytes for shard in shards]
        giving, taking = asked * row_bytes, asking * row_bytes
        received = _by_table(
            self._exchange(_by_rank(answers, giving), giving.sum(1), taking.sum(1)), taking
        )
        self.index_bytes_sent += int(asking.sum() - asking[self._rank].sum()) * wanted[0].itemsize
        self.row_bytes_sent += int(giving.sum() - giving[self._rank].sum())
        return [
            (shard.from_bytes(own, len(rows)), rows)
            for shard, own, rows in zip(shards, received, wanted, strict=True)
        ]
