"""The shim's runtime, for tests that need its streams and graphs. Use a shim's device first."""

import ctypes
from contextlib import contextmanager

import numpy as np


class Probe(ctypes.Structure):
    """The first fields of SimtProbe, in tests/simt/runtime.h."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in ("allocations", "last_bytes", "pool_growths", "device_waits", "misuses")
    )


def _function(name):
    return getattr(ctypes.CDLL("libsimt.so"), f"simt{name}")


def _call(name, *arguments):
    words = (ctypes.c_void_p(a) if isinstance(a, int) else a for a in arguments)
    status = _function(name)(*words)
    assert status == 0, f"simt{name} gave {status}"


def probe():
    function = _function("Probe")
    function.restype = ctypes.POINTER(Probe)
    return function().contents


def new_stream():
    stream = ctypes.c_void_p()
    _call("StreamCreate", ctypes.byref(stream))
    return stream.value


def destroy(stream):
    _call("StreamDestroy", stream)


def finish(stream):
    """Runs the work that waits in a stream, and no other than what that waits for."""
    _call("StreamSynchronize", stream)


def fork(stream, follower):
    event = ctypes.c_void_p()
    _call("EventCreateWithFlags", ctypes.byref(event), 0)
    _call("EventRecord", event, stream)
    _call("StreamWaitEvent", follower, event, 0)
    _call("EventDestroy", event)


def enqueue_copy(to, address, stream):
    """From the device into a NumPy array, as another library's kernel would read it."""
    _call("MemcpyAsync", to.ctypes.data, address, to.nbytes, 0, stream)


def peek(array):
    """What a contiguous DeviceArray holds at this moment. The shim's memory is the host's."""
    held = ctypes.string_at(array._address, array.nbytes)
    return np.frombuffer(held, array.dtype).reshape(array.shape)


class Graph:
    def __init__(self):
        self._handle = ctypes.c_void_p()

    @contextmanager
    def capturing(self, stream):
        _call("StreamBeginCapture", stream, 0)
        try:
            yield
        finally:
            _call("StreamEndCapture", stream, ctypes.byref(self._handle))

    def launch(self, stream):
        _call("GraphLaunch", self._handle, stream)

    def __del__(self):
        _call("GraphDestroy", self._handle)
