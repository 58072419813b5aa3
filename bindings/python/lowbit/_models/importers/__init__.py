"""Other tools' layouts. Each importer finds the layers that are in its own, and puts one entry in
place of their tensors. Nothing is rounded."""

from __future__ import annotations

import re
from typing import Any

from lowbit._abi import Error
from lowbit._entries import FLOATS, Entry
from lowbit._files import read_json_object
from lowbit._models.importers import (
    awq,
    bitsandbytes,
    compressed_tensors,
    fp4,
    fp8,
    gpt_oss,
    gptq,
    own,
    torchao,
)
from lowbit._models.model import Model
from lowbit._safetensors import Spec

_IMPORTERS = (own, gptq, awq, bitsandbytes, compressed_tensors, fp4, fp8, gpt_oss, torchao)
_METHODS = (
    *("auto-round", "awq", "bitsandbytes", "compressed-tensors", "fbgemm_fp8", "fp8", "gptq"),
    *("lowbit", "modelopt", "mxfp4", "torchao"),
)
# Where tools kept their settings before config.json had a place for them.
SETTINGS_FILES = (
    "quantize_config.json",
    "quant_config.json",
    "quantization_config.json",
    "hf_quant_config.json",
)
_FOR_ACTIVATIONS = re.compile(
    r"\.((input|activation|output|[kqv])(_global)?_(scale(_ub)?|zero_point)|\w+_activation_scale)$"
)
_LIKE_A_SCALE = re.compile(r"scale|zero|absmax|SCB|g_idx|codebook|bitmask|qweight|_packed")


def _settings_of(model: Model) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name in SETTINGS_FILES:
        if (model.folder / name).exists():
            settings |= read_json_object(model.folder / name)
    for config in (model.config.get("text_config"), model.config):
        own_settings = config.get("quantization_config") if isinstance(config, dict) else None
        if not isinstance(own_settings, dict | None):
            raise Error(f"the quantization_config in {model.folder / 'config.json'} is no object")
        settings |= own_settings or {}
    return settings


def _is_codes(entry: Entry) -> bool:
    kind = entry.kind
    is_wide_or_float = isinstance(kind, Spec) and kind.dtype in (
        *FLOATS,
        "float64",
        "int64",
        "bool",
    )
    return isinstance(kind, Spec) and len(kind.shape) >= 2 and not is_wide_or_float


def _refuse_what_is_left(model: Model) -> None:
    """Codes beside something like a scale are in a scheme that no importer knows."""
    by_layer: dict[str, list[str]] = {}
    for name in model.entries:
        layer = re.sub(r"(^|\.)weight\.", r"\1weight_", name).rpartition(".")[0]
        by_layer.setdefault(layer, []).append(name)
    for layer, names in by_layer.items():
        parts = [name.removeprefix(layer).lstrip(".") for name in names]
        has_codes = any(_is_codes(model.entries[name]) for name in names)
        if has_codes and any(map(_LIKE_A_SCALE.search, parts)):
            raise Error(
                f"{layer or 'the model'} is quantized in a scheme that lowbit does not know:"
                f" its tensors are {', '.join(parts)}",
                "LOWBIT_UNSUPPORTED",
            )


def import_quantized(model: Model) -> None:
    settings = _settings_of(model)
    method = settings.get("quant_method")
    if method is not None and method not in _METHODS:
        message = f"the model is quantized with {method}, but lowbit reads {', '.join(_METHODS)}"
        raise Error(message, "LOWBIT_UNSUPPORTED")
    for importer in _IMPORTERS:
        importer.import_layers(model, settings)
    for name in [name for name in model.entries if model.layouts and _FOR_ACTIVATIONS.search(name)]:
        del model.entries[name]
        model.unused[name] = "a fixed scale for activations, which lowbit scales as they come"
    _refuse_what_is_left(model)
    model.entries = dict(sorted(model.entries.items()))
