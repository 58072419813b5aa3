"""What save_pretrained writes: a lowbit checkpoint, as the command's is."""

from __future__ import annotations

from typing import Any

import torch

from lowbit import _tensor
from lowbit._checkpoint import COLUMN_ORDER, PERMUTED, metadata_for
from lowbit._entries import Quantized
from lowbit.torch import _layers
from lowbit.torch._weight import QuantizedWeight


def _kind_of(weight: QuantizedWeight) -> Quantized:
    was_conv1d = weight.is_transposed_in_files and not weight.is_transposed
    return Quantized(
        weight.format,
        tuple(weight.shape[::-1] if was_conv1d else weight.shape),
        _tensor.has_tensor_scale(weight.q),
        str(weight.dtype).removeprefix("torch."),
        weight.is_transposed_in_files,
    )


def tensors_and_metadata(model: Any) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    state = model.state_dict()
    kinds = {}
    for weight, names in _layers.weights_of(model).items():
        # A tied weight is stored once, under the name that the others are tied to.
        name = min(names, key=lambda name: name in model.all_tied_weights_keys)
        own = {part: state[f"{name}.{part}"] for part in weight._state_names()}
        for key in (f"{each}.{part}" for each in names for part in own):
            del state[key]
        if weight.column_order is not None:
            state[name + COLUMN_ORDER] = own["column_order"].int()
            name += PERMUTED
        kind = kinds[name] = _kind_of(weight)
        for plane, spec in kind.planes().items():
            state[f"{name}/{plane}"] = own[plane].view(getattr(torch, spec.dtype))
    return state, metadata_for(kinds)
