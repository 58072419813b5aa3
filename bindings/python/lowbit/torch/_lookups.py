"""Looking up and pooling rows, by PyTorch's tensors."""

from __future__ import annotations

import torch

import lowbit
from lowbit import _abi
from lowbit._devices import CPU, Device
from lowbit._embedding import POOLINGS
from lowbit._table_set import Features
from lowbit.torch._arguments import (
    ABSENT,
    DTYPES,
    Packed,
    exec_address,
    fields,
    is_as_it_lies,
    plain,
)

_EMBEDDING = Packed("lowbit_embedding", _abi.EmbeddingArgs)
_EMBEDDING_BAG = Packed("lowbit_embedding_bag", _abi.EmbeddingBagArgs)
_pack_bags = _EMBEDDING_BAG.packer_without(
    "features", "feature_count", "packed_out", "skipped", "row_stride", "reserved"
)
_INDEX_TYPES = (torch.int64, torch.int32)


# A checked set, its number of features, the width of a result, and its device. Whoever holds this
# must also hold the tables.
Tables = tuple[_abi.Handle, int, int, Device]


def _check_result(dtype: torch.dtype) -> None:
    if dtype not in DTYPES:
        raise lowbit.Error(f"the module's dtype is {dtype}, which lowbit.torch cannot give")


def embedding(indices: torch.Tensor, dtype: torch.dtype, q: lowbit.Tensor) -> torch.Tensor:
    device, cols = q._device, q._shape[1]
    indices = plain("indices", indices, device)
    count = indices.numel()
    _check_result(dtype)
    out = indices.new_empty(*indices.shape, cols, dtype=dtype)
    args = _EMBEDDING.pack(
        q._handle.pointer.value,
        *fields(indices, 1, count),
        *fields(out, count, cols),
        exec_address(torch.get_num_threads()),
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
    """Most of a small request is spent here, so it asks each tensor as little as it can."""
    handle, features, cols, device = tables
    index_type, offset_type = indices.dtype, offsets.dtype
    are_on_cpu = device == CPU and indices.is_cpu and offsets.is_cpu
    are_usual = are_on_cpu and index_type in _INDEX_TYPES and offset_type in _INDEX_TYPES
    if not (are_usual and is_as_it_lies(indices) and is_as_it_lies(offsets)):
        indices, offsets = plain("indices", indices, device), plain("offsets", offsets, device)
    count, listed = indices.numel(), offsets.numel()
    weights_at = weight_bytes = weight_rows = weight_count = weight_type = 0
    if weights is not None:
        weights = plain("per_sample_weights", weights, device)
        weights_at, weight_bytes, weight_rows, weight_count, _, weight_type, _ = fields(
            weights, 1, weights.numel()
        )
    rows = count if mode == "none" else max(listed - include_last_offset, 0) // features
    _check_result(dtype)
    out = indices.new_empty(rows, cols, dtype=dtype)
    # fmt: off
    args = _pack_bags(
        indices.data_ptr(), indices.nbytes, 1, count, DTYPES[index_type],
        offsets.data_ptr(), offsets.nbytes, 1, listed, DTYPES[offset_type],
        weights_at, weight_bytes, weight_rows, weight_count, weight_type,
        out.data_ptr(), out.nbytes, rows, cols, DTYPES[dtype],
        exec_address(torch.get_num_threads()),
        bad_indices,
        POOLINGS.get(mode) or _abi.constant("mode", mode, POOLINGS),
        not include_last_offset,
        handle.pointer.value,
    )
    # fmt: on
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
