"""Looking up and pooling rows of quantized tables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, overload

from numpy.typing import DTypeLike

from lowbit import _abi, _arrays, _context, _tensor
from lowbit._abi import Error
from lowbit._arrays import Array, Buffer
from lowbit._devices import Device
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


def _vector(name: str, array: Buffer) -> Buffer:
    if array.ndim != 1:
        raise Error(f"{name} has shape {array.shape}, but must have one axis")
    return _arrays.as_list(array)


def _for_each(name: str, values: Any, count: int) -> Sequence[Any]:
    if not isinstance(values, list | tuple) or len(values) != count:
        raise Error(f"{name} must be a list with an entry, or None, for each of {count} tables")
    return values


class _Features:
    """The C array of features, and the pruning maps that it points into."""

    def __init__(self, q: object, remap: object, padding_idx: object) -> None:
        if isinstance(q, list | tuple) and q:
            self.tables: Sequence[Tensor] = q
        else:
            self.tables = [q]  # type: ignore[list-item]  # checked below
            remap = None if remap is None else [remap]
        count = len(self.tables)
        self.records = (_abi.Feature * count)()
        for record, table in zip(self.records, self.tables, strict=True):
            record.table = _tensor.as_input("a table", table)
        self.device: Device = _tensor.device_of("a table", self.tables[0])
        self._maps = [] if remap is None else self._set_maps(_for_each("remap", remap, count))
        if isinstance(padding_idx, list | tuple):
            self._set_padding(_for_each("padding_idx", padding_idx, count))
        elif padding_idx is not None:
            self._set_padding([padding_idx] * count)

    def _set_maps(self, remaps: Sequence[object]) -> list[Buffer]:
        maps = []
        for record, remap in zip(self.records, remaps, strict=True):
            if remap is not None:
                maps.append(_vector("remap", _arrays.index_input("remap", remap, self.device)))
                if maps[-1].size > 0:  # in FBGEMM, an empty map is how a table goes without
                    record.remap = _arrays.dense(maps[-1])
        return maps

    def _set_padding(self, paddings: Sequence[object]) -> None:
        for record, table, padding in zip(self.records, self.tables, paddings, strict=True):
            if padding is not None:
                rows = record.remap.cols or table.shape[0]
                record.padding_idx = _abi.integer("padding_idx", padding, -rows, rows - 1) % rows
                record.has_padding_idx = 1


def embedding_bag(
    q: Tensor | Sequence[Tensor],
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

    `packed`, `bad_indices` and `skipped` are as in `embedding`.
    """
    features = _Features(q, remap, padding_idx)
    tables = features.tables
    index_list = _vector("indices", _arrays.index_input("indices", indices, features.device))
    offset_list = _vector("offsets", _arrays.index_input("offsets", offsets, features.device))
    args = _abi.EmbeddingBagArgs(
        features=features.records,
        feature_count=len(tables),
        indices=_arrays.dense(index_list),
        offsets=_arrays.dense(offset_list),
        pooling=_abi.constant("mode", mode, POOLINGS),
        omit_last_offset=not include_last_offset,
    )
    if weights is not None:
        weight_list = _vector("weights", _arrays.float_input("weights", weights, features.device))
        args.weights = _arrays.dense(weight_list)
    if mode == "none":
        shape = (index_list.size, tables[0].shape[1])
    else:
        bags = max(offset_list.size - bool(include_last_offset), 0)
        shape = (bags // len(tables), sum(table.shape[1] for table in tables))
    return _run(args, shape, tables[0], dtype, out, packed, bad_indices, skipped)
