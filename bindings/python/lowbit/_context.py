"""The process's one context, and running operations on it."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from lowbit import _abi

_context: _abi.Handle | None = None
_tuning_table: bytes | None = None
_traced: ContextVar[list[str] | None] = ContextVar("lowbit_traced", default=None)


def _make_context(threads: int, table: bytes | None) -> _abi.Handle:
    handle = _abi.Handle("context")
    desc = _abi.ContextDesc(
        threads=threads, tuning_table=table, tuning_table_bytes=len(table or b"")
    )
    _abi.call("context_create", desc, handle.pointer)
    return handle


def _current() -> _abi.Handle:
    """Hold the result while it is in use: another thread may replace the context."""
    global _context
    if _context is None:
        _context = _make_context(0, None)
    return _context


def set_num_threads(n: int) -> None:
    """Sets how many threads a call may use; 0 is one for each CPU this process may run on.

    It also reads the LOWBIT_ environment variables again.
    """
    global _context
    _context = _make_context(_abi.integer("the thread count", n, 0, 1024), _tuning_table)


def load_tuning(path: str | os.PathLike[str] | None) -> None:
    """Uses a table that `lowbit tune` wrote, or with None stops. A refusal changes nothing."""
    global _context, _tuning_table
    table = None
    if path is not None:
        try:
            with open(os.fspath(path), "rb") as file:
                table = file.read((1 << 20) + 1)  # enough for the library to see it is too large
        except (OSError, TypeError, ValueError) as refusal:
            raise _abi.Error(f"the tuning table cannot be read: {refusal}") from refusal
    _context, _tuning_table = _make_context(get_num_threads(), table), table


def device_name() -> str:
    """The kind of processor and its instruction set, as a tuning table names them."""
    context = _current()
    return str(_abi.library.lowbit_context_device_name(context.pointer).decode())


def get_num_threads() -> int:
    """How many threads a call may use."""
    context = _current()
    return int(_abi.library.lowbit_context_threads(context.pointer))


def kernels() -> list[str]:
    """The names of the kernels that can run on this machine."""
    context = _current()
    names = (_abi.library.lowbit_context_kernel(context.pointer, i) for i in itertools.count())
    return [name.decode() for name in itertools.takewhile(bool, names)]


@contextmanager
def trace() -> Iterator[list[str]]:
    """Gives a list that gains the kernel's name for each call this thread makes in the block."""
    names: list[str] = []
    token = _traced.set(names)
    try:
        yield names
    finally:
        _traced.reset(token)


def query(args: _abi.Growable) -> _abi.Plan:
    context, plan = _current(), _abi.Plan()
    _abi.call(f"{_abi.OPERATIONS[type(args)]}_query", context.pointer, args, plan)
    return plan


def run(args: _abi.Growable, *results: object) -> None:
    names = _traced.get()
    if names is not None:
        names.append(query(args).kernel.decode())
    context = _current()
    _abi.call(_abi.OPERATIONS[type(args)], context.pointer, args, *results)
