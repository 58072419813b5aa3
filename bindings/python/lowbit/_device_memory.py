"""A buffer on a GPU, and the streams that use it.

A read waits for the last write, and a write for every use before it. The waits are the streams',
not the host's. None can cross the edge of a capture, so a graph is put in order with other work by
whoever launches it.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any, NamedTuple

from numpy.typing import NDArray

from lowbit import _abi, _context, _releases, _streams, _torch_streams
from lowbit._abi import Error
from lowbit._devices import Device
from lowbit._releases import Dropped
from lowbit._streams import Event, Stream


class _Use(NamedTuple):
    stream: Stream
    capture: int  # 0 outside one

    @property
    def key(self) -> tuple[object, int]:
        """Of two uses with the same key, the later follows the earlier with no wait."""
        return self.stream.queue, self.capture


class DeviceMemory:
    """Memory that something else keeps alive for as long as kernels use it."""

    def __init__(self, device: Device) -> None:
        self.is_shared = False  # whether code that lowbit cannot see may use it
        self._device = device
        self._uses: dict[tuple[object, int], _Use] = {}  # from the last write on
        self._write: _Use | None = None
        self._write_event: Event | None = None
        self._context = _context.current(device)

    def will_read(self) -> None:
        use, write = self._current_use(), self._write
        if use.key not in self._uses and write is not None and write.capture == use.capture:
            # It is kept, so that later readers do not wait for that stream's later work too.
            self._write_event = self._write_event or self._event_after(write)
            self._wait(use.stream.address, self._write_event)
        self._uses[use.key] = use

    def will_write(self) -> None:
        use = self._current_use()
        for other in self._uses_within(use.capture):
            if other.key != use.key:
                self._wait(use.stream.address, self._event_after(other))
            self._uses.pop(other.key, None)
        self._uses[use.key] = self._write = use
        self._write_event = None

    def order_before(self, address: int | None) -> None:
        """Lets another library read and write it on a stream."""
        capture = 0 if address is None else _streams.capture_id(self._context, address)
        for use in self._uses_within(capture):
            if use.stream.queue != address:
                self._wait(address, self._event_after(use))

    def synchronize(self) -> None:
        """Waits for the current stream and the last write, and raises what their kernels met."""
        self.will_read()
        write, context = self._write, _context.current(self._device)
        if write is not None and write.capture != 0:
            _abi.call("wait_for_device", context.pointer)  # its graph may be running on any stream
        _context.synchronize(str(self._device), other_streams=False)
        if write is not None and write.stream.queue != _streams.current().queue:
            # That stream may be gone, but the default one reports for all.
            _abi.call("synchronize", context.pointer, None)

    def forget_uses(self) -> None:
        """For when all of them have ended."""
        self._uses, self._write, self._write_event = {}, None, None

    def _current_use(self) -> _Use:
        stream = _streams.current()
        return _Use(stream, stream.will_run(self._device, self._context))

    def _uses_within(self, capture: int) -> list[_Use]:
        return [use for use in list(self._uses.values()) if use.capture == capture]

    def _event_after(self, use: _Use) -> Event | None:
        """None if the stream has since entered or left a capture."""
        event = use.stream.event(self._device)
        return event if event is not None and event.capture == use.capture else None

    def _wait(self, address: int | None, event: Event | None) -> None:
        if event is None:
            _abi.call("wait_for_device", self._context.pointer)
        else:
            event.order_before(address)

    def _release_after(self, uses: list[_Use], dropped: Dropped) -> None:
        events = [self._event_after(use) if use.capture == 0 else None for use in uses]
        if self.is_shared or None in events:
            _releases.release_after_all_streams(dropped)
        else:
            _releases.release_after([event for event in events if event is not None], dropped)


class OwnMemory(DeviceMemory):
    """Allocated in the current stream's order, and freed in it too where that is safe."""

    address = 0

    def __init__(self, device: Device, nbytes: int) -> None:
        super().__init__(device)
        self._nbytes = _abi.integer("the size", nbytes, 0, 2**63)
        use = self._current_use()
        try:
            self.address = self._allocate(use.stream)
        except Error as refusal:
            if refusal.status != "LOWBIT_OUT_OF_MEMORY":
                raise
            _releases.collect(everything=True)
            self.address = self._allocate(use.stream)
        self._uses[use.key] = self._write = use
        self._capture = use.capture

    def _allocate(self, stream: Stream) -> int:
        pointer = ctypes.c_void_p()
        _abi.call("alloc_async", self._context.pointer, self._nbytes, stream.address, pointer)
        return pointer.value or 0

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self.address != 0 and not is_finalizing() and not self._free_in_order():
            dropped = Dropped(self._context, self._nbytes, address=self.address)
            self._release_after(list(self._uses.values()), dropped)

    def _free_in_order(self) -> bool:
        """False unless one stream has all its uses, is known to be alive, and is in the capture
        that allocated it. Memory from outside a capture is freed outside one.
        """
        if self.is_shared or len(self._uses) != 1:
            return False
        (use,) = self._uses.values()
        stream = _streams.DEFAULT if use.stream.address is None else _streams.current()
        if not stream.is_open or use.key != (stream.queue, self._capture):
            return False
        try:
            if _streams.capture_id(self._context, stream.address) != self._capture:
                return False
            _abi.call("free_async", self._context.pointer, self.address, stream.address)
        except Error:
            return False
        return True


class BorrowedMemory(DeviceMemory):
    """Another library's. It is held until lowbit's kernels end, lest that library use it again."""

    def __init__(self, device: Device, layout: NDArray[Any], source: object) -> None:
        self._layout: NDArray[Any] | None = None
        super().__init__(device)
        stream = _streams.current()
        # PyTorch reuses memory in the order of its own stream, so uses there need no hold.
        self._safe_queues = (
            [stream.queue] if _torch_streams.is_current(stream.address, source) else []
        )
        self._layout = layout  # which keeps the DLPack capsule

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self._layout is None or is_finalizing():
            return
        if uses := [use for use in self._uses.values() if use.key[0] not in self._safe_queues]:
            self._release_after(
                uses, Dropped(self._context, self._layout.nbytes, owner=self._layout)
            )
