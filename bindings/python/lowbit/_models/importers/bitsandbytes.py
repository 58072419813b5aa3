"""bitsandbytes' NF4. `weight` is the flattened matrix's codes, and beside it stand:

weight.quant_state.bitsandbytes__nf4     JSON: the shape, and the sizes of blocks
weight.absmax                            a scale for each block; or its 8-bit code, and then
weight.nested_quant_map, .nested_absmax  those codes' values, and their own blocks' scales
"""

from __future__ import annotations

import json
import math

import numpy as np

from lowbit import _quantize, _tensor
from lowbit._arrays import Array
from lowbit._models.importers.layer import Layer, Planes, Settings, layers_with
from lowbit._models.model import Model

_STATE = ".quant_state.bitsandbytes__"


def _levels() -> Array:
    every_code = np.frombuffer(bytes.fromhex("0123456789abcdef"), np.uint8)
    levels: Array = _quantize.dequantize(
        _tensor.wrap("nf4:group=16", (1, 16), every_code, np.ones(1, np.float32))
    )
    return np.ravel(levels)


def _import(layer: Layer) -> None:
    try:
        state = json.loads(layer.take(_STATE + "nf4", "uint8").array().tobytes())
        shape, block = tuple(map(int, state["shape"])), int(state["blocksize"])
        blocks = -(-math.prod(shape) // block)
        nested_block = int(state.get("nested_blocksize", 0))
        nested_offset = np.float32(state.get("nested_offset", 0))
        # Its blocks run on from row to row. Ours end with the row, so they may have to be shorter.
        group = math.gcd(shape[-1], block)
    except (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError) as cause:
        raise layer.refusal(f"its quant_state is damaged: {cause!r}") from None
    codes = layer.take("")
    absmax = layer.take(".absmax", "uint8" if nested_block else "float32")
    layer.check_shape("absmax", absmax, blocks)
    if not np.array_equal(layer.take(".quant_map", "float32").array(), _levels()):
        raise layer.refusal("its quant_map is not NF4's")
    if nested_block:
        nested_map = layer.take(".nested_quant_map", "float32")
        nested_absmax = layer.take(".nested_absmax", "float32")
        layer.check_shape("nested_quant_map", nested_map, 256)
        layer.check_shape("nested_absmax", nested_absmax, -(-blocks // nested_block))

    def planes() -> Planes:
        scales = absmax.array()
        if nested_block:
            outer = np.repeat(nested_absmax.array(), nested_block)[:blocks]
            scales = nested_map.array()[scales] * outer + nested_offset
        groups = math.prod(shape) // group
        return {"data": codes.array(), "scales": np.repeat(scales, block // group)[:groups]}

    layer.give("", f"nf4:group={group}", shape, planes)


def import_layers(model: Model, settings: Settings) -> None:
    for layer in layers_with(model, _STATE + "nf4", "bitsandbytes NF4"):
        _import(layer)
    for ending, kind in ((_STATE + "fp4", "FP4"), (".SCB", "LLM.int8")):
        for layer in layers_with(model, ending, "bitsandbytes NF4"):
            raise layer.refusal(f"it is bitsandbytes' {kind}")
