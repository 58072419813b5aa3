"""lowbit's own tensors that a file has under several names: those with a column order, and those of
a lowbit.torch state_dict, as 0.1's models saved them."""

from __future__ import annotations

import dataclasses
import re

import numpy as np

from lowbit._abi import PLANE_ROLES
from lowbit._arrays import Array
from lowbit._checkpoint import COLUMN_ORDER, PERMUTED
from lowbit._entries import Quantized
from lowbit._models import roles
from lowbit._models.importers.layer import Layer, Settings, layers_with
from lowbit._models.model import Model

# Transposed experts have "transposed" at the end.
_LABEL = re.compile(rb"(\S+) (\d+(?:x\d+)+)( transposed)?")


def _column_order(layer: Layer, part: str, cols: int) -> Array:
    order = np.array(layer.take(part, "int32").array())
    if not np.array_equal(np.sort(order), np.arange(cols)):
        raise layer.refusal("its column order does not name each input once")
    return order


def _import_permuted(layer: Layer) -> None:
    entry = layer.model.entries.pop(layer.stem + PERMUTED)
    if not isinstance(entry.kind, Quantized) or layer.has(""):
        raise layer.refusal("it is not quantized, or is there twice")
    order = _column_order(layer, COLUMN_ORDER, entry.kind.matrix_shape[1])
    layer.model.entries[layer.stem] = dataclasses.replace(entry, column_order=order)


def _import_state(layer: Layer) -> None:
    label = _LABEL.fullmatch(layer.take(".format").array().tobytes())
    if label is None:
        raise layer.refusal("its format is no name and shape")
    shape = tuple(map(int, label[2].split(b"x")))
    is_transposed = label[3] is not None
    if len(shape) == 2 and roles.is_transposed(layer.model, layer.stem):
        shape, is_transposed = shape[::-1], True  # a Conv1D had become a Linear
    planes = {name: layer.take(f".{name}") for name in PLANE_ROLES if layer.has(f".{name}")}
    has_order = layer.has(".column_order")
    layer.give(
        "",
        label[1].decode(errors="replace"),
        shape,
        lambda: {name: plane.array() for name, plane in planes.items()},
        column_order=_column_order(layer, ".column_order", shape[-2 if is_transposed else -1])
        if has_order
        else None,
        has_tensor_scale="tensor_scale" in planes,
        is_transposed=is_transposed,
    )


def import_layers(model: Model, settings: Settings) -> None:
    for layer in layers_with(model, PERMUTED, "lowbit's"):
        _import_permuted(layer)
    for layer in layers_with(model, ".format", "a lowbit state_dict"):
        if layer.has(".format", "uint8") and layer.has(".data", "uint8"):
            _import_state(layer)
