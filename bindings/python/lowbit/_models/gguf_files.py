"""Reading GGUF files, through the gguf package."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import gguf
import numpy as np

from lowbit import _tensor
from lowbit._abi import Error
from lowbit._arrays import Array
from lowbit._entries import Entry, Quantized
from lowbit._models.model import Model
from lowbit._safetensors import TYPES, Spec, map_bytes, opening_of

Type = gguf.GGMLQuantizationType


def _gguf_formats() -> dict[str, str]:
    """lowbit's format for each GGUF type that it reads.

    A format has its type's name, or that after `gguf_`. A shared name is not enough: GGUF keeps a
    block's scale among its codes, and lowbit's `mxfp4` and `nvfp4` keep theirs in another plane.
    """
    by_type = [(name.removeprefix("gguf_").upper(), name) for name in _tensor.formats()]
    return {
        kind: name
        for kind, name in by_type
        if kind in Type.__members__ and list(_tensor.plane_specs(name, (0, 0), False)) == ["data"]
    }


GGUF_FORMATS = _gguf_formats()


@dataclass(frozen=True)
class Stored:
    """A tensor's bytes, which can be copied to another GGUF file whatever their type."""

    type: int
    shape: tuple[int, ...]
    path: Path
    offset: int
    nbytes: int

    def bytes(self) -> Array:
        return map_bytes(self.path, self.offset, self.nbytes)

    @property
    def type_name(self) -> str:
        return Type(self.type).name if self.type in list(Type) else f"GGUF type {self.type}"


@dataclass
class GgufContents:
    fields: dict[str, gguf.ReaderField]  # of the first part
    tensors: dict[str, Stored] = field(default_factory=dict)

    @property
    def architecture(self) -> str:
        said = self.fields.get(gguf.Keys.General.ARCHITECTURE)
        return str(said.contents()) if said else "unknown"


class _Reader(gguf.GGUFReader):
    """Lists the tensors without viewing them. The package's view refuses a file that has one
    tensor of a type that is newer than itself."""

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        self.listed = fields


def _open(path: Path) -> _Reader:
    opening_of(path)
    try:
        reader = _Reader(path)
    except (IndexError, KeyError, OverflowError, ValueError) as refusal:
        raise Error(f"{path} is truncated or damaged: {refusal}") from None
    if reader.byte_order != "I":
        raise Error(f"{path} is big-endian")
    return reader


def _tensors_of(reader: _Reader, path: Path) -> list[tuple[str, Stored]]:
    size = path.stat().st_size
    if any(len(listed.parts[-1]) == 0 for listed in reader.listed):
        raise Error(f"{path} is truncated in its list of tensors")
    starts = [int(reader.data_offset) + int(listed.parts[-1][0]) for listed in reader.listed]
    tensors = []
    for listed, start in zip(reader.listed, starts, strict=True):
        *_, sizes, (number,), _ = listed.parts
        shape = tuple(reversed(sizes.tolist()))
        if number in list(Type):
            block_values, block_bytes = gguf.GGML_QUANT_SIZES[Type(number)]
            if shape and shape[-1] % block_values != 0:
                raise Error(f"{path} is damaged: the rows of {listed.name} are not whole blocks")
            nbytes = math.prod(shape) // block_values * block_bytes
        else:  # it reaches at most to the next
            nbytes = max(min((other for other in starts if other > start), default=size) - start, 1)
        if nbytes > 0 and start + nbytes > size:
            raise Error(f"{path} is truncated: it ends before {listed.name} does")
        tensors.append((listed.name, Stored(int(number), shape, path, start, nbytes)))
    return tensors


def _decoded(stored: Stored) -> Array:
    rows = stored.bytes().reshape(math.prod(stored.shape[:-1]), -1)
    return np.asarray(gguf.dequantize(rows, Type(stored.type))).reshape(stored.shape)


def _package_decodes(kind: Type) -> bool:
    try:
        gguf.dequantize(np.zeros((1, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), kind)
    except NotImplementedError:
        return False
    return True


def _entry_of(stored: Stored) -> Entry | None:
    name = stored.type_name
    if name in TYPES:
        spec = Spec(TYPES[name][0], stored.shape)
        return Entry(spec, lambda: spec.view(stored.bytes()))
    if name in GGUF_FORMATS and stored.shape:
        kind = Quantized(GGUF_FORMATS[name], stored.shape)
        return Entry(kind, lambda: _tensor.wrap(kind.format, kind.matrix_shape, stored.bytes()))
    if name in Type.__members__ and _package_decodes(Type.__members__[name]):
        return Entry(Spec("float32", stored.shape), partial(_decoded, stored))
    return None


def _check_whole(contents: GgufContents, parts: list[Path]) -> None:
    """A part that has been renamed is no longer found by its name."""
    for key, found, what in (
        (gguf.Keys.Split.LLM_KV_SPLIT_COUNT, len(parts), "parts"),
        (gguf.Keys.Split.LLM_KV_SPLIT_TENSORS_COUNT, len(contents.tensors), "tensors"),
    ):
        expected = contents.fields[key].contents() if key in contents.fields else None
        if expected and expected != found:
            raise Error(
                f"{parts[0]} is of a model with {expected} {what}, but only {found} can be found"
            )


def read_gguf(parts: list[Path]) -> Model:
    readers = [_open(path) for path in parts]
    contents = GgufContents(dict(readers[0].fields))
    model = Model(parts, gguf=contents)
    for reader, path in zip(readers, parts, strict=True):
        for name, stored in _tensors_of(reader, path):
            if contents.tensors.setdefault(name, stored) is not stored:
                raise Error(f"{path} has a second tensor named {name}")
            if entry := _entry_of(stored):
                model.entries[name] = entry
            else:
                model.unreadable[name] = f"{stored.type_name} is unknown"
    _check_whole(contents, parts)
    return model
