"""Looking up rows of quantized tables."""

from __future__ import annotations

from numpy.typing import DTypeLike

from lowbit import _abi, _arrays, _context, _tensor
from lowbit._tensor import Tensor


def embedding(
    q: Tensor, indices: object, dtype: DTypeLike | None = None, out: object = None
) -> _arrays.Array:
    """Decodes the rows that `indices` names, into an array of shape `indices.shape + (cols,)`.

    The index -1 is a pruned row, and gives zeros. `dtype` and `out` are as in `dequantize`.
    """
    table = _tensor.handle_of("q", q)
    array = _arrays.index_input("indices", indices)
    flat = _arrays.as_list(array)
    output = _arrays.Output((*array.shape, q.shape[1]), dtype, out)
    _context.run(
        _abi.EmbeddingArgs(table=table.pointer, indices=_arrays.dense(flat), out=output.dense)
    )
    return output.array
