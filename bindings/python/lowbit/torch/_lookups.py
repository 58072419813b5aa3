"""Looking up and pooling rows, by PyTorch's tensors."""

from __future__ import annotations

import torch

import lowbit
from lowbit import _abi
from lowbit._devices import CPU, Device
from lowbit._embedding import POOLINGS
from lowbit._table_set import Features
from lowbit.torch._arguments import ABSENT, DTYPES, Packed, exec_address, fields, plain

_EMBEDDING = Packed("lowbit_embedding", _abi.EmbeddingArgs)
_EMBEDDING_BAG = Packed("lowbit_embedding_bag", _abi.EmbeddingBagArgs)
_pack_bags = _EMBEDDING_BAG.packer_without(
    "features", "feature_count", "packed_out", "skipped", "row_stride", "reserved"
)


def _kind(dtype: torch.dtype) -> tuple[int, int]:
    return DTYPES[dtype], dtype.itemsize


_INDEX_TYPES = {dtype: _kind(dtype) for dtype in (torch.int32, torch.int64)}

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
    index_type, offset_type = _INDEX_TYPES.get(indices.dtype), _INDEX_TYPES.get(offsets.dtype)
    if not (index_type and offset_type and device == CPU and indices.is_cpu and offsets.is_cpu):
        indices, offsets = plain("indices", indices, device), plain("offsets", offsets, device)
        index_type, offset_type = (_kind(tensor.dtype) for tensor in (indices, offsets))
    indices, offsets = indices.contiguous(), offsets.contiguous()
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
        indices.data_ptr(), count * index_type[1], 1, count, index_type[0],
        offsets.data_ptr(), listed * offset_type[1], 1, listed, offset_type[0],
        weights_at, weight_bytes, weight_rows, weight_count, weight_type,
        out.data_ptr(), rows * cols * dtype.itemsize, rows, cols, DTYPES[dtype],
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
