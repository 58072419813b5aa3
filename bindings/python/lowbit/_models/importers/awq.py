"""AWQ's GEMM layout. For N outputs, K inputs and G groups, with eight 4-bit codes in an int32:

qweight  [K, N / 8]
qzeros   [G, N / 8]
scales   [G, N]
"""

from __future__ import annotations

import numpy as np

from lowbit._arrays import Array
from lowbit._entries import FLOATS, Entry
from lowbit._models.importers import integers
from lowbit._models.importers.layer import Layer, Planes, Settings, layers_with
from lowbit._models.model import Model

_NIBBLE_OF_OUTPUT = [0, 4, 1, 5, 2, 6, 3, 7]


def _codes_by_output(packed: Entry) -> Array:
    count, words = packed.kind.shape
    nibbles = integers.unpack(packed.array(), 4, 8 * words).reshape(count, words, 8)
    return np.ascontiguousarray(nibbles[:, :, _NIBBLE_OF_OUTPUT].reshape(count, -1).T)


def _import(layer: Layer, settings: Settings) -> None:
    version = str(settings.get("version", "gemm")).lower()
    if version != "gemm":
        raise layer.refusal(f"its version is {version}, and only gemm is read")
    codes = layer.take("qweight", "int32", rank=2)
    zeros = layer.take("qzeros", "int32", rank=2)
    scales = layer.take("scales", *FLOATS, rank=2)
    cols, words = codes.kind.shape
    groups = scales.kind.shape[0]
    layer.check_shape("scales", scales, groups, 8 * words)
    layer.check_shape("qzeros", zeros, groups, words)
    group = integers.group_size(layer, cols, groups, settings.get("group_size"))

    def planes() -> Planes:
        return {
            "data": integers.pack(_codes_by_output(codes), 4),
            "scales": np.ascontiguousarray(scales.array().T),
            "zeros": _codes_by_output(zeros),
        }

    format = integers.format_of(4, group, scales, has_zeros=True)
    layer.give("weight", format, (8 * words, cols), planes)


def import_layers(model: Model, settings: Settings) -> None:
    """GPTQ's importer has taken its own layers, which have the same names."""
    for layer in layers_with(model, "qweight", "AWQ"):
        if layer.has("scales"):
            _import(layer, settings)
