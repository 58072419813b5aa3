"""Looking up and pooling rows, by PyTorch's tensors."""

from __future__ import annotations

import ctypes

import torch

import lowbit
from lowbit import _abi
from lowbit._devices import Device
from lowbit._embedding import POOLINGS
from lowbit._table_set import Features
from lowbit.torch._arguments import ABSENT, DTYPES, Packed, exec_for, fields, plain

_EMBEDDING = Packed("lowbit_embedding", _abi.EmbeddingArgs)
_EMBEDDING_BAG = Packed("lowbit_embedding_bag", _abi.EmbeddingBagArgs)


# A checked set, its number of features, the width of a result, and its device. Whoever holds this
# must also hold the tables.
Tables = tuple[_abi.Handle, int, int, Device]


def _empty(like: torch.Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    if dtype not in DTYPES:
        raise lowbit.Error(f"the module's dtype is {dtype}, which lowbit.torch cannot give")
    return like.new_empty(*shape, dtype=dtype)


def embedding(indices: torch.Tensor, dtype: torch.dtype, q: lowbit.Tensor) -> torch.Tensor:
    device, cols = q._device, q._shape[1]
    indices = plain("indices", indices, device)
    count = indices.numel()
    out = _empty(indices, (*indices.shape, cols), dtype)
    args = _EMBEDDING.pack(
        q._handle.pointer.value,
        *fields(indices, 1, count),
        *fields(out, count, cols),
        ctypes.addressof(exec_for(torch.get_num_threads())),
        *(0, *ABSENT, 0, 0),
    )
    _EMBEDDING.run(args, device, out)
    return out


def bags_of(
    tables: Tables,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    weights: torch.Tensor | None,
    mode: str,
    include_last_offset: bool,
    dtype: torch.dtype,
    bad_indices: int = 0,
) -> torch.Tensor:
    handle, features, cols, device = tables
    indices, offsets = plain("indices", indices, device), plain("offsets", offsets, device)
    weights = None if weights is None else plain("per_sample_weights", weights, device)
    count, listed = indices.numel(), offsets.numel()
    rows = count if mode == "none" else max(listed - include_last_offset, 0) // features
    out = _empty(indices, (rows, cols), dtype)
    args = _EMBEDDING_BAG.pack(
        *(0, 0),
        *fields(indices, 1, count),
        *fields(offsets, 1, listed),
        *(ABSENT if weights is None else fields(weights, 1, weights.numel())),
        *fields(out, rows, cols),
        ctypes.addressof(exec_for(torch.get_num_threads())),
        *(0, *ABSENT, bad_indices),
        POOLINGS.get(mode) or _abi.constant("mode", mode, POOLINGS),
        *(not include_last_offset, 0, handle.pointer.value),
    )
    _EMBEDDING_BAG.run(args, device, out)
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
    handle = q._sets_of_itself.get(padding_idx)
    if handle is None:
        handle = q._sets_of_itself[padding_idx] = Features(q, None, padding_idx).checked()
    tables = (handle, 1, q._shape[1], q._device)
    return bags_of(tables, indices, offsets, weights, mode, include_last_offset, dtype)
