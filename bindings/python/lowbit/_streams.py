"""The stream that calls go on, and the events by which one stream waits for another."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from lowbit import _abi
from lowbit._abi import Error, Handle
from lowbit._devices import Device

_PER_THREAD = 2  # both vendors' name for a different stream in each thread


def capture_id(context: Handle, address: int | None) -> int:
    """0 unless the stream is being captured in a graph."""
    capture = ctypes.c_uint64()
    _abi.call("stream_capture_id", context.pointer, address, capture)
    return capture.value


class Event:
    """Stands for a stream's work so far, even once that stream is gone."""

    def __init__(self, context: Handle, address: int | None) -> None:
        self._context, self._pointer = context, ctypes.c_void_p()
        self._destroy = _abi.library.lowbit_event_destroy
        self.capture = capture_id(context, address)
        _abi.call("event_record", context.pointer, address, self._pointer)

    def __del__(self) -> None:
        self._destroy(self._context.pointer, self._pointer)

    def order_before(self, address: int | None) -> None:
        _abi.call("stream_wait_event", self._context.pointer, address, self._pointer)

    def is_done(self) -> bool:
        is_done = ctypes.c_int32()
        _abi.call("event_is_done", self._context.pointer, self._pointer, is_done)
        return bool(is_done.value)


class Stream:
    """The default stream, or a caller's for the length of one `with stream(...)` block.

    The caller may destroy the stream after the block, while its results live on. So the block ends
    by recording an event, which stands in for the stream from then on.
    """

    def __init__(self, address: int | None) -> None:
        self.address = address
        # Equal for blocks whose work is in one queue.
        self.queue: object = self if address == _PER_THREAD else address
        self.is_open = True
        self._contexts: dict[Device, Handle] = {}
        self._last_events: dict[Device, Event | None] = {}
        self._lock = threading.RLock()  # reentrant, since a finalizer may run at any point

    def will_run(self, device: Device, context: Handle) -> int:
        """Notes that work is coming, and gives the capture that it will be in, or 0."""
        self._contexts[device] = context
        self._last_events.pop(device, None)  # a task that began in the block may outlive it
        return 0 if self.address is None else capture_id(context, self.address)

    def event(self, device: Device) -> Event | None:
        """One that follows all its work on a device, or None if the runtime gives none."""
        with self._lock:
            if device in self._last_events:
                return self._last_events[device]
            try:
                return Event(self._contexts[device], self.address)
            except Error:
                return None

    def is_being_captured(self) -> bool:
        with self._lock:
            contexts = list(self._contexts.values()) if self.is_open else []
            return any(capture_id(context, self.address) for context in contexts)

    def close(self) -> None:
        with self._lock:
            self._last_events = {device: self.event(device) for device in list(self._contexts)}
            self.is_open = False


DEFAULT = Stream(None)

_current: ContextVar[Stream] = ContextVar("lowbit_stream", default=DEFAULT)
_open_blocks: set[Stream] = set()


def current() -> Stream:
    return _current.get()


def any_is_being_captured() -> bool:
    """Of the streams that any thread's calls are going on."""
    return any(block.is_being_captured() for block in _open_blocks.copy())


@contextmanager
def stream(handle: Any) -> Iterator[None]:
    """Puts this thread's GPU calls in the block on a stream: its address, or PyTorch's object.

    The stream must last until the block ends.
    """
    address = _abi.integer("the stream", getattr(handle, "cuda_stream", handle), 0, 2**64 - 1)
    block = Stream(address) if address else DEFAULT
    token = _current.set(block)
    if address:
        _open_blocks.add(block)
    try:
        yield
    finally:
        _current.reset(token)
        if address:
            block.close()
            _open_blocks.remove(block)
