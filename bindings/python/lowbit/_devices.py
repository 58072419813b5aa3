"""Naming devices, and making their contexts."""

from __future__ import annotations

import ctypes
import re
from typing import NamedTuple

from lowbit import _abi
from lowbit._abi import Error

KINDS = {"cpu": 1, "cuda": 2, "rocm": 3}


class Device(NamedTuple):
    kind: str
    number: int = 0

    def __str__(self) -> str:
        return self.kind if self.kind == "cpu" else f"{self.kind}:{self.number}"


CPU = Device("cpu")


def parse(device: object) -> Device:
    parts = re.fullmatch(r"(cpu|cuda|rocm)(?::(\d{1,4}))?", str(device))
    if parts is None or (parts[1] == "cpu" and int(parts[2] or 0) != 0):
        raise Error(f"the device is {device!r}, but must be like 'cpu', 'cuda' or 'rocm:1'")
    return Device(parts[1], int(parts[2] or 0))


def make_context(device: Device, threads: int = 0, table: bytes | None = None) -> _abi.Handle:
    handle = _abi.Handle("context")
    desc = _abi.ContextDesc(
        device=KINDS[device.kind],
        device_index=device.number,
        threads=threads,
        tuning_table=table,
        tuning_table_bytes=len(table or b""),
    )
    _abi.call("context_create", desc, handle.pointer)
    return handle


def device_count(kind: str) -> int:
    """How many "cuda" or "rocm" devices there are. Using one that is missing says why it is."""
    count = ctypes.c_int32()
    try:
        _abi.call("device_count", _abi.ContextDesc(device=KINDS[parse(kind).kind]), count)
    except Error as refusal:
        if refusal.status != "LOWBIT_DEVICE_UNAVAILABLE":
            raise
    return count.value
