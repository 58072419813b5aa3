"""PyTorch's tensors as arguments of the C ABI.

Decoding a token makes hundreds of small calls, so they go straight to it, without the package's own
checks and conversions.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Container
from typing import Any

import torch

import lowbit
from lowbit import _abi, _context
from lowbit._devices import CPU, Device
from lowbit.torch import _memory

DTYPES = {
    torch.float32: _abi.F32,
    torch.float16: _abi.F16,
    torch.bfloat16: _abi.BF16,
    torch.int32: _abi.I32,
    torch.int64: _abi.I64,
}


def plain(name: str, tensor: torch.Tensor, device: Device) -> torch.Tensor:
    if tensor.dtype not in DTYPES:
        raise lowbit.Error(f"{name} is {tensor.dtype}, which lowbit.torch cannot take")
    if not (tensor.is_cpu if device == CPU else _memory.device_of(tensor.device) == device):
        raise lowbit.Error(f"{name} is on {tensor.device}, but the weights are on {device}")
    return tensor.resolve_neg().contiguous() if tensor.is_neg() else tensor.contiguous()


def is_as_it_lies(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.is_neg()


def _make_exec(threads: int) -> _abi.Exec:
    """On PyTorch's own threads, where they are OpenMP's. They spin between its operators, so
    threads of lowbit's would have to fight them for the cores."""
    start_team = getattr(ctypes.CDLL(None), "GOMP_parallel", None)
    if threads == 1 or start_team is None or not torch.backends.openmp.is_available():  # type: ignore[no-untyped-call]
        return _abi.Exec(threads=threads)
    return _abi.Exec(
        threads=threads,
        parallel_for=ctypes.cast(_abi.library.lowbit_openmp_parallel_for, ctypes.c_void_p),
        parallel_for_user=ctypes.cast(start_team, ctypes.c_void_p),
    )


_execs: dict[int, _abi.Exec] = {}


def exec_for(threads: int) -> _abi.Exec:
    """Calls hold only its address, so threads that race here must all get the one that is kept."""
    return _execs.get(threads) or _execs.setdefault(threads, _make_exec(threads))


@functools.cache
def exec_address(threads: int) -> int:
    return ctypes.addressof(exec_for(threads))


def _run(args: _abi.Growable, device: Device, out: torch.Tensor) -> None:
    if device == CPU:
        args.exec = ctypes.pointer(exec_for(torch.get_num_threads()))
        return _context.run(CPU, args)
    execution = _abi.Exec(stream=torch.cuda.current_stream(out.device).cuda_stream)
    args.exec = ctypes.pointer(execution)
    if size := _context.query(device, args).workspace_bytes:
        # PyTorch gives it out again only to later work on the same stream.
        workspace = out.new_empty(size, dtype=torch.uint8)
        execution.workspace, execution.workspace_bytes = workspace.data_ptr(), size
    _context.run_as_given(device, args)


def _codes_of(kind: Any, zeroed: Container[str]) -> str:
    """A ctypes type in the struct module's letters. Fields named in `zeroed` become padding."""
    if issubclass(kind, ctypes.Structure):
        return "".join(
            f"{ctypes.sizeof(own)}x" if name in zeroed else _codes_of(own, zeroed)
            for name, own, *_ in kind._fields_
        )
    return kind._type_ if isinstance(kind._type_, str) else "P"


class Packed:
    """Calls a function with its arguments packed at once, which takes a fraction of the time that
    setting ctypes fields does."""

    def __init__(self, name: str, struct_type: type[_abi.Growable]) -> None:
        self.struct_type = struct_type
        self.pack = self.packer_without()
        self.function = _abi.library[name]
        self.function.argtypes = (ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)

    def packer_without(self, *zeroed: str) -> Callable[..., bytes]:
        """It takes a value for each field in turn, but for those of these names, at any depth."""
        packer = struct.Struct("Q" + _codes_of(self.struct_type, zeroed))
        return functools.partial(packer.pack, ctypes.sizeof(self.struct_type))

    def run(self, args: bytes, device: Device, out: torch.Tensor) -> None:
        if device == CPU and not _context.is_tracing():
            context = _context.current(CPU)
            if self.function(context.pointer, args, None) == 0:
                return
        # The usual way gives a GPU its stream, and names a refusal's cause and a traced kernel.
        _run(self.struct_type.from_buffer_copy(args), device, out)


ABSENT = (0,) * len(_abi.Dense._fields_)


def fields(tensor: torch.Tensor, rows: int, cols: int) -> tuple[int, ...]:
    return (tensor.data_ptr(), tensor.nbytes, rows, cols, 0, DTYPES[tensor.dtype], 0)
