"""Quantized tensors in safetensors files. docs/checkpoints.md has the format."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lowbit import _abi, _arrays, _tensor
from lowbit._abi import Error
from lowbit._arrays import Array
from lowbit._files import replacing
from lowbit._safetensors import File, Spec, map_bytes
from lowbit._tensor import Tensor

VERSION = "1"
VERSION_KEY = "lowbit.version"
TENSORS_KEY = "lowbit.tensors"
FLOATS = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class Quantized:
    """What a file says of a quantized tensor."""

    format: str
    shape: tuple[int, int]
    has_tensor_scale: bool = False
    dtype: str = "float32"  # that its values had

    def planes(self) -> dict[str, Spec]:
        specs = _tensor.plane_specs(self.format, self.shape, self.has_tensor_scale)
        return {plane: Spec(*spec) for plane, spec in specs.items()}


@dataclass(frozen=True)
class Entry:
    """A tensor of either kind, not yet read."""

    kind: Spec | Quantized
    read: Callable[[], Array | Tensor]


def _wrap(file: File, whole: Array | None, name: str, kind: Quantized) -> Tensor:
    planes = {plane: file.array(f"{name}/{plane}", whole) for plane in kind.planes()}
    return _tensor.wrap(kind.format, kind.shape, **planes)


def _quantized_in(file: File) -> dict[str, Quantized]:
    version = file.metadata.get(VERSION_KEY)
    if version is None and TENSORS_KEY not in file.metadata:
        return {}
    if version != VERSION:
        message = f"{file.path} has file version {version}, but this release reads {VERSION}"
        raise Error(message, "LOWBIT_UNSUPPORTED")
    found = {}
    try:
        for name, said in json.loads(file.metadata[TENSORS_KEY]).items():
            scaled = f"{name}/tensor_scale" in file.specs
            kind = found[name] = Quantized(
                said["format"], tuple(said["shape"]), scaled, said["dtype"]
            )
            if kind.dtype not in FLOATS or name in file.specs:
                raise ValueError(f"the entry of {name} is wrong")
            for plane, spec in kind.planes().items():
                if file.specs[f"{name}/{plane}"].nbytes != spec.nbytes:
                    raise ValueError(f"{name}/{plane} has the wrong size for {kind.format}")
    except KeyError as missing:
        raise Error(f"{file.path} is damaged: it lacks {missing}") from None
    except (AttributeError, Error, TypeError, ValueError) as refusal:
        raise Error(f"{file.path} has metadata that cannot be used: {refusal}") from None
    return found


def entries_of(file: File, whole: Array | None = None) -> dict[str, Entry]:
    quantized = _quantized_in(file)
    planes = {f"{name}/{plane}" for name, kind in quantized.items() for plane in kind.planes()}
    entries = {
        name: Entry(spec, partial(file.array, name, whole))
        for name, spec in file.specs.items()
        if name not in planes
    }
    for name, kind in quantized.items():
        entries[name] = Entry(kind, partial(_wrap, file, whole, name, kind))
    return dict(sorted(entries.items()))


def own_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    return {key: text for key, text in metadata.items() if key not in (VERSION_KEY, TENSORS_KEY)}


@contextmanager
def writing(
    path: Path, kinds: Mapping[str, Spec | Quantized], metadata: Mapping[str, str]
) -> Iterator[Callable[[str, Array | Tensor], None]]:
    """Gives a function to call with each tensor. The file appears when the block ends well."""
    specs = {name: kind for name, kind in kinds.items() if isinstance(kind, Spec)}
    said = {}
    for name, kind in kinds.items():
        if isinstance(kind, Quantized):
            said[name] = {"format": kind.format, "shape": kind.shape, "dtype": kind.dtype}
            if taken := [f"{name}/{p}" for p in _abi.PLANE_ROLES if f"{name}/{p}" in kinds]:
                raise Error(f"the name {taken[0]} is needed for a plane of {name}")
            specs.update({f"{name}/{plane}": spec for plane, spec in kind.planes().items()})
    if "__metadata__" in specs:
        raise Error("safetensors keeps the name __metadata__ for itself")
    ours = {VERSION_KEY: VERSION, TENSORS_KEY: json.dumps(said)}
    with replacing(path) as draft:
        file = File.create(draft, specs, {**own_metadata(metadata), **ours})

        def put(name: str, value: Array | Tensor) -> None:
            if not isinstance(value, Tensor):
                return file.fill(name, value)
            for plane, array in _tensor.planes_of(value.to("cpu")).items():
                file.fill(f"{name}/{plane}", array)

        yield put


def _path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"the path is a {type(path).__name__}, but must be a str or a Path")
    return Path(path)


def save(
    path: str | os.PathLike[str],
    tensors: Mapping[str, object],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Writes quantized tensors and plain arrays, by name, to a safetensors file.

    The file appears whole or not at all, so an older one survives a failure.
    """
    target = _path(path)
    if not isinstance(tensors, Mapping) or not all(isinstance(name, str) for name in tensors):
        raise Error("tensors must map names to tensors or arrays")
    if not all(isinstance(text, str) for item in (metadata or {}).items() for text in item):
        raise Error("metadata must map strings to strings")
    values: dict[str, Array | Tensor] = {}
    kinds: dict[str, Spec | Quantized] = {}
    for name, value in tensors.items():
        if isinstance(value, Tensor):
            if value.prepacked:
                raise Error(f"{name} is prepacked, and lives in memory only; save its source")
            values[name] = value
            kinds[name] = Quantized(value.format, value.shape, _tensor.has_tensor_scale(value))
        else:
            values[name] = array = _tensor.to_device(_arrays.as_array(name, value), "cpu")
            kinds[name] = Spec.of(name, array)
    try:
        with writing(target, kinds, metadata or {}) as put:
            for name, checked in values.items():
                put(name, checked)
    except OSError as refusal:
        raise Error(f"{target} cannot be written: {refusal.strerror or refusal}") from refusal


def load(path: str | os.PathLike[str]) -> dict[str, Array | Tensor]:
    """Maps a safetensors file into memory, read-only. Nothing is read until it is used."""
    file = File(_path(path))
    whole = map_bytes(file.path, 0, file.path.stat().st_size)
    return {name: entry.read() for name, entry in entries_of(file, whole).items()}
