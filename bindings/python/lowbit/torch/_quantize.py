"""Swapping a model's layers for quantized ones."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from torch import nn

import lowbit
from lowbit import _tensor
from lowbit._matmul import Activations
from lowbit.torch._modules import Embedding, EmbeddingBag, Linear
from lowbit.torch._weight import QuantizedWeight

Model = TypeVar("Model", bound=nn.Module)

# Their forward reads their layers' weights, and does not call those layers.
_READS_WEIGHTS = (nn.MultiheadAttention, nn.TransformerEncoderLayer)


def _is_conv1d(module: nn.Module) -> bool:
    """GPT-2's linear layer, whose weights are [in, out]. By name, so as to import nothing."""
    return type(module).__name__ == "Conv1D" and hasattr(module, "nf")


def _is_linear(module: nn.Module) -> bool:
    return type(module) is nn.Linear or _is_conv1d(module)


def _is_table(module: Any) -> bool:
    """A subclass may do more than look up, and max_norm changes the weights."""
    return type(module) in (nn.Embedding, nn.EmbeddingBag) and module.max_norm is None


def _replacement(
    module: Any, weight: QuantizedWeight, activations: Activations | None
) -> nn.Module:
    if _is_linear(module):
        return Linear(weight, module.bias, activations)
    if isinstance(module, nn.Embedding):
        return Embedding(weight, module.padding_idx)
    return EmbeddingBag(weight, module.mode, module.include_last_offset, module.padding_idx)


def _users(model: nn.Module) -> list[dict[str, nn.Module]]:
    """For each parameter, the modules that have it, by every name."""
    users: dict[int, dict[str, nn.Module]] = defaultdict(dict)
    for name, module in model.named_modules(remove_duplicate=False):
        for key, parameter in module.named_parameters(recurse=False):
            if parameter.ndim == 2:
                users[id(parameter)][f"{name}.{key}"] = module
    return list(users.values())


def quantize_(
    model: Model,
    format: str,
    *,
    activations: Activations | None = None,
    filter_fn: Callable[[nn.Module, str], bool] | None = None,
    prepack: bool = True,
    **options: Any,
) -> Model:
    """Replaces a model's Linear, Conv1D, Embedding and EmbeddingBag layers, in place.

    Tied weights stay tied: they are quantized once, or not at all if any of their layers is left
    out. `filter_fn(module, name)` may leave layers out, and those whose shape the format cannot
    hold are left with a warning. If anything is refused, the model is as it was.

    `activations` defaults to the fastest: "fp8" for FP8 weights, and otherwise "int8" while the
    model is on a CPU and "float" while it is on a GPU. Export needs `prepack=False`. Other
    options go to `lowbit.quantize`.
    """
    format = _tensor.full_name(format, (0, 0))
    if _is_linear(model) or _is_table(model):
        raise lowbit.Error("a lone layer cannot be replaced in place; put it in an nn.Sequential")
    closed = tuple(
        f"{name}." if name else ""
        for name, m in model.named_modules()
        if isinstance(m, _READS_WEIGHTS)
    )

    def is_wanted(key: str, module: nn.Module) -> bool:
        name = key.removesuffix(".weight")
        is_known = name != key and (_is_linear(module) or _is_table(module))
        return (
            is_known
            and not key.startswith(closed)
            and (filter_fn is None or filter_fn(module, name))
        )

    replacements: dict[str, nn.Module] = {}
    misfits = []
    for users in _users(model):
        transposed = {_is_conv1d(module) for module in users.values()}
        if len(transposed) > 1 or not all(is_wanted(*user) for user in users.items()):
            continue
        key, first = next(iter(users.items()))
        values = first.get_parameter("weight").detach()
        values = values.T if transposed.pop() else values
        try:
            _tensor.full_name(format, values.shape)
        except lowbit.Error:
            misfits.append(f"{key} {list(values.shape)}")
            continue
        try:
            # On the CPU, which has every option, and refuses a bad value at once.
            q = lowbit.quantize(values.cpu() if values.is_cuda else values, format, **options)
            weight = QuantizedWeight(q, prepack and any(map(_is_linear, users.values())))
            weight.to(values.device, values.dtype)
        except lowbit.Error as refusal:
            raise lowbit.Error(f"{key}: {refusal}", refusal.status, refusal.position) from None
        made = {m: _replacement(m, weight, activations) for m in users.values()}
        for key, module in users.items():
            replacements[key.removesuffix(".weight")] = made[module].train(module.training)
    if misfits:
        warnings.warn(f"{format} cannot hold the shapes of {', '.join(misfits)}", stacklevel=2)
    for name, module in replacements.items():
        model.set_submodule(name, module)
    return model
