"""Between floats and quantized tensors."""

from __future__ import annotations

import numbers
from typing import Any, Literal

from numpy.typing import DTypeLike

from lowbit import _abi, _arrays, _context, _tensor
from lowbit._abi import Error
from lowbit._tensor import Tensor

ROUNDINGS = {"even": 1, "nearest": 2, "floor": 3, "ceil": 4, "stochastic": 5}
RECIPES = {
    "triton": 1,
    "torch": 2,
    "cuda": 3,
    "asymmetric": 4,
    "symmetric": 5,
    "symmetric_no_clip": 6,
}


def scale_bound(scale_ub: object) -> float:
    """C takes 0 for "no bound", so a bound that is or rounds to 0 must not reach it."""
    if scale_ub is None:
        return 0.0
    if not isinstance(scale_ub, numbers.Real) or not float(scale_ub) >= 2.0**-149:
        raise Error(f"scale_ub is {scale_ub!r}, but must be a positive number")
    return float(scale_ub)


def quantize(
    x: object,
    format: str | None = None,
    *,
    out: Tensor | None = None,
    rows: object = None,
    rounding: Literal["even", "nearest", "floor", "ceil", "stochastic"] | None = None,
    seed: int | None = None,
    scale_ub: float | None = None,
    recipe: str | None = None,
) -> Tensor:
    """Quantizes a matrix to a format such as "int4:group=32", with the bytes upstream would write.

    `rounding` picks mx4's exponent, and `seed` goes with "stochastic". `scale_ub` caps a row's peak
    for FP8. `recipe` is "triton", "torch" or "cuda" for FP8, and "asymmetric", "symmetric" or
    "symmetric_no_clip" for torchao. An option that the format has no use for is an error.

    With `out`, that tensor's bytes are written. With `rows` too, x[i] replaces its row rows[i], and
    a refusal leaves all of it as it was.
    """
    array = _arrays.float_input("x", x)
    if array.ndim != 2:
        raise Error(f"x has shape {array.shape}, but must be a matrix: (rows, cols)")
    matrix = _arrays.as_rows(array)
    device = _arrays.device_of(matrix)
    tensor = _tensor.destination(format, matrix.shape, out, device)
    args = _abi.QuantizeArgs(
        x=_arrays.dense(matrix),
        out=_tensor.handle_of("out", tensor).pointer,
        rounding=_abi.constant("rounding", rounding, ROUNDINGS),
        recipe=_abi.constant("recipe", recipe, RECIPES),
        seed=0 if seed is None else _abi.integer("seed", seed, 0, 2**64 - 1),
        scale_ub=scale_bound(scale_ub),
    )
    if rows is not None:
        if out is None:
            raise Error("rows is given, but there is no out to update")
        row_list = _arrays.as_list(_arrays.index_input("rows", rows, device))
        args.rows = _arrays.dense(row_list)
    _context.run(device, args)
    return tensor


def dequantize(q: Tensor, dtype: DTypeLike | None = None, out: object = None) -> Any:
    """Decodes a tensor to "float32" (the default), "float16" or "bfloat16", or into `out`."""
    handle = _tensor.handle_of("q", q)
    device = _tensor.device_of("q", q)
    output = _arrays.Output(q.shape, dtype, out, device)
    _context.run(device, _abi.DequantizeArgs(tensor=handle.pointer, out=output.dense))
    return output.array
