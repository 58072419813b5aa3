"""Quantizing a model's layers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from torch import nn

import lowbit
from lowbit import _tensor
from lowbit._entries import Quantized
from lowbit._matmul import Activations
from lowbit.torch import _layers, _transformers

Model = TypeVar("Model", bound=nn.Module)


def _can_hold(format: str, shape: tuple[int, int]) -> bool:
    try:
        _tensor.full_name(format, shape)
    except lowbit.Error:
        return False
    return True


def quantize_(
    model: Model,
    format: str,
    *,
    activations: Activations | None = None,
    filter_fn: Callable[[nn.Module, str], bool] | None = None,
    prepack: bool = True,
    **options: Any,
) -> Model:
    """Quantizes a model's linear layers, embeddings and experts, in place.

    Tied weights stay tied: they are quantized once, or not at all if any of their layers is left
    out. `filter_fn(module, name)` may leave layers out. A warning names any other matrix that
    stays in floats. If anything is refused, the model is as it was.

    `activations` defaults to the fastest: "fp8" for FP8 weights, and otherwise "int8" while the
    model is on a CPU and "float" while it is on a GPU. Export needs `prepack=False`. Other
    options go to `lowbit.quantize`.
    """
    format = _tensor.full_name(format, (0, 0))
    if type(model) in (nn.Linear, nn.Embedding, nn.EmbeddingBag) or _layers.is_conv1d(model):
        raise lowbit.Error("a lone layer cannot be replaced in place; put it in an nn.Sequential")

    ready = []
    floats = defaultdict(list)
    for places in _layers.places_of(model):
        first = places[0]
        if not _layers.can_be_quantized(places):
            floats["no quantized layer can take the place of"].append(first)
            continue
        if filter_fn is not None and not all(filter_fn(p.module, p.path) for p in places):
            continue
        values = first.parameter.detach()
        shape = Quantized(format, values.shape, is_transposed=first.is_transposed).matrix_shape
        if not _can_hold(format, shape):
            floats[f"{format} cannot hold the shapes of"].append(first)
            continue
        matrix = (values.mT if first.is_transposed else values).reshape(shape)
        try:
            # On the CPU, which has every option, and refuses a bad value at once.
            q = lowbit.quantize(matrix.cpu() if matrix.is_cuda else matrix, format, **options)
            weight = _layers.weight_for(places, q, prepack, activations).to(values.device)
            ready.append((places, weight, _layers.prepare(places, weight)))
        except lowbit.Error as refusal:
            message = f"{first.key}: {refusal}"
            raise lowbit.Error(message, refusal.status, refusal.position) from None

    for places, weight, replacements in ready:
        _layers.install(model, places, weight, replacements)
    _transformers.adopt(model, activations)
    _layers.warn_of_floats(model, floats)
    return model
