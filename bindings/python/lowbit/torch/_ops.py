"""torch.ops.lowbit: the operators that torch.compile and torch.export see.

Each ends with the same seven arguments for its weights: their planes as bytes, their format and
their shape. Prepacked weights have a flat `data`, by whose address its owner is found.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch

import lowbit
from lowbit import _abi
from lowbit.torch import _lookups, _memory, _products

WEIGHTS = (
    "Tensor data, Tensor? scales, Tensor? zeros, Tensor? tensor_scale,"
    " str format, int rows, int cols"
)
prepacked: weakref.WeakValueDictionary[int, lowbit.Tensor] = weakref.WeakValueDictionary()

_library = torch.library.Library("lowbit", "DEF")  # type: ignore[no-untyped-call]


def wrap(*weights: Any) -> lowbit.Tensor:
    *planes, format, rows, cols = weights
    if planes[0].ndim == 2:
        return _memory.wrap(format, (rows, cols), dict(zip(_abi.PLANE_ROLES, planes, strict=True)))
    q = prepacked.get(planes[0].data_ptr())
    if q is None or (q.format, q.shape) != (format, (rows, cols)):
        raise lowbit.Error("prepacked weights cannot be copied or saved; export with prepack=False")
    return q


def _define(
    name: str, arguments: str, call: Callable[..., torch.Tensor], empty: Callable[..., torch.Tensor]
) -> None:
    """`empty` takes the same arguments as `call`, but for the weights' shape in their place."""

    def run(*given: Any) -> torch.Tensor:
        return call(*given[:-7], wrap(*given[-7:]))

    def run_into(*given: Any, out: torch.Tensor) -> torch.Tensor:
        result = run(*given)
        return out.resize_(result.shape).copy_(result)

    library: Any = _library
    library.define(f"{name}({arguments}, {WEIGHTS}) -> Tensor")
    # ExecuTorch swaps each operator for this twin, which bindings/executorch implements.
    library.define(f"{name}.out({arguments}, {WEIGHTS}, *, Tensor(a!) out) -> Tensor(a!)")
    for backend in ("CPU", "CUDA"):
        library.impl(name, run, backend)
        library.impl(f"{name}.out", run_into, backend)
    torch.library.register_fake(
        f"lowbit::{name}", lambda *given: empty(*given[:-7], given[-2:]), lib=library
    )


def _empty_bags(indices: torch.Tensor, offsets: torch.Tensor, *rest: Any) -> torch.Tensor:
    _weights, _mode, include_last_offset, _padding_idx, dtype, shape = rest
    return indices.new_empty((offsets.numel() - int(include_last_offset), shape[1]), dtype=dtype)


_define(
    "linear",
    "Tensor x, Tensor? bias, str activations",
    _products.linear,
    lambda x, _bias, _activations, shape: x.new_empty((*x.shape[:-1], shape[0])),
)
_define(
    "grouped_linear",
    "Tensor x, Tensor ids, Tensor? bias, str activations, int expert_count",
    _products.grouped_linear,
    lambda x, ids, _bias, _activations, expert_count, shape: x.new_empty(
        (*ids.shape, shape[0] // expert_count)
    ),
)
_define(
    "embedding",
    "Tensor indices, ScalarType dtype",
    _lookups.embedding,
    lambda indices, dtype, shape: indices.new_empty((*indices.shape, shape[1]), dtype=dtype),
)
_define(
    "embedding_bag",
    "Tensor indices, Tensor offsets, Tensor? weights, str mode, bool include_last_offset,"
    " int? padding_idx, ScalarType dtype",
    _lookups.embedding_bag,
    _empty_bags,
)


def _keep_weights(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.weights = inputs[-7:]


def _linear_gradients(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    """For x and the bias, as if x had not been rounded. The weights are frozen."""
    rows = ctx.weights[-2]
    for_x = for_bias = None
    if ctx.needs_input_grad[0]:
        for_x = gradient @ torch.ops.lowbit.embedding(
            torch.arange(rows, device=gradient.device), gradient.dtype, *ctx.weights
        )
    if ctx.needs_input_grad[1]:
        for_bias = gradient.reshape(-1, rows).sum(0)
    return (for_x, for_bias, *[None] * 8)


torch.library.register_autograd(
    "lowbit::linear", _linear_gradients, setup_context=_keep_weights, lib=_library
)


def _keep_routing(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    x, ctx.ids, _, _, ctx.experts, *ctx.weights = inputs
    ctx.x_shape = x.shape


def _grouped_gradients(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    """As for linear, an expert at a time."""
    n, k = gradient.shape[-1], ctx.x_shape[-1]
    for_x, for_bias = gradient.new_zeros((*ctx.ids.shape, k)), gradient.new_zeros((ctx.experts, n))
    for expert in range(ctx.experts):
        rows = torch.arange(expert * n, (expert + 1) * n, device=gradient.device)
        own = gradient * (ctx.ids == expert).unsqueeze(-1)
        for_x += own @ torch.ops.lowbit.embedding(rows, gradient.dtype, *ctx.weights)
        for_bias[expert] = own.sum((0, 1))
    for_x = for_x.sum(1) if len(ctx.x_shape) == 2 else for_x
    return (for_x, None, for_bias if ctx.needs_input_grad[2] else None, *[None] * 9)


torch.library.register_autograd(
    "lowbit::grouped_linear", _grouped_gradients, setup_context=_keep_routing, lib=_library
)
