"""Device memory that Python has dropped, but that kernels may still be using."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from lowbit import _abi, _streams, _torch_streams
from lowbit._abi import Error, Handle
from lowbit._streams import Event

# Waiting for every stream is slow, so it is done once for this much memory, or this many buffers.
BATCH_BYTES = 64 << 20
BATCH_BUFFERS = 1024


class Dropped(NamedTuple):
    """Either `address` is lowbit's to free, or `owner` is another library's, to be let go."""

    context: Handle
    nbytes: int
    address: int | None = None
    owner: object = None

    def release(self) -> None:
        _abi.call("free_async", self.context.pointer, self.address, None)


class _Queues:
    def __init__(self) -> None:
        self.after_events: deque[tuple[Sequence[Event], Dropped]] = deque()
        self.after_all_streams: deque[Dropped] = deque()
        self.batch_bytes = 0  # of the latter
        self.collecting = threading.Lock()  # never waited for, since a finalizer may run inside it

    @property
    def is_batch_full(self) -> bool:
        return self.batch_bytes >= BATCH_BYTES or len(self.after_all_streams) >= BATCH_BUFFERS


_queues = _Queues()


def release_after(events: Sequence[Event], dropped: Dropped) -> None:
    _queues.after_events.append((events, dropped))
    collect()


def release_after_all_streams(dropped: Dropped) -> None:
    """For memory whose last use is not known."""
    _queues.after_all_streams.append(dropped)
    _queues.batch_bytes += dropped.nbytes
    collect()


def collect(everything: bool = False) -> None:
    """Releases what is due. It waits only for a full batch, or for `everything`."""
    must_wait = everything or _queues.is_batch_full
    if not (must_wait or _queues.after_events) or not _queues.collecting.acquire(blocking=False):
        return
    try:
        # A device that has failed says so to the next call that is the user's own.
        with suppress(Error):
            if _streams.any_is_being_captured() or _torch_streams.is_capturing():
                return
            if must_wait:
                _release_all()
            _release_finished()
    finally:
        _queues.collecting.release()


def _release_finished() -> None:
    while _queues.after_events:
        events, dropped = _queues.after_events[0]
        if not all(event.is_done() for event in events):
            return
        _check_no_capture(dropped.context)
        _queues.after_events.popleft()
        dropped.release()


def _release_all() -> None:
    # What is dropped from here on may have work that the wait does not cover.
    batch = list(_queues.after_all_streams.copy())
    contexts = {dropped.context for dropped in batch}
    contexts.update(dropped.context for _, dropped in _queues.after_events.copy())
    _wait_for_all_streams(contexts)
    for dropped in batch:
        _queues.after_all_streams.popleft()
        with suppress(Error):  # the result of a graph that was never launched has nothing to free
            dropped.release()
    _queues.batch_bytes = sum(dropped.nbytes for dropped in _queues.after_all_streams.copy())
    _release_finished()
    _wait_for_all_streams(contexts)  # at which the pool hands its surplus back to the system


def _wait_for_all_streams(contexts: set[Handle]) -> None:
    for context in contexts:
        _check_no_capture(context)
        _abi.call("wait_for_device", context.pointer)


def _check_no_capture(context: Handle) -> None:
    """Raises if some capture forbids the default stream, whose use would spoil it."""
    _streams.capture_id(context, None)
