"""Calling the library on PyTorch's tensors.

Decoding a token makes hundreds of small calls, so these go straight to the C ABI, without the
package's own checks and conversions.
"""

from __future__ import annotations

import ctypes
import functools
import math
from typing import Any

import torch

import lowbit
from lowbit import _abi, _context, _tensor
from lowbit._devices import CPU
from lowbit._embedding import POOLINGS
from lowbit._matmul import ACTIVATIONS

_DTYPES = {
    torch.float32: _abi.F32,
    torch.float16: _abi.F16,
    torch.bfloat16: _abi.BF16,
    torch.int32: _abi.I32,
    torch.int64: _abi.I64,
}


def _plain(name: str, tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_cpu or tensor.dtype not in _DTYPES:
        raise lowbit.Error(
            f"{name} is {tensor.dtype} on {tensor.device}, which lowbit.torch cannot take"
        )
    return tensor.contiguous()


def _dense(tensor: torch.Tensor, rows: int, cols: int) -> _abi.Dense:
    return _abi.Dense(tensor.data_ptr(), tensor.nbytes, rows, cols, 0, _DTYPES.get(tensor.dtype, 0))


def _list(tensor: torch.Tensor) -> _abi.Dense:
    return _dense(tensor, 1, tensor.numel())


@functools.cache
def _exec_for(threads: int) -> Any:
    return ctypes.pointer(_abi.Exec(threads=threads))


def _run(args: _abi.Growable) -> None:
    args.exec = _exec_for(torch.get_num_threads())
    _context.run(CPU, args)


def linear(
    x: torch.Tensor, bias: torch.Tensor | None, activations: str, q: lowbit.Tensor
) -> torch.Tensor:
    x = _plain("x", x)
    if x.ndim == 0:
        raise lowbit.Error(f"x is a scalar, but must have shape (..., {q.shape[1]})")
    *leading, k = x.shape
    m, n = math.prod(leading), q.shape[0]
    out = x.new_empty((*leading, n))
    args = _abi.MatmulArgs()
    args.x, args.out = _dense(x, m, k), _dense(out, m, n)
    args.weights = _tensor.handle_of("q", q).pointer
    args.activations = _abi.constant("activations", activations, ACTIVATIONS)
    if bias is not None:
        bias = _plain("bias", bias)
        args.bias = _list(bias)
    _run(args)
    return out


def embedding(indices: torch.Tensor, dtype: torch.dtype, q: lowbit.Tensor) -> torch.Tensor:
    indices = _plain("indices", indices)
    out = indices.new_empty((*indices.shape, q.shape[1]), dtype=dtype)
    table = _tensor.handle_of("q", q).pointer
    _run(
        _abi.EmbeddingArgs(
            table=table, indices=_list(indices), out=_dense(out, indices.numel(), q.shape[1])
        )
    )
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
    indices, offsets = _plain("indices", indices), _plain("offsets", offsets)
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
        weights = _plain("per_sample_weights", weights)
        args.weights = _list(weights)
    _run(args)
    return out
