"""FP8 weights beside a `weight_scale` or a `weight_scale_inv`. Despite the name, both multiply.

There is a scale for the tensor, for each row, or for each block. Experts may be stacked.
"""

from __future__ import annotations

import math

import numpy as np

from lowbit._entries import FLOATS, Entry
from lowbit._models.importers.layer import Layer, Planes, Settings, as_float32, layers_with
from lowbit._models.model import Model

_FORMATS = {
    "float8_e4m3fn": "fp8_e4m3",
    "float8_e4m3fnuz": "fp8_e4m3fnuz",
    "float8_e5m2": "fp8_e5m2",
}
_EXPONENTS = ("uint8", "float8_e8m0fnu")
_BLOCK = 128


def _block_size(size: int, count: int, said: object) -> int | None:
    """Along one axis, where the last block may be short."""
    for block in (said, _BLOCK, size // max(count, 1)):
        is_size = isinstance(block, int) and block > 0
        if isinstance(block, int) and is_size and -(-size // block) == count:
            return block
    return None


def _scale_grid(layer: Layer, codes: Entry, scales: Entry) -> tuple[int, int]:
    """How many scales one expert has, down and across."""
    *leading, rows, _ = codes.kind.shape
    own = scales.kind.shape[len(leading) :]
    if scales.kind.shape[: len(leading)] != tuple(leading) or len(own) > 2 or 0 in own:
        raise layer.refusal(f"its scales are {list(scales.kind.shape)}")
    if len(own) == 1 and own[0] not in (1, rows):
        raise layer.refusal(f"it has {own[0]} scales for {rows} rows")
    down, across, *_ = (*own, 1, 1)
    return down, across


def _import(layer: Layer, ending: str, settings: Settings) -> None:
    codes = layer.take("")
    scales = layer.take(ending, *FLOATS, *_EXPONENTS)
    shape, format = codes.kind.shape, _FORMATS[codes.kind.dtype]
    if len(shape) < 2 or 0 in shape:
        raise layer.refusal(f"it has the shape {list(shape)}")
    *leading, rows, cols = shape
    down, across = _scale_grid(layer, codes, scales)
    if scales.kind.dtype in _EXPONENTS and (down, 32 * across) == (rows, cols):
        mx = {"data": codes.array, "scales": scales.array}
        return layer.give("", f"mx{format}", shape, lambda: {k: v() for k, v in mx.items()})

    said = settings.get("weight_block_size")
    said_rows, said_cols = said if isinstance(said, list) and len(said) == 2 else (None, None)
    block_rows = rows if down == 1 else _block_size(rows, down, said_rows)
    block_cols = cols if across == 1 else _block_size(cols, across, said_cols)
    if not block_rows or not block_cols or (across > 1 and block_cols % _BLOCK != 0):
        raise layer.refusal(
            f"{down} x {across} scales for {rows} x {cols} are no blocks of 128 inputs"
        )

    # lowbit's groups are no larger than the blocks, and each gets a copy of its block's scale.
    experts = math.prod(leading)
    are_squares = (down == 1 or block_rows % _BLOCK == 0) and (experts == 1 or rows % _BLOCK == 0)
    if experts * down * across == 1:
        group, group_rows, group_cols = "tensor", rows, cols
    elif across == 1:
        group, group_rows, group_cols = "row", 1, cols
    else:
        group, group_rows, group_cols = (
            ("128x128", _BLOCK, _BLOCK) if are_squares else ("128", 1, _BLOCK)
        )
    by_row = np.arange(0, rows, group_rows) // block_rows
    by_col = np.arange(0, cols, group_cols) // block_cols

    def planes() -> Planes:
        grid = as_float32(scales).reshape(experts, down, across)
        return {"data": codes.array(), "scales": grid.take(by_row, 1).take(by_col, 2)}

    layer.give("", f"{format}:group={group}", shape, planes)


def import_layers(model: Model, settings: Settings) -> None:
    for ending in ("_scale_inv", "_scale"):
        for layer in layers_with(model, ending, "FP8"):
            if layer.has("", *_FORMATS):
                _import(layer, ending, settings)
    for name, entry in model.entries.items():
        if "FP8" in model.layouts and entry.kind.dtype in _FORMATS and name.endswith(".weight"):
            raise Layer(model, name, "FP8").refusal("it has no scale")
