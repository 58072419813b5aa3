"""gpt-oss's experts, in MXFP4. The model has each expert as [K, N].

NAME_blocks  uint8 [E, N, K / 32, 16]
NAME_scales  uint8 [E, N, K / 32]
"""

from __future__ import annotations

from lowbit._models.importers.layer import Layer, Planes, Settings, layers_with
from lowbit._models.model import Model


def _import(layer: Layer) -> None:
    blocks = layer.take("_blocks", "uint8", rank=4)
    scales = layer.take("_scales", "uint8", "float8_e8m0fnu")
    experts, rows, groups, _ = blocks.kind.shape
    layer.check_shape("blocks", blocks, experts, rows, groups, 16)
    layer.check_shape("scales", scales, experts, rows, groups)

    def planes() -> Planes:
        return {"data": blocks.array(), "scales": scales.array()}

    layer.give("", "mxfp4", (experts, 32 * groups, rows), planes, is_transposed=True)


def import_layers(model: Model, settings: Settings) -> None:
    for layer in layers_with(model, "_blocks", "gpt-oss's MXFP4"):
        if layer.has("_blocks", "uint8"):
            _import(layer)
