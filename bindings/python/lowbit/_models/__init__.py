"""Anyone's model as a set of named tensors, with the quantized ones in lowbit's formats."""

from __future__ import annotations

from pathlib import Path

from lowbit import _shards
from lowbit._checkpoint import entries_of, own_metadata
from lowbit._files import read_json_object
from lowbit._models import finding, importers
from lowbit._models.model import Model
from lowbit._safetensors import opening_of


def _is_gguf(path: Path) -> bool:
    return opening_of(path).startswith(b"GGUF") or path.suffix == ".gguf"


def open_model(name: str, *, file: str | None = None, **download: object) -> Model:
    """`name` is a path or a hub name, and `file` picks one of a folder's or a repository's files.

    Only headers, and the few small tensors that describe others, are read.
    """
    entry_paths = finding.entry_files(name, file, download)
    if _is_gguf(entry_paths[0]):
        from lowbit._models.gguf_files import read_gguf  # only then is its package needed

        return read_gguf(entry_paths)
    shards = _shards.open_files(entry_paths)
    folder = entry_paths[0].parent
    model = Model(
        list(dict.fromkeys([*entry_paths, *(s.path for s in shards)])), entries_of(shards)
    )
    for shard in shards:
        model.metadata.update(own_metadata(shard.metadata))
    if (folder / "config.json").exists():
        model.config = read_json_object(folder / "config.json")
    importers.import_quantized(model)
    return model
