"""torchao's integer weights. The file's metadata has each weight's class and attributes, as JSON.

LAYER._weight_qdata       an int8 for each value
LAYER._weight_scale       [N, G]
LAYER._weight_zero_point  int8 [N, G], if there are any
"""

from __future__ import annotations

import json
import math

import numpy as np

from lowbit._entries import FLOATS
from lowbit._models.importers import integers
from lowbit._models.importers.layer import Layer, Planes, Settings, layers_with
from lowbit._models.model import Model

_CLASSES = ("IntxUnpackedToInt8Tensor", "Int8Tensor")


def _bits(layer: Layer, description: str | None) -> int:
    try:
        said = json.loads(description or "")
        kind, attributes = said["_type"], said["_data"]
        bits = int(attributes.get("target_dtype", {"_data": "int8"})["_data"].removeprefix("int"))
    except (AttributeError, KeyError, TypeError, ValueError):
        raise layer.refusal("the file's metadata does not describe it") from None
    if kind not in _CLASSES:
        raise layer.refusal(f"it is a {kind}, and only {' and '.join(_CLASSES)} are read")
    return bits


def _import(layer: Layer) -> None:
    owner, _, own_name = layer.stem.rpartition("._")
    bits = _bits(layer, layer.model.metadata.get(f"{owner}.{own_name}"))
    if layer.has("_act_pre_scale"):
        raise layer.refusal("its inputs need an act_pre_scale")
    codes = layer.take("_qdata", "int8")
    scales = layer.take("_scale", *FLOATS)
    zeros = layer.take_if_there("_zero_point", "int8")
    shape = codes.kind.shape
    if len(shape) < 2 or 0 in shape:
        raise layer.refusal(f"it has the shape {list(shape)}")
    groups = scales.kind.shape[-1] if len(scales.kind.shape) == len(shape) else 1
    if math.prod(scales.kind.shape) != 1:
        layer.check_shape("scale", scales, *shape[:-1], max(groups, 1))
    if zeros is not None:
        layer.check_shape("zero_point", zeros, *scales.kind.shape)
    # int1 without zero points would mean -1 and 1.
    has_zeros = bits == 1 or (zeros is not None and bool(zeros.array().any()))
    format = integers.format_of(
        bits, integers.group_size(layer, shape[-1], groups), scales, has_zeros
    )
    grid = (*shape[:-1], groups)

    def planes() -> Planes:
        values = codes.array().reshape(-1, shape[-1])
        points = np.broadcast_to(np.int8(0) if zeros is None else zeros.array(), grid)
        return {
            "data": integers.pack(integers.signed_to_codes(layer, values, bits), bits),
            "scales": np.ascontiguousarray(np.broadcast_to(scales.array(), grid)),
            "zeros": integers.signed_to_codes(layer, points, bits) if has_zeros else None,
        }

    Layer(layer.model, f"{owner}.", layer.layout).give(own_name, format, shape, planes)


def import_layers(model: Model, settings: Settings) -> None:
    for layer in layers_with(model, "_qdata", "torchao's integers"):
        _import(layer)
    if "torchao's integers" in model.layouts:  # its descriptions no longer hold
        model.metadata = {
            key: text
            for key, text in model.metadata.items()
            if key != "tensor_names" and key not in model.entries
        }
