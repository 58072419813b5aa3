"""Quantized tensors in safetensors files. docs/checkpoints.md has the format."""

from __future__ import annotations

import dataclasses
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lowbit import _abi, _arrays, _shards, _tensor
from lowbit._abi import Error
from lowbit._arrays import Array
from lowbit._entries import FLOATS, Entry, Quantized
from lowbit._files import replacing
from lowbit._safetensors import File, Spec
from lowbit._tensor import Tensor

VERSIONS = ("1", "2")
VERSION_KEY = "lowbit.version"
TENSORS_KEY = "lowbit.tensors"
# A tensor with a column order is stored under two names, so that nobody takes it for the plain one.
PERMUTED, COLUMN_ORDER = "/permuted", "/column_order"
_OTHER_CONTAINERS = (".gguf", ".json", ".npy", ".npz", ".onnx", ".pt", ".pth")


def _wrap(files: Mapping[str, File], name: str, kind: Quantized) -> Tensor:
    planes = {plane: files[f"{name}/{plane}"].array(f"{name}/{plane}") for plane in kind.planes()}
    tensor = _tensor.wrap(kind.format, kind.matrix_shape, **planes)
    tensor._origin = kind
    return tensor


def _kind_of(name: str, said: Mapping[str, Any], files: Mapping[str, File]) -> Quantized:
    kind = Quantized(
        said["format"],
        tuple(said["shape"]),
        f"{name}/tensor_scale" in files,
        said["dtype"],
        said.get("transposed", False),
    )
    has_sizes = all(isinstance(size, int) and size >= 0 for size in kind.shape)
    has_axes = len(kind.shape) > kind.is_transposed
    if kind.dtype not in FLOATS or name in files or not has_sizes or not has_axes:
        raise ValueError(f"the entry of {name} is wrong")
    for plane, spec in kind.planes().items():
        key = f"{name}/{plane}"
        if files[key].specs[key].nbytes != spec.nbytes:
            raise ValueError(f"{key} has the wrong size for {kind.format}")
    return kind


def _quantized_in(file: File, files: Mapping[str, File]) -> dict[str, Quantized]:
    version = file.metadata.get(VERSION_KEY)
    if version is None and TENSORS_KEY not in file.metadata:
        return {}
    if version not in VERSIONS:
        message = f"{file.path} has file version {version}, but this release reads 1 and 2"
        raise Error(message, "LOWBIT_UNSUPPORTED")
    try:
        listed = json.loads(file.metadata[TENSORS_KEY])
        return {name: _kind_of(name, said, files) for name, said in listed.items()}
    except KeyError as missing:
        raise Error(
            f"{file.path} is damaged, or is one of several shards: it lacks {missing}"
        ) from None
    except (AttributeError, Error, RecursionError, TypeError, ValueError) as refusal:
        raise Error(f"{file.path} has metadata that cannot be used: {refusal}") from None


def entries_of(shards: Sequence[File]) -> dict[str, Entry]:
    """A tensor's planes may lie in different shards."""
    files: dict[str, File] = {}
    for file in shards:
        for name in file.specs:
            if files.setdefault(name, file) is not file:
                paths = f"{files[name].path} and {file.path}"
                raise Error(f"{name} is in both {paths}; name the one to use")
    # save_pretrained gives every shard the same list.
    distinct = {tuple(map(file.metadata.get, (VERSION_KEY, TENSORS_KEY))): file for file in shards}
    entries = {
        name: Entry(file.specs[name], partial(file.array, name)) for name, file in files.items()
    }
    for file in distinct.values():
        for name, kind in _quantized_in(file, files).items():
            entries[name] = Entry(kind, partial(_wrap, files, name, kind))
            for plane in kind.planes():
                entries.pop(f"{name}/{plane}", None)
    return dict(sorted(entries.items()))


def own_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    return {key: text for key, text in metadata.items() if key not in (VERSION_KEY, TENSORS_KEY)}


def metadata_for(kinds: Mapping[str, Spec | Quantized]) -> dict[str, str]:
    """It names the oldest version that can hold them."""
    said: dict[str, dict[str, object]] = {}
    version = VERSIONS[0]
    for name, kind in kinds.items():
        if isinstance(kind, Quantized):
            said[name] = {"format": kind.format, "shape": kind.shape, "dtype": kind.dtype}
            if kind.is_transposed:
                said[name]["transposed"] = True
            if kind.is_transposed or len(kind.shape) != 2:
                version = VERSIONS[1]
    return {VERSION_KEY: version, TENSORS_KEY: json.dumps(said)}


class Writer:
    """Lays out an empty file, and then fills it a tensor at a time, in any order."""

    def __init__(
        self, draft: Path, kinds: Mapping[str, Spec | Quantized], metadata: Mapping[str, str]
    ) -> None:
        specs = {name: kind for name, kind in kinds.items() if isinstance(kind, Spec)}
        for name, kind in kinds.items():
            if isinstance(kind, Quantized):
                if taken := [f"{name}/{p}" for p in _abi.PLANE_ROLES if f"{name}/{p}" in kinds]:
                    raise Error(f"the name {taken[0]} is needed for a plane of {name}")
                specs.update({f"{name}/{plane}": spec for plane, spec in kind.planes().items()})
        if "__metadata__" in specs:
            raise Error("safetensors keeps the name __metadata__ for itself")
        self.file = File.create(draft, specs, {**own_metadata(metadata), **metadata_for(kinds)})

    def put(self, name: str, value: Array | Tensor) -> None:
        if not isinstance(value, Tensor):
            return self.file.fill(name, value)
        for plane, array in _tensor.planes_of(value.to("cpu")).items():
            self.file.fill(f"{name}/{plane}", array)


def check_name(path: Path) -> None:
    if path.suffix.lower() in _OTHER_CONTAINERS:
        raise Error(f"{path} would be a safetensors file, so its name cannot end in {path.suffix}")


def _path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"the path is a {type(path).__name__}, but must be a str or a Path")
    if "\0" in os.fspath(path):
        raise Error(f"the path {path!r} has a null character")
    return Path(path)


def _is_text(value: object) -> bool:
    """Half of a surrogate pair has no UTF-8."""
    return isinstance(value, str) and value == value.encode(errors="replace").decode()


def _kind_and_value(name: str, value: object) -> tuple[Spec | Quantized, Array | Tensor]:
    if not isinstance(value, Tensor):
        array = _tensor.to_device(_arrays.as_array(name, value), "cpu")
        return Spec.of(name, array, source=value), array
    if value.prepacked:
        raise Error(f"{name} is prepacked, and lives in memory only; save its source")
    kind = Quantized(value.format, value.shape, _tensor.has_tensor_scale(value))
    return value._origin or dataclasses.replace(kind, dtype=value._source_dtype), value


def save(
    path: str | os.PathLike[str],
    tensors: Mapping[str, object],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Writes quantized tensors and plain arrays, by name, to a safetensors file.

    The file appears whole or not at all, so an older one survives a failure.
    """
    target = _path(path)
    check_name(target)
    if os.fspath(path).endswith(os.sep):
        raise Error(f"{path} names a folder, but must name a file")
    if not isinstance(tensors, Mapping) or not all(map(_is_text, tensors)):
        raise Error("tensors must map names to tensors or arrays")
    metadata = metadata or {}
    if not isinstance(metadata, Mapping) or not all(map(_is_text, [*metadata, *metadata.values()])):
        raise Error("metadata must map strings to strings")
    checked = {name: _kind_and_value(name, value) for name, value in tensors.items()}
    try:
        with replacing(target) as draft:
            writer = Writer(draft, {name: kind for name, (kind, _) in checked.items()}, metadata)
            for name, (_, value) in checked.items():
                writer.put(name, value)
    except OSError as refusal:
        raise Error(f"{target} cannot be written: {refusal.strerror or refusal}") from refusal


def load(path: str | os.PathLike[str]) -> dict[str, Array | Tensor]:
    """Maps a safetensors file, an index's shards or a model's folder into memory, read-only.

    Nothing is read until it is used. A quantized tensor comes as its matrix, with a row for each
    output, and with its experts one after another.
    """
    source = _path(path)
    entry_paths = _shards.entry_files(source) if source.is_dir() else [source]
    if not entry_paths:
        raise Error(f"{source} has no safetensors file")
    files = _shards.open_files(entry_paths)
    for file in files:
        file.map_whole()
    entries = entries_of(files)
    narrow = [n for n, e in entries.items() if isinstance(e.kind, Spec) and e.kind.is_under_a_byte]
    if narrow:
        message = f"left out, since no array has elements of under 8 bits: {', '.join(narrow)}"
        warnings.warn(message, stacklevel=2)
    return {name: entry.read() for name, entry in entries.items() if name not in narrow}
