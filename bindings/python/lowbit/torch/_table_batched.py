"""Many tables in one call, as in FBGEMM's IntNBitTableBatchedEmbeddingBagsCodegen."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch

import lowbit
from lowbit import _abi
from lowbit._embedding import BAD_INDICES, POOLINGS, Policy
from lowbit.torch import _fbgemm, _lookups, _memory
from lowbit.torch._weight import QuantizedWeight, is_watched


class TableBatchedEmbeddingBags(torch.nn.Module):
    """`tables` has one for each feature, and may repeat one. The other arguments are those of
    `lowbit.embedding_bag`. With `packed`, a sequence's rows come as bytes."""

    def __init__(
        self,
        tables: Sequence[lowbit.Tensor],
        mode: Literal["sum", "mean", "max", "none"] = "sum",
        *,
        remap: Sequence[torch.Tensor | None] | None = None,
        dtype: torch.dtype = torch.float32,
        packed: bool | str = False,
        bad_indices: Policy = "fail",
    ) -> None:
        super().__init__()
        _abi.constant("mode", mode, POOLINGS)
        _abi.constant("bad_indices", bad_indices, BAD_INDICES)
        lowbit.TableSet(tables, remap=remap)  # which refuses what is wrong
        if packed and (mode != "none" or any(table.scales is not None for table in tables)):
            raise lowbit.Error('packed needs mode="none", and rows that hold their own scales')
        distinct = list(dict.fromkeys(tables))
        self.tables = torch.nn.ModuleList(map(QuantizedWeight, distinct))
        self.feature_table_map = [distinct.index(table) for table in tables]
        for feature, own in enumerate(remap or [None] * len(tables)):
            self.register_buffer(f"remap_{feature}", None if own is None else torch.as_tensor(own))
        self.mode, self.packed, self.bad_indices = mode, packed, bad_indices
        self.output_dtype = dtype
        self._set: lowbit.TableSet | None = None  # made again after the tables may have moved

    def _table_set(self) -> lowbit.TableSet:
        if self._set is None:
            weights: list[Any] = [self.tables[table] for table in self.feature_table_map]
            maps = (self._buffers[f"remap_{feature}"] for feature in range(len(weights)))
            remap = [
                own if own is None or own.is_cpu else _memory.as_device_array(own) for own in maps
            ]
            self._set = lowbit.TableSet([weight.q for weight in weights], remap=remap)
        return self._set

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        self._set = None
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._set = None
        super()._load_from_state_dict(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_set": None}  # type: ignore[no-untyped-call]

    def forward(
        self,
        indices: torch.Tensor,
        offsets: torch.Tensor,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """`offsets` has features * batch + 1 entries, feature by feature. The result is [batch, all
        the tables' columns], or for a sequence a row for each index."""
        if is_watched(indices, per_sample_weights):
            raise lowbit.Error("TableBatchedEmbeddingBags cannot be traced, or give a gradient")
        tables = self._table_set()
        device = tables.tables[0]._device
        if self.packed:
            if per_sample_weights is not None or not indices.is_cpu:
                raise lowbit.Error("packed rows take no per_sample_weights, and need a CPU")
            options: dict[str, Any] = {"packed": self.packed, "bad_indices": self.bad_indices}
            return torch.from_numpy(
                lowbit.embedding_bag(tables, indices, offsets, "none", **options).data
            )
        cols = tables.tables[0].shape[1] if self.mode == "none" else tables.cols
        given = (indices, offsets, per_sample_weights, self.mode, True, self.output_dtype)
        checked = (tables._handle, len(tables.tables), cols, device)
        return _lookups.bags_of(checked, *given, BAD_INDICES[self.bad_indices])

    @classmethod
    def from_fbgemm(cls, module: Any) -> TableBatchedEmbeddingBags:
        """Takes the place of FBGEMM's inference module on a CPU, and reads its weights in place."""
        return cls(**_fbgemm.arguments_for(module))

    def extra_repr(self) -> str:
        return f"features={len(self.feature_table_map)}, mode={self.mode}"
