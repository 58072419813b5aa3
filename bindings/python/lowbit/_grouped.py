"""Multiplying each token by the experts that it chose."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from lowbit import _abi, _arrays, _context, _quantize, _tensor
from lowbit._abi import Error
from lowbit._matmul import ACTIVATIONS, Activations
from lowbit._tensor import Tensor


def _set_experts(
    args: _abi.GroupedMatmulArgs, experts: object, count: object
) -> tuple[Tensor, int]:
    """Gives the first tensor, and the rows of one expert."""
    if isinstance(experts, Tensor):
        if count is None:
            raise Error("the experts are stacked in one tensor, so expert_count must say how many")
        args.stacked = _tensor.as_input("experts", experts)
        args.expert_count = _abi.integer("expert_count", count, 1, 2**30)
        if experts.shape[0] % args.expert_count != 0:
            raise Error(f"{count} experts cannot share {experts.shape[0]} rows equally")
        return experts, experts.shape[0] // args.expert_count
    if not isinstance(experts, Sequence) or not experts:
        raise Error("experts must be a Tensor, or a list of one or more")
    if count is not None and count != len(experts):
        raise Error(f"expert_count is {count!r}, but the list has {len(experts)}")
    handles = [_tensor.as_input(f"experts[{i}]", q) for i, q in enumerate(experts)]
    args.experts = (ctypes.c_void_p * len(handles))(*handles)
    args.expert_count = len(handles)
    return experts[0], experts[0].shape[0]


def grouped_matmul(
    x: object,
    experts: Sequence[Tensor] | Tensor,
    ids: object,
    activations: Activations | None = "int8",
    bias: object = None,
    out: object = None,
    *,
    expert_count: int | None = None,
    dtype: DTypeLike | None = None,
    scale_ub: float | None = None,
    batch_invariant: bool = False,
    kernel: str | None = None,
) -> Any:
    """result[t, s] = x[t] @ dequantize(experts[e]).T + bias[e], where e = ids[t, s].

    `ids` is (T, S), and the result is (T, S, N). An id of -1 gives zeros. x is (T, K), or (T, S, K)
    to give each choice a row of its own. `bias` is (E, N).

    `experts` is a list of E tensors of shape (N, K) and of one format. Or it is one tensor of shape
    (E * N, K), as GGUF and transformers stack them, with `expert_count` giving E.

    The other options are `matmul`'s, except that x is rounded to int8 unless they say otherwise.
    """
    args = _abi.GroupedMatmulArgs(
        activations=_abi.constant("activations", activations, ACTIVATIONS),
        scale_ub=_quantize.scale_bound(scale_ub),
        batch_invariant=bool(batch_invariant),
    )
    if kernel is not None:
        args.exec = ctypes.pointer(_abi.Exec(kernel=str(kernel).encode(errors="replace")))
    first, n = _set_experts(args, experts, expert_count)
    device = _tensor.device_of("experts", first)

    choices = _arrays.index_input("ids", ids, device)
    if choices.ndim != 2:
        raise Error(f"ids has shape {choices.shape}, but must be (tokens, experts for each)")
    tokens, each = choices.shape
    array = _arrays.float_input("x", x, device)
    if array.shape[:-1] not in ((tokens,), (tokens, 1), (tokens, each)):
        k = first.shape[1]
        raise Error(f"x has shape {array.shape}, but must be {tokens, k} or {tokens, each, k}")
    x_rows, id_rows = _arrays.as_rows(array), _arrays.as_rows(choices)
    args.x, args.ids = _arrays.dense(x_rows), _arrays.dense(id_rows)
    if bias is not None:
        biases = _arrays.float_input("bias", bias, device)
        if biases.shape != (args.expert_count, n):
            raise Error(f"bias has shape {biases.shape}, but must be {args.expert_count, n}")
        biases = _arrays.as_rows(biases)
        args.bias = _arrays.dense(biases)
    output = _arrays.Output((tokens, each, n), dtype, out, device)
    args.out = output.dense
    _context.run(device, args)
    return output.array
