"""compressed-tensors' integers. Its floating-point types are left to fp4.py and fp8.py.

weight_packed      int32 [N, K b / 32], a stream of q + 2^(b-1); or `weight`, an int8 for each q
weight_scale       [N, G], or one for the tensor
weight_zero_point  such a stream down each column, or an int8 for each group
weight_shape       N and K
weight_g_idx       as GPTQ's g_idx
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lowbit._arrays import Array
from lowbit._entries import FLOATS, Entry
from lowbit._models.importers import integers
from lowbit._models.importers.layer import Layer, Planes, Settings, layers_with
from lowbit._models.model import Model


def _said(settings: Settings, key: str) -> list[Any]:
    """The values that the schemes for integer weights have for a key."""
    groups = settings.get("config_groups")
    schemes = groups.values() if isinstance(groups, dict) else ()
    weights = [scheme.get("weights") for scheme in schemes if isinstance(scheme, dict)]
    return [w.get(key) for w in weights if isinstance(w, dict) and w.get("type", "int") == "int"]


def _packed_bits(layer: Layer, settings: Settings, words: int, cols: int) -> int:
    widths = [bits for bits in range(2, 9) if bits in (_said(settings, "num_bits") or [bits])]
    fitting = [bits for bits in widths if -(-cols * bits // 32) == words]
    if len(fitting) != 1:
        raise layer.refusal(f"{words} words for {cols} inputs do not show one width of codes")
    return fitting[0]


def _zero_codes(layer: Layer, zeros: Entry, bits: int, rows: int) -> Array:
    if zeros.kind.dtype == "int32":
        return integers.unpack(zeros.array().T, bits, rows).T
    return integers.signed_to_codes(layer, np.atleast_1d(zeros.array()), bits)


def _import(layer: Layer, settings: Settings) -> None:
    is_packed = layer.has("_packed")
    codes = layer.take("_packed" if is_packed else "", rank=2)
    rows, cols = codes.kind.shape
    if is_packed:
        shape = layer.take("_shape", "int32", "int64")
        layer.check_shape("weight_shape", shape, 2)
        cols = int(shape.array()[1])
        bits = _packed_bits(layer, settings, codes.kind.shape[1], cols)
    else:
        layer.take_if_there("_shape")
        bits = max((n for n in range(2, 9) if n in _said(settings, "num_bits")), default=8)
    scales = layer.take("_scale", *FLOATS)
    groups = scales.kind.shape[1] if len(scales.kind.shape) == 2 else 1
    if scales.kind.shape != (rows,) and math.prod(scales.kind.shape) != 1:
        layer.check_shape("weight_scale", scales, rows, max(groups, 1))
    zeros = layer.take_if_there("_zero_point", "int8", "int32")
    if zeros is not None:
        in_words = (-(-rows * bits // 32), groups)
        expected = in_words if zeros.kind.dtype == "int32" else scales.kind.shape
        layer.check_shape("weight_zero_point", zeros, *expected)
    elif set(map(str, _said(settings, "symmetric"))) == {"False"}:
        raise layer.refusal("it is asymmetric, but has no weight_zero_point")
    group = integers.group_size(
        layer, cols, groups, next(iter(_said(settings, "group_size")), None)
    )
    order = integers.column_order(layer, layer.take_if_there("_g_idx"), cols, group)

    def for_each_group(values: Array) -> Array:
        return np.ascontiguousarray(np.broadcast_to(values.reshape(-1, groups), (rows, groups)))

    def planes() -> Planes:
        stream = codes.array()
        if not is_packed:
            stream = integers.pack(integers.signed_to_codes(layer, stream, bits), bits)
        return {
            "data": integers.reordered(stream, bits, cols, order),
            "scales": for_each_group(scales.array()),
            "zeros": zeros and for_each_group(_zero_codes(layer, zeros, bits, rows)),
        }

    format = integers.format_of(bits, group, scales, zeros is not None)
    layer.give("", format, (rows, cols), planes, column_order=order)


def import_layers(model: Model, settings: Settings) -> None:
    for layer in layers_with(model, "_scale", "compressed-tensors"):
        is_integers = layer.has("_packed", "int32") or layer.has("", "int8")
        # Other tools have int8 and a scale under these names too, and not all of them multiply.
        is_certain = layer.has("_packed") or settings.get("quant_method") == "compressed-tensors"
        if settings.get("transform_config"):
            raise layer.refusal("its inputs need the rotations of a transform_config")
        if layer.stem.endswith("weight") and is_integers and is_certain:
            _import(layer, settings)
