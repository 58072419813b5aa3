"""Multiplying PyTorch's tensors by quantized weights."""

from __future__ import annotations

import math
import struct

import torch

import lowbit
from lowbit import _abi
from lowbit._devices import CPU
from lowbit._matmul import ACTIVATIONS
from lowbit.torch._arguments import ABSENT, Packed, exec_address, fields, is_as_it_lies, plain

_MATMUL = Packed("lowbit_matmul", _abi.MatmulArgs)
_GROUPED_MATMUL = Packed("lowbit_grouped_matmul", _abi.GroupedMatmulArgs)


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
        *fields(x, m, x.shape[-1]),
        *(0, q._handle.pointer.value),
        *(ABSENT if bias is None else fields(bias, 1, bias.numel())),
        *fields(out, m, out.shape[-1]),
        exec_address(torch.get_num_threads()),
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
    if repeat and is_as_it_lies(x) and (bias is None or is_as_it_lies(bias)):
        out = torch.empty_like(repeat.like)
        a, b, c, d, e = repeat.between
        bias_at = 0 if bias is None else bias.data_ptr()
        args = repeat.pack(
            a, x.data_ptr(), b, q._handle.pointer.value, c, bias_at, d, out.data_ptr(), e
        )
        _MATMUL.run(args, device, out)
        return out

    x = plain("x", x, device)
    if x.ndim == 0:
        raise lowbit.Error(f"x is a scalar, but must have shape (..., {q.shape[1]})")
    out = x.new_empty((*x.shape[:-1], n))
    bias = None if bias is None else plain("bias", bias, device)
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
    x, ids = plain("x", x, device), plain("ids", ids, device)
    tokens, each = ids.shape
    *leading, k = x.shape
    out = x.new_empty((tokens, each, n))
    if bias is not None:
        bias = plain("bias", bias, device)
    args = _GROUPED_MATMUL.pack(
        *fields(x, math.prod(leading), k),
        *fields(ids, tokens, each),
        *(0, q._handle.pointer.value, experts),
        *(ABSENT if bias is None else fields(bias, experts, bias.numel() // experts)),
        *fields(out, tokens * each, n),
        exec_address(torch.get_num_threads()),
        *(_activations(activations), 0, 0, 0),
    )
    _GROUPED_MATMUL.run(args, device, out)
    return out
