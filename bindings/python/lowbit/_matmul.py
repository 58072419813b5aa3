"""Multiplying by quantized weights."""

from __future__ import annotations

import ctypes
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from lowbit import _abi, _arrays, _context, _quantize, _tensor
from lowbit._abi import Error
from lowbit._arrays import Buffer
from lowbit._tensor import Tensor

ACTIVATIONS = {"float": 1, "int8": 2, "fp8": 3}

Activations = Literal["float", "int8", "fp8"]


def usual_activations(format: str, device: str = "cpu") -> Activations:
    """Those that a format's weights multiply fastest."""
    return "fp8" if format.startswith("fp8") else "int8" if device == "cpu" else "float"


def prepack(q: Tensor) -> Tensor:
    """Copies a tensor, losslessly, into the layout that this machine multiplies fastest.

    The result serves `embedding` and `dequantize` too, so `q` need not be kept.
    """
    device = _tensor.device_of("q", q)
    return prepack_into(q, _arrays.allocate((prepacked_bytes(q),), np.uint8, device))


def prepacked_bytes(q: Tensor) -> int:
    args = _abi.PrepackArgs(tensor=_tensor.handle_of("q", q).pointer)
    return int(_context.query(_tensor.device_of("q", q), args).output_bytes)


def prepack_into(q: Tensor, buffer: Buffer) -> Tensor:
    device = _tensor.device_of("q", q)
    args = _abi.PrepackArgs(
        tensor=_tensor.as_input("q", q), buffer=_arrays.address(buffer), buffer_bytes=buffer.nbytes
    )
    handle = _abi.Handle("tensor")
    _context.run(device, args, handle.pointer)
    return Tensor(handle, q.format, q.shape, {"prepacked": buffer}, _tensor.has_tensor_scale(q))


def matmul(
    x: object,
    q: Tensor,
    activations: Activations | None = None,
    bias: object = None,
    out: object = None,
    *,
    dtype: DTypeLike | None = None,
    scale_ub: float | None = None,
    batch_invariant: bool = False,
    kernel: str | None = None,
) -> Any:
    """x @ dequantize(q).T + bias, for x of shape (..., K) and q of shape (N, K).

    `activations` says what is done to x first: nothing ("float", the default), "int8" with a scale
    for every 32 to 256 columns as q's groups allow, or rowwise "fp8" in q's own type, with
    `scale_ub` as in `quantize`. x may instead be a Tensor that is quantized already. `dtype` and
    `out` are as in `dequantize`.

    With `batch_invariant`, a row of the result has the same bits whatever other rows x has.
    `kernel` forces one of `kernels()`.
    """
    device = _tensor.device_of("q", q)
    args = _abi.MatmulArgs(
        weights=_tensor.as_input("q", q),
        activations=_abi.constant("activations", activations, ACTIVATIONS),
        scale_ub=_quantize.scale_bound(scale_ub),
        batch_invariant=bool(batch_invariant),
    )
    if kernel is not None:
        args.exec = ctypes.pointer(_abi.Exec(kernel=str(kernel).encode(errors="replace")))
    leading: tuple[int, ...]
    if isinstance(x, Tensor):
        if (activations == "int8" and x.format.startswith("int8")) or (
            activations == "fp8"
            and x.format.partition(":")[0] == q.format.partition(":")[0]
            and "fp8" in x.format
        ):
            args.activations = 0  # it names what x is already
        leading, args.x_quantized = x.shape[:1], _tensor.as_input("x", x)
    else:
        array = _arrays.float_input("x", x, device)
        if array.ndim == 0:
            raise Error(f"x is a scalar, but must have shape (..., {q.shape[1]})")
        matrix = _arrays.as_rows(array)
        leading, args.x = array.shape[:-1], _arrays.dense(matrix)
    if bias is not None:
        vector = _arrays.float_input("bias", bias, device)
        if vector.shape not in ((q.shape[0],), (1, q.shape[0])):
            raise Error(f"bias has shape {vector.shape}, but must be ({q.shape[0]},)")
        vector = _arrays.as_list(vector)
        args.bias = _arrays.dense(vector)
    output = _arrays.Output((*leading, q.shape[0]), dtype, out, device)
    args.out = output.dense
    _context.run(device, args)
    return output.array
