"""What the importers of integer codes share. intN's codes are a stream, first code lowest."""

from __future__ import annotations

import numpy as np

from lowbit._arrays import Array
from lowbit._entries import Entry
from lowbit._models.importers.layer import Layer

_SCALE_KEYS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}


def unpack(stream: Array, bits: int, count: int) -> Array:
    """The first `count` codes of each row."""
    rows = np.ascontiguousarray(stream).view(np.uint8)
    if bits == 4:
        return np.stack([rows & 15, rows >> 4], -1).reshape(len(rows), -1)[:, :count]
    each = np.unpackbits(rows, 1, count * bits, "little").reshape(len(rows), count, bits)
    return np.packbits(each, 2, "little")[:, :, 0]


def pack(codes: Array, bits: int) -> Array:
    codes = np.ascontiguousarray(codes, np.uint8)
    if bits == 4 and codes.shape[1] % 2 == 0:
        return np.asarray(codes[:, ::2] | codes[:, 1::2] << 4)
    each = np.unpackbits(codes[:, :, None], 2, bits, "little")
    return np.packbits(each.reshape(len(codes), -1), 1, "little")


def signed_to_codes(layer: Layer, values: Array, bits: int) -> Array:
    middle = 1 << (bits - 1)
    if values.size > 0 and not -middle <= values.min() <= values.max() < middle:
        raise layer.refusal(f"it has a code or a zero point that does not fit {bits} bits")
    return np.ascontiguousarray(values).view(np.uint8) + np.uint8(middle)


def group_size(layer: Layer, cols: int, groups: int, said: object = None) -> int:
    """Only the settings can tell the size if the last group is short."""
    if isinstance(said, int) and said > 0 and -(-cols // said) == groups:
        return min(said, cols)
    if cols % groups != 0:
        raise layer.refusal(f"{groups} groups do not divide its {cols} inputs")
    return cols // groups


def format_of(bits: int, group: int, scales: Entry, has_zeros: bool) -> str:
    zeros = "yes" if has_zeros else "no"
    return f"int{bits}:group={group},zeros={zeros},scale={_SCALE_KEYS[scales.kind.dtype]}"


def column_order(layer: Layer, groups: Entry | None, cols: int, group: int) -> Array | None:
    """From each input's group to the order that puts a group's inputs side by side."""
    if groups is None:
        return None
    layer.check_shape("g_idx", groups, cols)
    of_input = groups.array()
    order = np.argsort(of_input, kind="stable").astype(np.int32)
    if not np.array_equal(of_input[order], np.arange(cols) // group):
        raise layer.refusal(f"its g_idx does not make groups of {group}")
    return None if np.array_equal(order, np.arange(cols)) else order


def reordered(stream: Array, bits: int, cols: int, order: Array | None) -> Array:
    """Rows of whole words as intN's, which end with their last code's byte."""
    if order is not None:
        return pack(unpack(stream, bits, cols)[:, order], bits)
    return np.ascontiguousarray(stream).view(np.uint8)[:, : -(-cols * bits // 8)]
