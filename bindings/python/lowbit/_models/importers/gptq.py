"""GPTQ. For N outputs, K inputs and G groups, with a stream of b-bit codes in int32 words:

qweight  [K b / 32, N]   the stream runs down a column
qzeros   [G, N b / 32]   along a row; version 1 stores each zero point less 1
scales   [G, N]
g_idx    [K]             each input's group; not in order if it was quantized in activation order
"""

from __future__ import annotations

import numpy as np

from lowbit._arrays import Array
from lowbit._entries import FLOATS
from lowbit._models.importers import integers
from lowbit._models.importers.layer import Layer, Planes, Settings, layers_with
from lowbit._models.model import Model


def _is_version_1(layer: Layer, settings: Settings, stored_zeros: Array, bits: int) -> bool:
    said = settings.get("checkpoint_format", settings.get("format", "gptq"))
    if said not in ("gptq", "gptq_v2"):
        raise layer.refusal(f"its checkpoint_format is {said}")
    if settings:
        # Of auto-round's own packings, this one alone stores zero points as they are.
        return said == "gptq" and settings.get("packing_format") != "auto_round:gptqmodel"
    middle = 1 << (bits - 1)
    if np.unique(stored_zeros).tolist() not in ([middle - 1], [middle]):
        raise layer.refusal("without its config.json, nothing says if its zero points are less 1")
    return bool(stored_zeros.flat[0] < middle)


def _import(layer: Layer, settings: Settings) -> None:
    codes = layer.take("qweight", "int32", rank=2)
    zeros = layer.take("qzeros", "int32", rank=2)
    scales = layer.take("scales", *FLOATS, rank=2)
    g_idx = layer.take_if_there("g_idx", "int32", "int64")
    words, rows = codes.kind.shape
    groups = scales.kind.shape[0]
    layer.check_shape("scales", scales, groups, rows)
    bits = 32 * zeros.kind.shape[1] // rows
    if not 2 <= bits <= 8 or 32 * words % bits != 0:
        raise layer.refusal(f"its qzeros, {list(zeros.kind.shape)}, fit no width of 2 to 8 bits")
    layer.check_shape("qzeros", zeros, groups, -(-rows * bits // 32))
    cols = 32 * words // bits
    group = integers.group_size(layer, cols, groups, settings.get("group_size"))
    if g_idx is None and settings.get("desc_act") and groups > 1:
        raise layer.refusal("it was quantized in activation order, but has no g_idx")
    order = integers.column_order(layer, g_idx, cols, group)

    def stored_zeros() -> Array:
        return integers.unpack(zeros.array(), bits, rows).T

    stored = stored_zeros()
    less, mask = int(_is_version_1(layer, settings, stored, bits)), (1 << bits) - 1
    has_zeros = bool((stored != (1 << (bits - 1)) - less).any())

    def planes() -> Planes:
        return {
            "data": integers.reordered(codes.array().T, bits, cols, order),
            "scales": np.ascontiguousarray(scales.array().T),
            "zeros": np.ascontiguousarray((stored_zeros() + less) & mask) if has_zeros else None,
        }

    format = integers.format_of(bits, group, scales, has_zeros)
    layer.give("weight", format, (rows, cols), planes, column_order=order)


def import_layers(model: Model, settings: Settings) -> None:
    for layer in layers_with(model, "qweight", "GPTQ"):
        if layer.has("scales") and (layer.has("g_idx") or _packs_inputs(layer)):
            _import(layer, settings)


def _packs_inputs(layer: Layer) -> bool:
    """AWQ has the same names, and packs the outputs."""
    codes, scales = (layer.model.entries[layer.stem + part] for part in ("qweight", "scales"))
    return codes.kind.shape[-1:] == scales.kind.shape[-1:]
