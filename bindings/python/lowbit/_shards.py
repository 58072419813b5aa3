"""Which safetensors files make up a model."""

from __future__ import annotations

import re
from pathlib import Path

from lowbit._abi import Error
from lowbit._files import read_json_object
from lowbit._safetensors import File, opening_of

WHOLE = "model.safetensors"
INDEX = "model.safetensors.index.json"
_NUMBERED = re.compile(r"(.*)-\d{5}-of-(\d{5})(\.\w+)")


def all_parts(path: Path) -> list[Path]:
    """For one part of a file that is split, named as in `m-00001-of-00002.gguf`, every part."""
    numbered = _NUMBERED.fullmatch(path.name)
    if numbered is None:
        return [path]
    stem, count, suffix = numbered.groups()
    parts = [path.with_name(f"{stem}-{i + 1:05}-of-{count}{suffix}") for i in range(int(count))]
    for part in parts:
        if not part.exists():
            raise Error(f"{path} is one of {int(count)} parts, and {part.name} is missing")
    return list(dict.fromkeys([*parts, path]))


def places_in(index: Path) -> dict[str, str]:
    """Each tensor's file."""
    opening_of(index)
    places = read_json_object(index).get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(name, str) for name in places.values()):
        raise Error(f"{index} is not an index of shards: it has no weight_map of file names")
    if not places:
        raise Error(f"{index} lists no tensors")
    return places


def open_index(index: Path) -> list[File]:
    places = places_in(index)
    files = [File(index.parent / name) for name in sorted(set(places.values()))]
    present = {name for file in files for name in file.specs}
    for name, place in places.items():
        if name not in present:
            raise Error(f"{index} lists {name} in {place}, but no shard has it")
    return files


def entry_files(folder: Path) -> list[Path]:
    """The file or index that transformers would take, or else every safetensors file."""
    for pattern in (WHOLE, INDEX, "*.safetensors.index.json"):
        if found := min(folder.glob(pattern), default=None):
            return [found]
    return sorted({part for path in folder.glob("*.safetensors") for part in all_parts(path)})


def open_files(paths: list[Path]) -> list[File]:
    """Each path is a safetensors file or an index."""
    return [
        file
        for path in paths
        for file in (open_index(path) if path.suffix == ".json" else [File(path)])
    ]
