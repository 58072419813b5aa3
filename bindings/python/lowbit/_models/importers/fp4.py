"""MXFP4 and NVFP4, as compressed-tensors and ModelOpt store them.

weight_packed, or weight  uint8 [N, K / 2]
weight_scale              MXFP4: an exponent byte for each 32 inputs. NVFP4: E4M3 for each 16
weight_scale_2            ModelOpt's scale for the tensor, which multiplies
weight_global_scale       compressed-tensors', which divides
"""

from __future__ import annotations

import math

from lowbit._entries import FLOATS
from lowbit._models.importers.layer import Layer, Planes, Settings, as_float32, layers_with
from lowbit._models.model import Model


def _tensor_scale(layer: Layer) -> float:
    divides = not layer.has("_scale_2")
    scale = layer.take("_global_scale" if divides else "_scale_2", *FLOATS)
    value = as_float32(scale).item() if math.prod(scale.kind.shape) == 1 else math.nan
    if not 0 < value < math.inf:
        raise layer.refusal("its scale for the tensor is not one positive number")
    return 1 / value if divides else value


def _import(layer: Layer) -> None:
    codes = layer.take("_packed" if layer.has("_packed") else "", "uint8", rank=2)
    scales = layer.take("_scale")
    layer.take_if_there("_shape")
    rows, cols = codes.kind.shape[0], 2 * codes.kind.shape[1]
    is_nvfp4 = layer.layout == "NVFP4"
    layer.check_shape("weight_scale", scales, rows, cols // (16 if is_nvfp4 else 32))
    tensor_scale = _tensor_scale(layer) if is_nvfp4 else None

    def planes() -> Planes:
        return {"data": codes.array(), "scales": scales.array(), "tensor_scale": tensor_scale}

    layer.give("", layer.layout.lower(), (rows, cols), planes, has_tensor_scale=is_nvfp4)


def import_layers(model: Model, settings: Settings) -> None:
    for layout, scale_types in (
        ("NVFP4", ("float8_e4m3fn",)),
        ("MXFP4", ("uint8", "float8_e8m0fnu")),
    ):
        for layer in layers_with(model, "_scale", layout):
            has_codes = layer.has("_packed", "uint8") or layer.has("", "uint8")
            if layer.stem.endswith("weight") and has_codes and layer.has("_scale", *scale_types):
                _import(layer)
