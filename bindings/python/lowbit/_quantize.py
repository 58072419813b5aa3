"""Between floats and quantized tensors."""

from __future__ import annotations

import numbers
from typing import Any, Literal

from numpy.typing import DTypeLike

from lowbit import _abi, _arrays, _context, _tensor
from lowbit._abi import Error
from lowbit._hessian import FactoredHessian, statistics_input
from lowbit._tensor import Tensor

ROUNDINGS = {"even": 1, "nearest": 2, "floor": 3, "ceil": 4, "stochastic": 5, "rceil": 6}
SEARCHES = {"none": 1, "mse": 2}
RECIPES = {
    "triton": 1,
    "torch": 2,
    "cuda": 3,
    "asymmetric": 4,
    "symmetric": 5,
    "symmetric_no_clip": 6,
}


def _positive(name: str, value: object) -> float:
    """C takes 0 for "none", so a number that is or rounds to 0 must not reach it."""
    if not isinstance(value, numbers.Real) or not float(value) >= 2.0**-149:
        raise Error(f"{name} is {value!r}, but must be a positive number")
    return float(value)


def scale_bound(scale_ub: object) -> float:
    return 0.0 if scale_ub is None else _positive("scale_ub", scale_ub)


def _tensor_scale(value: object, out: Tensor) -> float:
    if value is not None and not _tensor.has_tensor_scale(out):
        raise Error("tensor_scale is given, but out has none")
    is_auto = isinstance(value, str) and value == "auto"
    return 0.0 if value is None or is_auto else _positive("tensor_scale", value)


def quantize(
    x: object,
    format: str | None = None,
    *,
    out: Tensor | None = None,
    rows: object = None,
    rounding: Literal["even", "nearest", "floor", "ceil", "stochastic", "rceil"] | None = None,
    seed: int | None = None,
    scale_ub: float | None = None,
    recipe: str | None = None,
    search: str | None = None,
    tensor_scale: float | str | None = None,
    importance: object = None,
    hessian: object = None,
) -> Tensor:
    """Quantizes a matrix to a format such as "int4:group=32", with the bytes upstream would write.

    `rounding` picks an MX format's exponent, and `seed` goes with "stochastic". `scale_ub` caps a
    peak for FP8. `recipe` is "triton", "torch" or "cuda" for FP8, and "asymmetric", "symmetric" or
    "symmetric_no_clip" for torchao. `search="mse"` has an integer format try many ranges for each
    group. `tensor_scale` gives NVFP4 one: a number, or "auto" to fit the peak. An option that the
    format has no use for is an error.

    Statistics of the inputs that x will multiply give better codes, in ordinary bytes. `importance`
    is [K], each input's mean square. `hessian` is [K, K], their second moments, or a
    `FactoredHessian` of those. It loses least, since each column makes up for others' errors.

    With `out`, that tensor's bytes are written. With `rows` too, x[i] replaces its row rows[i], and
    a refusal leaves all of it as it was.
    """
    array = _arrays.float_input("x", x)
    if array.ndim != 2:
        raise Error(f"x has shape {array.shape}, but must be a matrix: (rows, cols)")
    matrix = _arrays.as_rows(array)
    device = _arrays.device_of(matrix)
    tensor = _tensor.destination(format, matrix.shape, out, device, tensor_scale is not None)
    args = _abi.QuantizeArgs(
        x=_arrays.dense(matrix),
        out=_tensor.as_output("out", tensor),
        rounding=_abi.constant("rounding", rounding, ROUNDINGS),
        recipe=_abi.constant("recipe", recipe, RECIPES),
        seed=0 if seed is None else _abi.integer("seed", seed, 0, 2**64 - 1),
        scale_ub=scale_bound(scale_ub),
        search=_abi.constant("search", search, SEARCHES),
        tensor_scale=_tensor_scale(tensor_scale, tensor),
    )
    if rows is not None:
        if out is None:
            raise Error("rows is given, but there is no out to update")
        row_list = _arrays.as_list(_arrays.index_input("rows", rows, device))
        args.rows = _arrays.dense(row_list)
    if importance is not None:
        weights = statistics_input("importance", importance)
        if weights.shape != matrix.shape[1:]:
            raise Error(
                f"importance has shape {weights.shape}, but x has {matrix.shape[1]} columns"
            )
        weight_row = _arrays.as_rows(weights[None])
        args.importance = _arrays.dense(weight_row)
    if hessian is not None:
        factored = hessian if isinstance(hessian, FactoredHessian) else FactoredHessian(hessian)
        if factored.cols != matrix.shape[1]:
            raise Error(f"hessian is for {factored.cols} columns, but x has {matrix.shape[1]}")
        args.hessian_factor, args.hessian_factor_bytes = (
            factored._bytes.ctypes.data,
            factored._bytes.nbytes,
        )
    _context.run(device, args)
    if out is None:
        tensor._source_dtype = "bfloat16" if array.dtype == _arrays.BFLOAT16 else array.dtype.name
    return tensor


def dequantize(q: Tensor, dtype: DTypeLike | None = None, out: object = None) -> Any:
    """Decodes a tensor to "float32" (the default), "float16" or "bfloat16", or into `out`."""
    handle = _tensor.as_input("q", q)
    device = _tensor.device_of("q", q)
    output = _arrays.Output(q.shape, dtype, out, device)
    _context.run(device, _abi.DequantizeArgs(tensor=handle, out=output.dense))
    return output.array


def convert(
    q: Tensor,
    format: str | None = None,
    *,
    out: Tensor | None = None,
    requantize: bool = False,
    search: str | None = None,
) -> Tensor:
    """The same values in another format, or in `out`, without ever decoding the whole tensor.

    If the format cannot hold them exactly, that is an error, unless `requantize` allows rounding
    them, with `search` as in `quantize`. NVFP4 keeps its tensor scale, or gets one in requantizing.
    """
    handle, device = _tensor.as_input("q", q), _tensor.device_of("q", q)
    is_nvfp4 = format is not None and _tensor.full_name(format, q.shape).startswith("nvfp4")
    scaled = _tensor.has_tensor_scale(q) if q.format.startswith("nvfp4") else bool(requantize)
    tensor = _tensor.destination(format, q.shape, out, device, is_nvfp4 and scaled)
    args = _abi.ConvertArgs(
        tensor=handle,
        out=_tensor.as_output("out", tensor),
        requantize=bool(requantize),
        search=_abi.constant("search", search, SEARCHES),
    )
    _context.run(device, args)
    if out is None:
        tensor._source_dtype = q._source_dtype if q._origin is None else q._origin.dtype
    return tensor
