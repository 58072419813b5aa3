"""Reading FBGEMM's IntNBitTableBatchedEmbeddingBagsCodegen, by its attributes alone."""

from __future__ import annotations

from typing import Any

import torch

import lowbit

# FBGEMM's enumerations: PoolingMode, SparseType.as_int() and BoundsCheckMode.
_MODES = {0: "sum", 1: "mean", 2: "none"}
_OUTPUT_DTYPES = {0: torch.float32, 1: torch.float16, 5: torch.bfloat16}
_INT4_OUTPUT = 3
_FATAL_BOUNDS = (0, 6)
_BITS = {"int8": 8, "int4": 4, "int2": 2}


def is_table_batched(module: object) -> bool:
    names = (kind.__name__ for kind in type(module).__mro__)
    return "IntNBitTableBatchedEmbeddingBagsCodegen" in names


def why_not(module: Any) -> str | None:
    types = {spec[3].value for spec in module.embedding_specs}
    is_int4_sequence = (
        module.output_dtype == _INT4_OUTPUT and module.pooling_mode == 2 and types == {"int4"}
    )
    has_hashed_pruning = (
        module.index_remapping_hash_table_cpu is not None
        or module.index_remapping_hash_table.numel()
    )
    reasons = {
        "it has no weights yet": not module.weight_initialized,
        "it is not on the CPU": not module.use_cpu or module.current_device.type != "cpu",
        "it has tables of floats": not types <= _BITS.keys(),
        "its rows do not start with two f16": module.reverse_qparam
        or module.scale_bias_size_in_bytes != 4,
        "it prunes by a hash table": has_hashed_pruning,
        "it requantizes its output": module.output_dtype not in _OUTPUT_DTYPES
        and not is_int4_sequence,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def arguments_for(module: Any) -> dict[str, Any]:
    """Those of the TableBatchedEmbeddingBags that does the same."""
    if not is_table_batched(module):
        raise lowbit.Error(
            f"a {type(module).__name__} is not FBGEMM's table-batched inference module"
        )
    if reason := why_not(module):
        raise lowbit.Error(f"FBGEMM's module cannot be taken over: {reason}", "LOWBIT_UNSUPPORTED")
    planes = module.split_embedding_weights(split_scale_shifts=False)
    tables = [
        lowbit.wrap(
            f"fbgemm:bits={_BITS[kind.value]},params=front,align={module.row_alignment}",
            (rows, cols),
            plane,
        )
        for (_, rows, cols, kind, _), (plane, _) in zip(module.embedding_specs, planes, strict=True)
    ]
    remap = None
    if module.index_remappings_array.numel() > 0:
        maps = module.index_remappings_array.split(
            module.index_remappings_array_offsets.diff().tolist()
        )
        remap = [maps[table] for table in module.feature_table_map]
    return {
        "tables": [tables[table] for table in module.feature_table_map],
        "mode": _MODES[int(module.pooling_mode)],
        "remap": remap,
        "dtype": _OUTPUT_DTYPES.get(module.output_dtype, torch.float32),
        "packed": module.output_dtype == _INT4_OUTPUT and "fbgemm:bits=4,params=front",
        "bad_indices": "fail" if module.bounds_check_mode_int in _FATAL_BOUNDS else "skip",
    }
