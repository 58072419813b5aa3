"""Looking up and pooling rows of quantized tables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, overload

from numpy.typing import DTypeLike

from lowbit import _abi, _arrays, _context, _tensor
from lowbit._abi import Error
from lowbit._arrays import Array
from lowbit._table_set import Features, TableSet, as_vector
from lowbit._tensor import Tensor

POOLINGS = {"sum": 1, "mean": 2, "max": 3, "none": 4}
BAD_INDICES = {"fail": 1, "skip": 2}

Policy = Literal["fail", "skip"]
Args = _abi.EmbeddingArgs | _abi.EmbeddingBagArgs


def _format_of_rows(table: Tensor) -> str:
    """Rows that share an FP8 scale each get a copy of it."""
    return table.format.replace("=tensor", "=row").replace("=128x128", "=128")


def _run(
    args: Args,
    shape: tuple[int, ...],
    table: Tensor,
    dtype: DTypeLike | None,
    out: object,
    packed: bool | str,
    bad_indices: Policy,
    skipped: object,
) -> Array | Tensor:
    """Adds the outputs and the policy to a lookup's arguments, and runs it."""
    device = _tensor.device_of("q", table)
    args.bad_indices = _abi.constant("bad_indices", bad_indices, BAD_INDICES)
    if skipped is not None:
        counter = _arrays.as_array("skipped", skipped, device)
        if (
            isinstance(skipped, list | tuple | int)
            or counter.size != 1
            or not counter.flags.writeable
        ):
            raise Error("skipped must be a writable array of one int64")
        _arrays.will_write(counter)
        args.skipped = _arrays.dense(counter.reshape(1, 1))
    result: Array | Tensor
    if packed:
        if dtype is not None:
            raise Error("dtype is given, but packed rows keep their format")
        wanted = (
            packed if isinstance(packed, str) else _format_of_rows(table) if out is None else None
        )
        result = _tensor.destination(
            wanted, (math.prod(shape[:-1]), shape[-1]), out, device, _tensor.has_tensor_scale(table)
        )
        args.packed_out = _tensor.as_output("out", result)
    else:
        output = _arrays.Output(shape, dtype, out, device)
        result, args.out = output.array, output.dense
    _context.run(device, args)
    return result


@overload
def embedding(
    q: Tensor,
    indices: object,
    dtype: DTypeLike | None = None,
    out: object = None,
    *,
    packed: Literal[False] = False,
    bad_indices: Policy = "fail",
    skipped: object = None,
) -> Any: ...


@overload
def embedding(
    q: Tensor,
    indices: object,
    *,
    out: Tensor | None = None,
    packed: Literal[True] | str,
    bad_indices: Policy = "fail",
    skipped: object = None,
) -> Tensor: ...


def embedding(
    q: Tensor,
    indices: object,
    dtype: DTypeLike | None = None,
    out: object = None,
    *,
    packed: bool | str = False,
    bad_indices: Policy = "fail",
    skipped: object = None,
) -> Array | Tensor:
    """Decodes the rows that `indices` names, into an array of shape `indices.shape + (cols,)`.

    The index -1 is a pruned row, and gives zeros. `dtype` and `out` are as in `dequantize`.

    With `packed=True` the rows stay quantized, in a Tensor of q's format. For fbgemm, `packed` may
    instead name another arrangement of the same rows, such as "fbgemm:bits=4,params=front".

    With `bad_indices="skip"`, an index that names no row gives zeros rather than an error, and
    `skipped`, an array of one int64, is set to how many did.
    """
    table = _tensor.as_input("q", q)
    array = _arrays.index_input("indices", indices, _tensor.device_of("q", q))
    flat = _arrays.as_list(array)
    args = _abi.EmbeddingArgs(table=table, indices=_arrays.dense(flat))
    shape = (*array.shape, q.shape[1])
    return _run(args, shape, q, dtype, out, packed, bad_indices, skipped)


def embedding_bag(
    q: Tensor | Sequence[Tensor] | TableSet,
    indices: object,
    offsets: object,
    mode: Literal["sum", "mean", "max", "none"] = "sum",
    weights: object = None,
    out: object = None,
    *,
    dtype: DTypeLike | None = None,
    include_last_offset: bool = True,
    padding_idx: int | Sequence[int | None] | None = None,
    remap: object = None,
    packed: bool | str = False,
    bad_indices: Policy = "fail",
    skipped: object = None,
) -> Any:
    """Pools bags of rows from one table, or from a list with a table for each feature.

    For F features and a batch of B, `offsets` has F * B + 1 entries, feature by feature, and the
    result is [B, all the tables' columns]. With `mode="none"` it is a row for each index instead,
    and may be `packed`. `weights` scales each index's row in a sum or a mean.

    Index i means row `remap[i]` if there is a pruning map. Row -1 is pruned: zeros, which count in
    a mean. `padding_idx` is left out and not counted; a negative one counts from the end. With a
    list of tables, both are lists, though one `padding_idx` may serve all.

    A `TableSet` in place of the list spares each call the checking of its tables. `packed`,
    `bad_indices` and `skipped` are as in `embedding`.
    """
    if isinstance(q, TableSet) and (remap is not None or padding_idx is not None):
        raise Error("a TableSet has its own remap and padding_idx")
    features = q._for_a_call() if isinstance(q, TableSet) else Features(q, remap, padding_idx)
    tables = features.tables
    index_list = as_vector("indices", _arrays.index_input("indices", indices, features.device))
    offset_list = as_vector("offsets", _arrays.index_input("offsets", offsets, features.device))
    args = _abi.EmbeddingBagArgs(
        indices=_arrays.dense(index_list),
        offsets=_arrays.dense(offset_list),
        pooling=_abi.constant("mode", mode, POOLINGS),
        omit_last_offset=not include_last_offset,
    )
    if isinstance(q, TableSet):
        args.table_set, cols = q._handle.pointer, q.cols
    else:
        args.features, args.feature_count = features.records, len(tables)
        cols = sum(table.shape[1] for table in tables)
    if weights is not None:
        weight_list = as_vector("weights", _arrays.float_input("weights", weights, features.device))
        args.weights = _arrays.dense(weight_list)
    if mode == "none":
        shape = (index_list.size, tables[0].shape[1])
    else:
        bags = max(offset_list.size - bool(include_last_offset), 0)
        shape = (bags // len(tables), cols)
    return _run(args, shape, tables[0], dtype, out, packed, bad_indices, skipped)
