"""Calling the library on PyTorch's tensors.

Decoding a token makes hundreds of small calls, so these go straight to the C ABI, without the
package's own checks and conversions.
"""

from __future__ import annotations

import ctypes
import functools
import math
import struct
from typing import Any

import torch

import lowbit
from lowbit import _abi, _context, _tensor
from lowbit._devices import CPU, Device
from lowbit._embedding import POOLINGS
from lowbit._matmul import ACTIVATIONS
from lowbit.torch import _memory

_DTYPES = {
    torch.float32: _abi.F32,
    torch.float16: _abi.F16,
    torch.bfloat16: _abi.BF16,
    torch.int32: _abi.I32,
    torch.int64: _abi.I64,
}


def _plain(name: str, tensor: torch.Tensor, device: Device) -> torch.Tensor:
    if tensor.dtype not in _DTYPES:
        raise lowbit.Error(f"{name} is {tensor.dtype}, which lowbit.torch cannot take")
    if not (tensor.is_cpu if device == CPU else _memory.device_of(tensor.device) == device):
        raise lowbit.Error(f"{name} is on {tensor.device}, but the weights are on {device}")
    return tensor.resolve_neg().contiguous() if tensor.is_neg() else tensor.contiguous()


def _is_as_it_lies(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.is_neg()


def _dense(tensor: torch.Tensor, rows: int, cols: int) -> _abi.Dense:
    return _abi.Dense(tensor.data_ptr(), tensor.nbytes, rows, cols, 0, _DTYPES.get(tensor.dtype, 0))


def _list(tensor: torch.Tensor) -> _abi.Dense:
    return _dense(tensor, 1, tensor.numel())


@functools.cache
def _exec_for(threads: int) -> _abi.Exec:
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


def _run(args: _abi.Growable, device: Device, out: torch.Tensor) -> None:
    if device == CPU:
        args.exec = ctypes.pointer(_exec_for(torch.get_num_threads()))
        return _context.run(CPU, args)
    execution = _abi.Exec(stream=torch.cuda.current_stream(out.device).cuda_stream)
    args.exec = ctypes.pointer(execution)
    if size := _context.query(device, args).workspace_bytes:
        # PyTorch gives it out again only to later work on the same stream.
        workspace = out.new_empty(size, dtype=torch.uint8)
        execution.workspace, execution.workspace_bytes = workspace.data_ptr(), size
    _context.run_as_given(device, args)


def _codes_of(kind: Any) -> str:
    """A ctypes type in the struct module's letters."""
    if issubclass(kind, ctypes.Structure):
        return "".join(_codes_of(field[1]) for field in kind._fields_)
    return kind._type_ if isinstance(kind._type_, str) else "P"


class _Packed:
    """Calls a function with its arguments packed at once, which takes a fraction of the time that
    setting ctypes fields does."""

    def __init__(self, name: str, struct_type: type[_abi.Growable]) -> None:
        self.struct_type = struct_type
        packer = struct.Struct("Q" + _codes_of(struct_type))
        self.pack = functools.partial(packer.pack, ctypes.sizeof(struct_type))
        self.function = _abi.library[name]
        self.function.argtypes = (ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)

    def run(self, args: bytes, device: Device, out: torch.Tensor) -> None:
        if device == CPU and not _context.is_tracing():
            context = _context.current(CPU)
            if self.function(context.pointer, args, None) == 0:
                return
        # The usual way gives a GPU its stream, and names a refusal's cause and a traced kernel.
        _run(self.struct_type.from_buffer_copy(args), device, out)


_MATMUL = _Packed("lowbit_matmul", _abi.MatmulArgs)
_GROUPED_MATMUL = _Packed("lowbit_grouped_matmul", _abi.GroupedMatmulArgs)
_ABSENT = (0,) * len(_abi.Dense._fields_)


def _fields(tensor: torch.Tensor, rows: int, cols: int) -> tuple[int, ...]:
    return (tensor.data_ptr(), tensor.nbytes, rows, cols, 0, _DTYPES[tensor.dtype], 0)


def _activations(name: str) -> int:
    return ACTIVATIONS.get(name) or _abi.constant("activations", name, ACTIVATIONS)


def _matmul_args(
    x: torch.Tensor,
    bias: torch.Tensor | None,
    activations: str,
    q: lowbit.Tensor,
    out: torch.Tensor,
) -> bytes:
    m = math.prod(x.shape[:-1])
    return _MATMUL.pack(
        *_fields(x, m, x.shape[-1]),
        *(0, q._handle.pointer.value),
        *(_ABSENT if bias is None else _fields(bias, 1, bias.numel())),
        *_fields(out, m, out.shape[-1]),
        ctypes.addressof(_exec_for(torch.get_num_threads())),
        *(_activations(activations), 0, 0, 0),
    )


class _Repeat:
    """A small product on a CPU, whose like will come again with other addresses."""

    _ADDRESSES = tuple(
        getattr(_abi.MatmulArgs, name).offset for name in ("x", "weights", "bias", "out")
    )

    def __init__(self, args: bytes, out: torch.Tensor) -> None:
        starts = (0, *(at + 8 for at in self._ADDRESSES))
        self.between = [args[a:b] for a, b in zip(starts, (*self._ADDRESSES, None), strict=True)]
        self.pack = struct.Struct("P".join(f"{len(part)}s" for part in self.between)).pack
        self.like = torch.empty_like(out)  # making another like it is quicker than from a shape


_MOST_REPEATS, _MOST_REPEATED_OUTPUTS = 64, 1 << 18
_repeats: dict[tuple[object, ...], _Repeat] = {}


def linear(
    x: torch.Tensor, bias: torch.Tensor | None, activations: str, q: lowbit.Tensor
) -> torch.Tensor:
    device, n = q._device, q._shape[0]
    of_bias = None if bias is None else (bias.shape, bias.dtype, bias.is_cpu)
    key = (x.shape, x.dtype, x.is_cpu, n, activations, of_bias, torch.get_num_threads(), device)
    repeat = _repeats.get(key)
    if repeat and _is_as_it_lies(x) and (bias is None or _is_as_it_lies(bias)):
        out = torch.empty_like(repeat.like)
        a, b, c, d, e = repeat.between
        bias_at = 0 if bias is None else bias.data_ptr()
        args = repeat.pack(
            a, x.data_ptr(), b, q._handle.pointer.value, c, bias_at, d, out.data_ptr(), e
        )
        _MATMUL.run(args, device, out)
        return out

    x = _plain("x", x, device)
    if x.ndim == 0:
        raise lowbit.Error(f"x is a scalar, but must have shape (..., {q.shape[1]})")
    out = x.new_empty((*x.shape[:-1], n))
    bias = None if bias is None else _plain("bias", bias, device)
    args = _matmul_args(x, bias, activations, q, out)
    _MATMUL.run(args, device, out)
    if device == CPU and out.numel() <= _MOST_REPEATED_OUTPUTS:
        if len(_repeats) >= _MOST_REPEATS:
            _repeats.clear()
        _repeats[key] = _Repeat(args, out)
    return out


def grouped_linear(
    x: torch.Tensor,
    ids: torch.Tensor,
    bias: torch.Tensor | None,
    activations: str,
    experts: int,
    q: lowbit.Tensor,
) -> torch.Tensor:
    """As lowbit.grouped_matmul, for stacked experts."""
    device, n = q._device, q._shape[0] // experts
    x, ids = _plain("x", x, device), _plain("ids", ids, device)
    tokens, each = ids.shape
    *leading, k = x.shape
    out = x.new_empty((tokens, each, n))
    if bias is not None:
        bias = _plain("bias", bias, device)
    args = _GROUPED_MATMUL.pack(
        *_fields(x, math.prod(leading), k),
        *_fields(ids, tokens, each),
        *(0, q._handle.pointer.value, experts),
        *(_ABSENT if bias is None else _fields(bias, experts, bias.numel() // experts)),
        *_fields(out, tokens * each, n),
        ctypes.addressof(_exec_for(torch.get_num_threads())),
        *(_activations(activations), 0, 0, 0),
    )
    _GROUPED_MATMUL.run(args, device, out)
    return out


def embedding(indices: torch.Tensor, dtype: torch.dtype, q: lowbit.Tensor) -> torch.Tensor:
    indices = _plain("indices", indices, q._device)
    out = indices.new_empty((*indices.shape, q.shape[1]), dtype=dtype)
    table = _tensor.handle_of("q", q).pointer
    args = _abi.EmbeddingArgs(
        table=table, indices=_list(indices), out=_dense(out, indices.numel(), q.shape[1])
    )
    _run(args, q._device, out)
    return out


def embedding_bag(
    indices: torch.Tensor,
    offsets: torch.Tensor,
    weights: torch.Tensor | None,
    mode: str,
    include_last_offset: bool,
    padding_idx: int | None,
    dtype: torch.dtype,
    q: lowbit.Tensor,
) -> torch.Tensor:
    device = q._device
    indices, offsets = _plain("indices", indices, device), _plain("offsets", offsets, device)
    bags = max(offsets.numel() - include_last_offset, 0)
    out = indices.new_empty((bags, q.shape[1]), dtype=dtype)
    feature = _abi.Feature(
        table=_tensor.handle_of("q", q).pointer,
        padding_idx=padding_idx or 0,
        has_padding_idx=padding_idx is not None,
    )
    args = _abi.EmbeddingBagArgs(
        features=ctypes.pointer(feature),
        feature_count=1,
        indices=_list(indices),
        offsets=_list(offsets),
        out=_dense(out, bags, q.shape[1]),
        pooling=_abi.constant("mode", mode, POOLINGS),
        omit_last_offset=not include_last_offset,
    )
    if weights is not None:
        weights = _plain("per_sample_weights", weights, device)
        args.weights = _list(weights)
    _run(args, device, out)
    return out
