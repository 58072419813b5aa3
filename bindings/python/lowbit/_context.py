"""The process's context for each device, and running operations on them."""

from __future__ import annotations

import ctypes
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from lowbit import _abi, _devices, _releases, _streams
from lowbit._devices import CPU, Device

_contexts: dict[Device, _abi.Handle] = {}
_cpu_tuning_table: bytes | None = None
_traced: ContextVar[list[str] | None] = ContextVar("lowbit_traced", default=None)


def current(device: Device = CPU) -> _abi.Handle:
    """Hold the result while it is in use: another thread may replace the context."""
    return _contexts.get(device) or _contexts.setdefault(device, _devices.make_context(device))


def set_num_threads(n: int) -> None:
    """Sets how many threads a call may use; 0 is one for each CPU that the process is allowed.

    It also reads the LOWBIT_ environment variables again.
    """
    threads = _abi.integer("the thread count", n, 0, 1024)
    _contexts[CPU] = _devices.make_context(CPU, threads, _cpu_tuning_table)


def get_num_threads() -> int:
    """How many threads a call may use."""
    context = current()
    return int(_abi.library.lowbit_context_threads(context.pointer))


def load_tuning(path: str | os.PathLike[str] | None, device: str = "cpu") -> None:
    """Uses a table that `lowbit tune` wrote, or with None stops. A refusal changes nothing."""
    global _cpu_tuning_table
    table = None
    if path is not None:
        try:
            with open(os.fspath(path), "rb") as file:
                table = file.read((1 << 20) + 1)  # enough for the library to see it is too large
        except (OSError, TypeError, ValueError) as refusal:
            raise _abi.Error(f"the tuning table cannot be read: {refusal}") from refusal
    which = _devices.parse(device)
    if which != CPU:  # the old context's faults would be lost
        context = current(which)
        _abi.call("wait_for_device", context.pointer)
        _abi.call("synchronize", context.pointer, None)
    _contexts[which] = _devices.make_context(which, get_num_threads() if which == CPU else 0, table)
    if which == CPU:
        _cpu_tuning_table = table


def device_name(device: str = "cpu") -> str:
    """The kind of processor and its instruction set, as a tuning table names them."""
    context = current(_devices.parse(device))
    return str(_abi.library.lowbit_context_device_name(context.pointer).decode())


def kernels(device: str = "cpu") -> list[str]:
    """The names of the kernels that can run on a device."""
    context = current(_devices.parse(device))
    names = (_abi.library.lowbit_context_kernel_name(context.pointer, i) for i in itertools.count())
    return [name.decode() for name in itertools.takewhile(bool, names)]


def synchronize(device: str | None = None, *, other_streams: bool = True) -> None:
    """Waits for the current stream of a GPU, or of each in use, and raises what any kernel met.

    With other_streams=False, a stream that is not the default one leaves the others their faults.
    """
    function = "synchronize" if other_streams else "stream_synchronize"
    for which in list(_contexts) if device is None else [_devices.parse(device)]:
        if which != CPU:
            context = current(which)
            _abi.call(function, context.pointer, _streams.current().address)
    _releases.collect()


@contextmanager
def trace() -> Iterator[list[str]]:
    """Gives a list that gains the kernel's name for each call this thread makes in the block."""
    names: list[str] = []
    token = _traced.set(names)
    try:
        yield names
    finally:
        _traced.reset(token)


def is_tracing() -> bool:
    return _traced.get() is not None


def query(device: Device, args: _abi.Growable) -> _abi.Plan:
    context, plan = current(device), _abi.Plan()
    _abi.call(f"{_abi.OPERATIONS[type(args)]}_query", context.pointer, args, plan)
    return plan


def run(device: Device, args: _abi.Growable, *results: object) -> None:
    """On a GPU, on the current stream."""
    if device != CPU:
        _releases.collect()
        if (stream := _streams.current().address) is not None:
            args.exec = args.exec or ctypes.pointer(_abi.Exec())
            args.exec.contents.stream = stream
    run_as_given(device, args, *results)


def run_as_given(device: Device, args: _abi.Growable, *results: object) -> None:
    names = _traced.get()
    if names is not None:
        names.append(query(device, args).kernel.decode())
    context = current(device)
    _abi.call(_abi.OPERATIONS[type(args)], context.pointer, args, *results)
